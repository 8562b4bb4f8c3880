/* How a checkpoint's linear layers are stored, and what becomes of unquantized ones at load. */
#pragma once

#include "hub/checkpoint_source.h"
#include "model/files/stored_tensor.h"
#include "model/quantized/host_matrix.h"

/* Fingerprints have these numbers. */
enum quantization_method {
    QUANTIZATION_NONE,
    QUANTIZATION_INT8,
    QUANTIZATION_FP8,
    QUANTIZATION_AWQ,
    QUANTIZATION_GPTQ,
    QUANTIZATION_INT4, /* as compressed-tensors packs it */
    QUANTIZATION_MXFP4,
    QUANTIZATION_NVFP4,
    QUANTIZATION_GGUF,
};

/* What --quantization takes, in that order, and then NULL. */
extern const char *const QUANTIZATION_NAMES[];

struct linear;
struct shards;

/* The host's side of a weight format: how a linear layer gets into it. Each is a file of this folder. */
struct linear_format {
    enum dtype dtype; /* its row of WEIGHT_FORMATS */
    /* `take` finds and checks the tensors of a layer whose name, shape and scheme are set, and `convert`
     * fills a zeroed matrix from them. */
    bool (*take)(struct linear *linear, struct shards *shards, struct error *error);
    bool (*convert)(struct host_matrix *matrix, const struct linear *linear, struct error *error);
    row_quantizer *quantize; /* NULL if --quantization cannot make it */
    struct {
        uint8_t (*random_byte)(int level); /* valid elements, from a level of -127 to 127; NULL for blocks */
        float deviation;                   /* about that of such elements */
        int roundings;                     /* the error that a matmul may add, in roundings to bf16 */
    } self_test;
};

enum {
    GROUP_UNIT = 32,          /* a checkpoint's groups are multiples of this */
    INT8_INPUT_ROUNDINGS = 32 /* the CPU rounds the inputs of integer weights to 8 bits */
};

extern const struct linear_format UNQUANTIZED_LINEAR, INT8_LINEAR, FP8_LINEAR, INT4_LINEAR,
    PACKED_INT4_LINEAR, MXFP4_LINEAR, NVFP4_LINEAR, GGUF_LINEAR;

/* By enum quantization_method. */
extern const struct linear_format *const LINEAR_FORMATS[];

/* A zeroed one is an unquantized checkpoint that stays so. */
struct quantization_scheme {
    enum quantization_method published; /* of a checkpoint that mixes formats, the smallest */
    enum quantization_method at_load;   /* none, int8 or fp8, for the layers that are not quantized */
    int group;                          /* the inputs that share a scale; 0 for all of them */
    int zero_offset;                    /* 4 bits: what to add to a stored zero */
    bool reordered;                     /* GPTQ's desc_act: a group's inputs are not adjacent */
    int block_rows;                     /* the block that shares a scale; 0 without blocks */
    int block_columns;
};

/* Reads config.json's `quantization_config`, which may be its text model's, or the file that other
 * checkpoints have for it. Refuses, by name, what is not implemented. */
bool quantization_scheme_read(struct quantization_scheme *scheme, const struct checkpoint_source *source,
                              struct error *error);

/* Applies --quantization, unless the checkpoint contradicts it. */
bool quantization_scheme_request(struct quantization_scheme *scheme, enum quantization_method wanted,
                                 struct error *error);
