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
    [STORED_F8_E8M0] = {"F8_E8M0", 1},
    [STORED_Q4_0] = {.dtype = DTYPE_Q4_0},
    [STORED_Q4_1] = {.dtype = DTYPE_Q4_1},
    [STORED_Q5_0] = {.dtype = DTYPE_Q5_0},
    [STORED_Q5_1] = {.dtype = DTYPE_Q5_1},
    [STORED_Q8_0] = {.dtype = DTYPE_Q8_0},
    [STORED_Q2_K] = {.dtype = DTYPE_Q2_K},
    [STORED_Q3_K] = {.dtype = DTYPE_Q3_K},
    [STORED_Q4_K] = {.dtype = DTYPE_Q4_K},
    [STORED_Q5_K] = {.dtype = DTYPE_Q5_K},
    [STORED_Q6_K] = {.dtype = DTYPE_Q6_K},
    [STORED_IQ4_NL] = {.dtype = DTYPE_IQ4_NL},
    [STORED_IQ4_XS] = {.dtype = DTYPE_IQ4_XS},
    [STORED_MXFP4] = {.dtype = DTYPE_MXFP4},
    [STORED_NVFP4] = {.dtype = DTYPE_NVFP4},
};

static const char *const GGML_NAMES[] = {
    [0] = "F32",     [1] = "F16",    [2] = "Q4_0",     [3] = "Q4_1",    [6] = "Q5_0",     [7] = "Q5_1",
    [8] = "Q8_0",    [9] = "Q8_1",   [10] = "Q2_K",    [11] = "Q3_K",   [12] = "Q4_K",    [13] = "Q5_K",
    [14] = "Q6_K",   [15] = "Q8_K",  [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S",
    [20] = "IQ4_NL", [21] = "IQ3_S", [22] = "IQ2_S",   [23] = "IQ4_XS", [24] = "I8",      [25] = "I16",
    [26] = "I32",    [27] = "I64",   [28] = "F64",     [29] = "IQ1_M",  [30] = "BF16",    [34] = "TQ1_0",
    [35] = "TQ2_0",  [39] = "MXFP4", [40] = "NVFP4",   [41] = "Q1_0",   [42] = "Q2_0",
};

const char *stored_type_name(enum stored_type type) {
    return type < STORED_FIRST_BLOCKS ? TYPES[type].name : WEIGHT_FORMATS[TYPES[type].dtype].name;
}

int stored_type_block_size(enum stored_type type) {
    return WEIGHT_FORMATS[TYPES[type].dtype].block_size;
}

size_t stored_type_bytes(enum stored_type type) {
    return type < STORED_FIRST_BLOCKS ? TYPES[type].bytes
                                      : (size_t)WEIGHT_FORMATS[TYPES[type].dtype].block_bytes;
}

bool stored_type_of_ggml(enum stored_type *type, uint32_t number, struct error *error) {
    const char *name = number < COUNT_OF(GGML_NAMES) ? GGML_NAMES[number] : NULL;
    if (!name) {
        return error_set(error, ERROR_SETUP, "ggml's type %u is not known", number);
    }
    for (*type = 0; *type < STORED_TYPE_COUNT; ++*type) {
        if (strcmp(name, stored_type_name(*type)) == 0) {
            return true;
        }
    }
    return error_set(error, ERROR_SETUP,
                     "the type %s is not supported; use a K-quant such as Q4_K_M, or Q8_0", name);
}

bool stored_as_matrix(struct tensor *matrix, const struct stored_tensor *tensor, struct error *error) {
    enum dtype dtype = TYPES[tensor->type].dtype;
    if (tensor->type < STORED_FIRST_BLOCKS && !stored_float_dtype(&dtype, tensor, error)) {
        return false;
    }
    int columns = tensor->rank > 0 ? tensor->shape[tensor->rank - 1] : 1;
    size_t rows = tensor->size > 0 ? tensor->size / dtype_bytes(dtype, columns) : 0;
    *matrix = tensor_dense(tensor->data, dtype, (int)MIN(rows, INT_MAX), columns);
    return true;
}

bool stored_float_dtype(enum dtype *dtype, const struct stored_tensor *tensor, struct error *error) {
    *dtype = TYPES[tensor->type].dtype;
    return TYPES[tensor->type].is_plain_float ||
           error_set(error, ERROR_SETUP, "tensor %.200s is stored as %s, where BF16, F16 or F32 is needed",
                     tensor->name, stored_type_name(tensor->type));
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
    *tensor = (struct stored_tensor){memory_copy(name, name_length), type, .size = stored_type_bytes(type)};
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

bool stored_end_axes(struct stored_tensor *tensor) {
    int block_size = stored_type_block_size(tensor->type);
    tensor->size /= block_size;
    return (tensor->rank > 0 ? tensor->shape[tensor->rank - 1] : 1) % block_size == 0;
}
