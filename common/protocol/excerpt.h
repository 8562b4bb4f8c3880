/* JSON read where it lies. A tree of a job's values could take a hundred times the job's size, and would
 * respell its numbers; an excerpt takes no memory and keeps the writer's text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

/* One valid JSON value, borrowed from the text that was scanned. A zeroed excerpt is an absent value. */
struct excerpt {
    const char *text;
    size_t length;
    size_t entries; /* of an array or an object */
    size_t values;  /* at every depth, itself included */
    size_t depth;   /* 0 for a scalar */
};

/* Checks that `text` is one JSON object in UTF-8, after any byte-order mark. */
bool excerpt_scan_object(struct excerpt *object, const char *text, size_t length, struct error *error);

/* The same for a user's file, where NaN, Infinity and -Infinity, as Python writes them, count as numbers. */
bool excerpt_scan_lenient(struct excerpt *object, const char *text, size_t length, struct error *error);

/* Every number is a JSON_REAL here. */
json_type excerpt_type(const struct excerpt *excerpt);

long double excerpt_number(const struct excerpt *number);

/* Appends a string's text, with U+FFFD for half of a surrogate pair. */
void excerpt_append_text(struct buffer *out, const struct excerpt *string);

/* The same for a name, which must not be altered: fails when it has half of a surrogate pair. */
bool excerpt_append_string(struct buffer *out, const struct excerpt *string);

/* Whether it is a string that spells `word`, however that is escaped. */
bool excerpt_is_word(const struct excerpt *value, const char *word);

/* Appends the value as it was written, less the white space between its tokens. */
void excerpt_append_compact(struct buffer *out, const struct excerpt *excerpt);

/* A place in an array or an object. Set `container` and call excerpt_next. */
struct excerpt_cursor {
    const struct excerpt *container;
    size_t count;       /* of the entries visited, this one included */
    struct excerpt key; /* in an object */
    struct excerpt value;
};

bool excerpt_next(struct excerpt_cursor *cursor);
