/* Tensors as a checkpoint's files hold them: dense, in row-major order, little-endian, and not aligned. */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "kernels/backend.h"

#define USE_MATCHING_FILES "; use the config.json and the weights of one checkpoint"

enum {
    MAX_AXES = 8
};

/* Fingerprints have these numbers. */
enum stored_type {
    STORED_F32,
    STORED_F16,
    STORED_BF16,
    STORED_F64,
    STORED_F8_E4M3,
    STORED_F8_E5M2,
    STORED_I8,
    STORED_U8,
    STORED_I16,
    STORED_I32,
    STORED_I64,
    STORED_BOOL,
    STORED_F8_E8M0,
    /* The rest are GGUF's blocks, which run along the last axis. A shape counts their elements. */
    STORED_Q4_0,
    STORED_Q4_1,
    STORED_Q5_0,
    STORED_Q5_1,
    STORED_Q8_0,
    STORED_Q2_K,
    STORED_Q3_K,
    STORED_Q4_K,
    STORED_Q5_K,
    STORED_Q6_K,
    STORED_IQ4_NL,
    STORED_IQ4_XS,
    STORED_MXFP4,
    STORED_NVFP4,
    STORED_TYPE_COUNT,
    STORED_FIRST_BLOCKS = STORED_Q4_0
};

struct stored_tensor {
    char *name;
    enum stored_type type;
    int rank; /* 0 for a lone number */
    int shape[MAX_AXES];
    size_t size; /* in bytes */
    const char *data;
    char *copy; /* what `data` points to when the file does not have these bytes in one run; else NULL */
};

/* The tensors of one file. It owns their names and copies. A zeroed list is empty. */
struct stored_list {
    struct stored_tensor *tensors;
    size_t count;
    size_t capacity;
};

/* As safetensors or GGUF spells it, such as "F8_E4M3" or "Q4_K". */
const char *stored_type_name(enum stored_type type);
/* The elements of a block, which is 1 before STORED_FIRST_BLOCKS, and its bytes. */
int stored_type_block_size(enum stored_type type);
size_t stored_type_bytes(enum stored_type type);

/* The type that GGUF gives this number. Any other is an error that names it, such as "IQ2_XXS". */
bool stored_type_of_ggml(enum stored_type *type, uint32_t number, struct error *error);

/* A tensor of F32, F16, BF16 or blocks as a matrix, whose columns are its last axis. tensor_read_row decodes
 * it. Any other type is an error that names the tensor. */
bool stored_as_matrix(struct tensor *matrix, const struct stored_tensor *tensor, struct error *error);

/* The back ends' name for a tensor of F32, F16 or BF16. Any other is an error that names the tensor. */
bool stored_float_dtype(enum dtype *dtype, const struct stored_tensor *tensor, struct error *error);

/* Says that the checkpoint lacks a tensor that config.json implies. Returns false. */
bool stored_report_missing(const char *name, struct error *error);

/* Fails, and says both shapes, unless the tensor has the one that config.json implies. */
bool stored_tensor_check_shape(const struct stored_tensor *tensor, const int *shape, int rank,
                               struct error *error);

/* Adds its type, shape and bytes, which it reads once, to `digester` and to `other`, which may be NULL. */
void stored_tensor_digest(struct digester *digester, struct digester *other,
                          const struct stored_tensor *tensor);

/* For a tensor of a mapped file: its pages leave the process, and come back if it is read again. */
void stored_release(const struct stored_tensor *tensor);

/* A new tensor of rank 0, valid until the next is added. */
struct stored_tensor *stored_list_add(struct stored_list *list, const char *name, size_t name_length,
                                      enum stored_type type);
void stored_list_free(struct stored_list *list);

/* Fails if the rank, the length or the size would pass what the struct can hold. */
bool stored_add_axis(struct stored_tensor *tensor, int64_t length);

/* After the last axis, for a type that may be blocks: sets the size. Fails unless a row is whole blocks. */
bool stored_end_axes(struct stored_tensor *tensor);

/* The kinds of file, each safe on any bytes. They fill a zeroed `list`, which the caller frees, on failure
 * too. Its tensors point into `bytes`. PyTorch's may overlap, and are copied unless they are row-major. */
bool safetensors_read(struct stored_list *list, const char *bytes, size_t size, struct error *error);
bool pytorch_read(struct stored_list *list, const char *bytes, size_t size, struct error *error);
