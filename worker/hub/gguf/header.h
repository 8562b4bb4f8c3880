/* The header of a GGUF file, of version 2 or 3:
 *
 *     "GGUF" | version | tensor count | key count | keys and values | tensors' descriptions | padding | data
 *
 * Reading is safe on any bytes. */
#pragma once

#include <jansson.h>

#include "base/cursor.h"
#include "base/error.h"

enum {
    GGUF_MAX_AXES = 4,
    GGUF_NAME_SIZE = 64,
};

enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT
};

/* The tokenizer's lists, which are too long to make JSON of. */
enum gguf_list_name {
    GGUF_TOKENS,
    GGUF_TOKEN_TYPES,
    GGUF_SCORES,
    GGUF_MERGES,
    GGUF_LIST_COUNT
};

/* Its items are known to lie within `bytes`. */
struct gguf_list {
    size_t count; /* 0 if the file has no such list */
    struct byte_range bytes;
};

struct gguf_tensor {
    char name[GGUF_NAME_SIZE]; /* printable */
    uint32_t type;             /* ggml's number for it */
    int rank;
    int shape[GGUF_MAX_AXES]; /* outermost first, as transformers has it; the file lists them backwards */
    /* From its first byte to the end of what was read. Its size goes by its type, so the caller checks that.
     */
    struct byte_range data;
};

/* It points into the bytes that it was read from. */
struct gguf_header {
    json_t *metadata; /* by key. Strings may not be UTF-8. Another very long list is null */
    struct gguf_list lists[GGUF_LIST_COUNT];
    struct gguf_tensor *tensors;
    size_t tensor_count;
    size_t tensor_capacity;
    bool is_cut_short; /* after a failure: more bytes might mend it */
};

/* Fills a zeroed `header`, which the caller frees, on failure too. */
bool gguf_header_read(struct gguf_header *header, struct byte_range file, struct error *error);
void gguf_header_free(struct gguf_header *header);

/* NULL if there is none. */
const struct gguf_tensor *gguf_header_find(const struct gguf_header *header, const char *name);

static inline bool gguf_take_magic(struct cursor *cursor) {
    return byte_range_is(cursor_take(cursor, strlen("GGUF")), "GGUF");
}

static inline struct byte_range gguf_take_string(struct cursor *cursor) {
    return cursor_take(cursor, cursor_number(cursor, sizeof(uint64_t)));
}

static inline float gguf_take_float(struct cursor *cursor) {
    uint32_t bits = (uint32_t)cursor_number(cursor, sizeof bits);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The shortest decimal that rounds to `value`: 1e-05, as the checkpoint's config had it. Null if not finite.
 */
json_t *gguf_float_to_json(float value);
