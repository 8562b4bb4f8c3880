/* JSON that is read in place. A tree of a job's values could take a hundred times the job's size, and would
 * reformat its numbers; a slice takes no memory and keeps the writer's text. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

/* One valid JSON value, borrowed from the text that was scanned. A zeroed one is an absent value. */
struct json_slice {
    const char *text;
    size_t length;
    size_t entries;                  /* of an array or an object */
    size_t values;                   /* at every depth, itself included */
    size_t depth;                    /* 0 for a scalar */
    const struct json_member *index; /* of an object, or NULL: a cursor then need not scan it */
};

/* Checks that `text` is one JSON object in UTF-8, after any byte-order mark. */
bool json_slice_scan_object(struct json_slice *object, const char *text, size_t length, struct error *error);

/* The same, and in the same pass makes the index of the object and of the small objects directly in it. The
 * caller frees `object->index`, which takes at most about 64 KiB. Text that this process wrote is not checked
 * for UTF-8 again: then `known` [known_count] is not NULL, and lists in order the top-level values that were
 * scanned before they were copied there. */
bool json_slice_index_object(struct json_slice *object, const char *text, size_t length,
                             const struct json_slice *known, size_t known_count, struct error *error);

/* As json_slice_scan_object, for a user's file, where NaN, Infinity and -Infinity, as Python writes them,
 * count as numbers. */
bool json_slice_scan_lenient(struct json_slice *object, const char *text, size_t length, struct error *error);

/* Every number is a JSON_REAL here. */
json_type json_slice_type(const struct json_slice *slice);

long double json_slice_number(const struct json_slice *number);

/* Appends a string's text, with U+FFFD for half of a surrogate pair. */
void json_slice_append_text(struct buffer *out, const struct json_slice *string);

/* The same for a name, which must not be altered: fails when it has half of a surrogate pair. */
bool json_slice_append_string(struct buffer *out, const struct json_slice *string);

/* Whether it is a string that spells `word`, however that is escaped. */
bool json_slice_is_word(const struct json_slice *value, const char *word);

/* Appends the value as it was written, less the white space between its tokens. */
void json_slice_append_compact(struct buffer *out, const struct json_slice *slice);

/* A place in an array or an object. Set `container` and call json_slice_next. */
struct json_slice_cursor {
    const struct json_slice *container;
    size_t count;          /* of the entries visited, this one included */
    struct json_slice key; /* in an object */
    struct json_slice value;
    const struct json_member *member; /* in the index, if the container has one */
};

bool json_slice_next(struct json_slice_cursor *cursor);

/* The value of an object's member; absent when it is null, or when `object` is none. */
struct json_slice json_slice_member(const struct json_slice *object, const char *name);
