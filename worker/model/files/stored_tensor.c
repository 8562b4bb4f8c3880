#include "model/files/stored_tensor.h"

#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "base/memory.h"

static const struct {
    const char *name;
    size_t bytes;
    bool is_plain_float;
    enum dtype dtype;
} TYPES[STORED_TYPE_COUNT] = {
    [STORED_F32] = {"F32", 4, true, DTYPE_F32},
    [STORED_F16] = {"F16", 2, true, DTYPE_F16},
    [STORED_BF16] = {"BF16", 2, true, DTYPE_BF16},
    [STORED_F64] = {"F64", 8},
    [STORED_F8_E4M3] = {"F8_E4M3", 1},
    [STORED_F8_E5M2] = {"F8_E5M2", 1},
    [STORED_I8] = {"I8", 1},
    [STORED_U8] = {"U8", 1},
    [STORED_I16] = {"I16", 2},
    [STORED_I32] = {"I32", 4},
    [STORED_I64] = {"I64", 8},
    [STORED_BOOL] = {"BOOL", 1},
};

const char *stored_type_name(enum stored_type type) {
    return TYPES[type].name;
}

size_t stored_type_bytes(enum stored_type type) {
    return TYPES[type].bytes;
}

bool stored_float_dtype(enum dtype *dtype, const struct stored_tensor *tensor, struct error *error) {
    *dtype = TYPES[tensor->type].dtype;
    return TYPES[tensor->type].is_plain_float ||
           error_set(error, ERROR_SETUP, "tensor %.200s is stored as %s, where BF16, F16 or F32 is needed",
                     tensor->name, TYPES[tensor->type].name);
}

bool stored_report_missing(const char *name, struct error *error) {
    return error_set(error, ERROR_SETUP, "tensor %s is missing" USE_MATCHING_FILES, name);
}

static void append_shape(struct buffer *out, const int *shape, int rank) {
    buffer_append_text(out, "[");
    for (int axis = 0; axis < rank; axis++) {
        buffer_format(out, "%s%d", axis > 0 ? ", " : "", shape[axis]);
    }
    buffer_append_text(out, "]");
}

bool stored_tensor_check_shape(const struct stored_tensor *tensor, const int *shape, int rank,
                               struct error *error) {
    if (tensor->rank == rank && memcmp(tensor->shape, shape, rank * sizeof *shape) == 0) {
        return true;
    }
    struct buffer shapes = {0};
    append_shape(&shapes, tensor->shape, tensor->rank);
    buffer_append_text(&shapes, " where config.json implies ");
    append_shape(&shapes, shape, rank);
    error_set(error, ERROR_SETUP, "tensor %s has the shape %s" USE_MATCHING_FILES, tensor->name, shapes.data);
    buffer_free(&shapes);
    return false;
}

/* SHA-256 of the bytes would take longer than the rest of loading. Weights come from the operator, not from
 * jobs, so 128 bits of a fast hash tell them apart. */
void stored_tensor_digest(struct digester *digester, struct digester *other,
                          const struct stored_tensor *tensor) {
    XXH128_hash_t hash = XXH3_128bits(tensor->data, tensor->size);
    const uint64_t identity[] = {tensor->type, hash.low64, hash.high64};
    struct digester *both[] = {digester, other};
    for (size_t i = 0; i < COUNT_OF(both) && both[i]; i++) {
        digester_add_field(both[i], "shape", tensor->shape, tensor->rank * sizeof *tensor->shape);
        digester_add_field(both[i], "tensor", identity, sizeof identity);
    }
}

/* A page shared with a neighbour is simply read again. */
void stored_release(const struct stored_tensor *tensor) {
    if (tensor->copy || tensor->size == 0) {
        return;
    }
    size_t into_page = (uintptr_t)tensor->data % sysconf(_SC_PAGESIZE);
    madvise((void *)(tensor->data - into_page), into_page + tensor->size, MADV_DONTNEED);
}

struct stored_tensor *stored_list_add(struct stored_list *list, const char *name, size_t name_length,
                                      enum stored_type type) {
    list->tensors = memory_grow(list->tensors, &list->capacity, list->count + 1, sizeof *list->tensors);
    struct stored_tensor *tensor = &list->tensors[list->count++];
    *tensor = (struct stored_tensor){memory_copy(name, name_length), type, .size = TYPES[type].bytes};
    return tensor;
}

void stored_list_free(struct stored_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->tensors[i].name);
        free(list->tensors[i].copy);
    }
    free(list->tensors);
}

bool stored_add_axis(struct stored_tensor *tensor, int64_t length) {
    if (tensor->rank == MAX_AXES || length < 0 || length > INT_MAX) {
        return false;
    }
    tensor->shape[tensor->rank++] = (int)length;
    return !__builtin_mul_overflow(tensor->size, length, &tensor->size);
}
