/* Python's pickle, as far as a state dict needs it. Nothing is looked up or called: a name stays text, and a
 * call stays a record of what would have been called with what. */
#pragma once

#include "base/cursor.h"
#include "base/error.h"

enum pickle_kind {
    PICKLE_NONE,
    PICKLE_INTEGER, /* a bool too */
    PICKLE_TEXT,
    PICKLE_TUPLE,
    PICKLE_LIST,
    PICKLE_DICT,      /* its items are a key, its value, the next key... */
    PICKLE_NAME,      /* of a class or function */
    PICKLE_CALL,      /* its items are a name, and a tuple of arguments */
    PICKLE_REFERENCE, /* to something outside the pickle; its one item says what */
    PICKLE_OTHER,
};

struct pickle_values {
    struct pickle_value **at;
    size_t count;
    size_t capacity;
};

/* Values may be shared, and may contain themselves. */
struct pickle_value {
    enum pickle_kind kind;
    int64_t integer;
    struct byte_range text; /* in the input; not always UTF-8 */
    char *name;             /* such as "torch.FloatStorage" */
    struct pickle_values items;
};

/* A zeroed one is ready to read. */
struct pickle {
    struct pickle_values all; /* that have been read; it owns them */
    size_t opcode_count;
};

/* Reads up to the next STOP. Any name that `is_known` denies is refused, but that of OrderedDict, which reads
 * as a dict. */
const struct pickle_value *pickle_read(struct pickle *pickle, struct cursor *input,
                                       bool (*is_known)(const char *name), struct error *error);

/* NULL unless `value` is there and has such an item, of this kind. */
const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index, enum pickle_kind kind);

void pickle_free(struct pickle *pickle);
