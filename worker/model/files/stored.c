#include "model/files/stored.h"

#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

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

/* A page shared with a neighbour is simply read again. */
static void advise(const struct stored_tensor *tensor, int advice) {
    if (tensor->copy || tensor->size == 0) {
        return;
    }
    size_t into_page = (uintptr_t)tensor->data % sysconf(_SC_PAGESIZE);
    madvise((void *)(tensor->data - into_page), into_page + tensor->size, advice);
}

void stored_prefetch(const struct stored_tensor *tensor) {
    advise(tensor, MADV_POPULATE_READ);
}

void stored_release(const struct stored_tensor *tensor) {
    advise(tensor, MADV_DONTNEED);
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
    if (tensor->rank == MAX_RANK || length < 0 || length > INT_MAX) {
        return false;
    }
    tensor->shape[tensor->rank++] = (int)length;
    return !__builtin_mul_overflow(tensor->size, length, &tensor->size);
}
