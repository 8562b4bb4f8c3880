/* Turns the value of an argument that stands between tags into JSON. A string passes as it is written. Any
 * other value is held until its closing, since only then is it known to be one. */
#pragma once

#include "answer/literal.h"
#include "grammar/schema/member_types.h"

struct tagged_value {
    enum value_type
        types; /* with TYPE_STRING, it is a string unless it spells a value of one of the others */
    bool skips_newline;
    bool is_string;
    enum value_type begun; /* by its first character */
    struct buffer ending;  /* what may become the closing */
    struct buffer text;
    struct literal literal; /* reads the text as the one item of a list */
    struct buffer list;
};

/* `value` is zeroed, or an earlier one. With `skips_newline`, one at the start is no part of it. */
void tagged_value_begin(struct tagged_value *value, enum value_type types, bool skips_newline);

/* Appends to `out` what is settled. Returns whether that was the last of the value and its closing. */
bool tagged_value_add(struct tagged_value *value, struct buffer *out, const char *closing,
                      struct character next);

/* Whether it is in a string within a list or an object, which may spell any tag. */
bool tagged_value_is_quoting(const struct tagged_value *value);

/* Appends the rest of a value that lacks its closing. */
void tagged_value_end(struct tagged_value *value, struct buffer *out);

/* Appends what is held of a value that has been cut off. */
void tagged_value_cut(struct tagged_value *value, struct buffer *out);

void tagged_value_free(struct tagged_value *value);
