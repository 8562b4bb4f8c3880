#include "hub/gguf/header.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "base/mapped_file.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    MAX_KEYS = 4096,
    MAX_KEY_BYTES = 256,
    MAX_TENSORS = 1 << 16,
    MAX_JSON_ITEMS = 1024,
    MAX_JSON_STRING_BYTES = 1 << 20,
    MAX_LIST_ITEMS = 1 << 22,
    DEFAULT_ALIGNMENT = 32,
    MAX_ALIGNMENT = 1 << 20,
};

static const uint8_t TYPE_BYTES[GGUF_TYPE_COUNT] = {
    [GGUF_U8] = 1,  [GGUF_I8] = 1,   [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4, [GGUF_I32] = 4,
    [GGUF_F32] = 4, [GGUF_BOOL] = 1, [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8,
};

static const struct {
    const char *key;
    enum gguf_type type;
} LISTS[GGUF_LIST_COUNT] = {
    [GGUF_TOKENS] = {"tokenizer.ggml.tokens", GGUF_STRING},
    [GGUF_TOKEN_TYPES] = {"tokenizer.ggml.token_type", GGUF_I32},
    [GGUF_SCORES] = {"tokenizer.ggml.scores", GGUF_F32},
    [GGUF_MERGES] = {"tokenizer.ggml.merges", GGUF_STRING},
};

static json_t *real_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *gguf_float_to_json(float value) {
    char text[TEXT_REAL_SIZE];
    for (int digits = FLT_DIG; digits < FLT_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtof(text, NULL) == value) {
            return real_or_null(strtod(text, NULL));
        }
    }
    return real_or_null(value);
}

static json_t *take_scalar(struct cursor *cursor, enum gguf_type type) {
    if (type == GGUF_STRING) {
        struct byte_range text = gguf_take_string(cursor);
        return text.size > MAX_JSON_STRING_BYTES ? json_null() : json_stringn_nocheck(text.data, text.size);
    }
    if (type == GGUF_F32) {
        return gguf_float_to_json(gguf_take_float(cursor));
    }
    uint64_t bits = cursor_number(cursor, TYPE_BYTES[type]);
    double real;
    memcpy(&real, &bits, sizeof real);
    switch (type) {
    case GGUF_BOOL:
        return json_boolean(bits);
    case GGUF_F64:
        return real_or_null(real);
    case GGUF_I8:
        return json_integer((int8_t)bits);
    case GGUF_I16:
        return json_integer((int16_t)bits);
    case GGUF_I32:
        return json_integer((int32_t)bits);
    default:
        return json_integer((json_int_t)bits);
    }
}

static struct gguf_list take_list(struct cursor *cursor, enum gguf_type type, size_t count) {
    const char *start = cursor->rest.data;
    cursor_take(cursor, count * TYPE_BYTES[type]);
    for (size_t i = 0; type == GGUF_STRING && i < count && !cursor->overran; i++) {
        gguf_take_string(cursor);
    }
    return (struct gguf_list){count, {start, cursor->rest.data - start}};
}

static json_t *list_to_json(const struct gguf_list *list, enum gguf_type type) {
    json_t *items = list->count <= MAX_JSON_ITEMS ? json_array() : json_null();
    struct cursor cursor = {list->bytes};
    for (size_t i = 0; json_is_array(items) && i < list->count && !cursor.overran; i++) {
        json_array_append_new(items, take_scalar(&cursor, type));
    }
    return items;
}

static bool read_array(struct gguf_header *header, struct cursor *cursor, const char *key,
                       struct error *error) {
    uint64_t type = cursor_number(cursor, sizeof(uint32_t));
    uint64_t count = cursor_number(cursor, sizeof(uint64_t));
    if (type >= GGUF_TYPE_COUNT || type == GGUF_ARRAY || count > MAX_LIST_ITEMS) {
        return error_set(error, ERROR_SETUP, "%s must be a flat list of up to %d items", key, MAX_LIST_ITEMS);
    }
    struct gguf_list list = take_list(cursor, type, count);
    for (int i = 0; i < GGUF_LIST_COUNT; i++) {
        if (strcmp(key, LISTS[i].key) == 0) {
            header->lists[i] = list;
            return type == LISTS[i].type ||
                   error_set(error, ERROR_SETUP, "%s has items of the wrong type", key);
        }
    }
    json_object_set_new(header->metadata, key, list_to_json(&list, type));
    return true;
}

/* Fails unless it fits, and is printable ASCII. */
static bool take_name(char *name, size_t size, struct cursor *cursor) {
    struct byte_range text = gguf_take_string(cursor);
    size_t length = MIN(text.size, size - 1);
    memcpy(name, text.data, length);
    name[length] = '\0';
    return strlen(name) == text.size && text_is_ascii(name, length) && text_is_printable(name);
}

static bool read_member(struct gguf_header *header, struct cursor *cursor, struct error *error) {
    char key[MAX_KEY_BYTES];
    if (!take_name(key, sizeof key, cursor)) {
        return error_set(error, ERROR_SETUP, "a key is too long, or is not plain text" FETCH_AGAIN);
    }
    uint64_t type = cursor_number(cursor, sizeof(uint32_t));
    if (type >= GGUF_TYPE_COUNT) {
        return error_set(error, ERROR_SETUP, "%s has a value of the unknown type %d", key, (int)type);
    }
    if (json_object_get(header->metadata, key)) {
        return error_set(error, ERROR_SETUP, "it has %s twice", key);
    }
    if (type == GGUF_ARRAY) {
        return read_array(header, cursor, key, error);
    }
    json_object_set_new(header->metadata, key, take_scalar(cursor, type));
    return true;
}

/* Until the start of the data is known, the size of `data` holds the tensor's offset. */
static bool read_tensor(struct gguf_header *header, struct cursor *cursor, struct error *error) {
    header->tensors = memory_grow(header->tensors, &header->tensor_capacity, header->tensor_count + 1,
                                  sizeof *header->tensors);
    struct gguf_tensor *tensor = &header->tensors[header->tensor_count++];
    *tensor = (struct gguf_tensor){0};
    if (!take_name(tensor->name, sizeof tensor->name, cursor)) {
        return error_set(error, ERROR_SETUP, "a tensor's name is too long, or is not plain text" FETCH_AGAIN);
    }
    uint64_t rank = cursor_number(cursor, sizeof(uint32_t));
    bool valid = rank >= 1 && rank <= GGUF_MAX_AXES;
    tensor->rank = valid ? (int)rank : 0;
    for (int axis = tensor->rank; axis-- > 0;) {
        uint64_t length = cursor_number(cursor, sizeof(uint64_t));
        valid = valid && length >= 1 && length <= INT_MAX;
        tensor->shape[axis] = (int)length;
    }
    tensor->type = (uint32_t)cursor_number(cursor, sizeof(uint32_t));
    tensor->data.size = cursor_number(cursor, sizeof(uint64_t));
    return valid ||
           error_set(error, ERROR_SETUP, "tensor %s has an impossible shape" FETCH_AGAIN, tensor->name);
}

static bool place_tensors(struct gguf_header *header, struct byte_range file, size_t header_size,
                          struct error *error) {
    const json_t *given = json_object_get(header->metadata, "general.alignment");
    json_int_t alignment = given ? json_integer_value(given) : DEFAULT_ALIGNMENT;
    if (alignment < 1 || alignment > MAX_ALIGNMENT) {
        return error_set(error, ERROR_SETUP, "general.alignment must be from 1 to %d", MAX_ALIGNMENT);
    }
    for (size_t i = 0; i < header->tensor_count; i++) {
        struct cursor cursor = cursor_at(file, roundup(header_size, (size_t)alignment));
        cursor_take(&cursor, header->tensors[i].data.size);
        header->tensors[i].data = cursor_take(&cursor, cursor.rest.size);
    }
    return true;
}

static bool read_header(struct gguf_header *header, struct cursor *cursor, struct error *error) {
    if (!gguf_take_magic(cursor)) {
        return error_set(error, ERROR_SETUP, "it is not a GGUF file" FETCH_AGAIN);
    }
    uint64_t version = cursor_number(cursor, sizeof(uint32_t));
    if (version < 2 || version > 3) {
        return error_set(error, ERROR_SETUP,
                         "GGUF version %u is not supported; use a little-endian file of version 2 or 3",
                         (unsigned)version);
    }
    uint64_t tensor_count = cursor_number(cursor, sizeof(uint64_t));
    uint64_t key_count = cursor_number(cursor, sizeof(uint64_t));
    bool valid =
        (tensor_count <= MAX_TENSORS && key_count <= MAX_KEYS) ||
        error_set(error, ERROR_SETUP, "it has more than %d tensors or %d keys", MAX_TENSORS, MAX_KEYS);
    for (size_t i = 0; valid && i < key_count; i++) {
        valid = read_member(header, cursor, error);
    }
    for (size_t i = 0; valid && i < tensor_count; i++) {
        valid = read_tensor(header, cursor, error);
    }
    return valid;
}

bool gguf_header_read(struct gguf_header *header, struct byte_range file, struct error *error) {
    header->metadata = json_object();
    struct cursor cursor = {file};
    bool valid = read_header(header, &cursor, error);
    header->is_cut_short = cursor.overran;
    if (cursor.overran) {
        return error_set(error, ERROR_SETUP, "it is truncated, at %zu bytes" FETCH_AGAIN, file.size);
    }
    return valid && place_tensors(header, file, cursor.rest.data - file.data, error);
}

void gguf_header_free(struct gguf_header *header) {
    json_decref(header->metadata);
    free(header->tensors);
}

const struct gguf_tensor *gguf_header_find(const struct gguf_header *header, const char *name) {
    for (size_t i = 0; i < header->tensor_count; i++) {
        if (strcmp(header->tensors[i].name, name) == 0) {
            return &header->tensors[i];
        }
    }
    return NULL;
}
