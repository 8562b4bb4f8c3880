/* The weight formats, as one table for C and for CUDA C++. Each tensor has its own format.
 *
 * A row of a tensor is a run of blocks. A quantized format's elements still have to be scaled, as struct
 * quantization says, unless it has a block_layout. docs/quantization.md says how to add one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "kernels/block_layout.h"

enum dtype {
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_I8,  /* -127 to 127, with scales that bf16 holds exactly */
    DTYPE_FP8, /* e4m3, never NaN */
    DTYPE_U4,  /* two in a byte, the even column in the low half */
    /* These are laid out as in GGUF. */
    DTYPE_Q4_0,
    DTYPE_Q4_1,
    DTYPE_Q5_0,
    DTYPE_Q5_1,
    DTYPE_Q8_0,
    DTYPE_Q2_K,
    DTYPE_Q3_K,
    DTYPE_Q4_K,
    DTYPE_Q5_K,
    DTYPE_Q6_K,
    DTYPE_IQ4_NL,
    DTYPE_IQ4_XS,
    DTYPE_MXFP4,
    DTYPE_NVFP4,
};

enum {
    INT8_GROUP = 32
};

struct weight_format {
    const char *name;
    int block_size; /* in elements */
    int block_bytes;
    /* out [count] = the elements, unscaled, from the start of a block. `blocks` may have any alignment. */
    void (*decode)(float *out, const uint8_t *blocks, int count);
    bool is_quantized;
    bool has_zeros; /* zero points, and perhaps an order of columns; `embed` cannot read such a matrix */
    int group;      /* the columns that share a scale, or 0 if each tensor has its own number */
    const struct block_layout *layout; /* in place of `decode`, if its blocks have their scales */
};

static inline void decode_f32(float *out, const uint8_t *blocks, int count) {
    memcpy(out, blocks, count * sizeof *out);
}

static inline uint16_t decode_half(const uint8_t *blocks, size_t index) {
    uint16_t bits;
    memcpy(&bits, blocks + index * sizeof bits, sizeof bits);
    return bits;
}

static inline void decode_f16(float *out, const uint8_t *blocks, int count) {
    for (int i = 0; i < count; i++) {
        out[i] = math_from_f16(decode_half(blocks, i));
    }
}

static inline void decode_bf16(float *out, const uint8_t *blocks, int count) {
    for (int i = 0; i < count; i++) {
        out[i] = math_from_bf16(decode_half(blocks, i));
    }
}

static inline void decode_i8(float *out, const uint8_t *blocks, int count) {
    for (int i = 0; i < count; i++) {
        out[i] = (int8_t)blocks[i];
    }
}

static inline void decode_fp8(float *out, const uint8_t *blocks, int count) {
    for (int i = 0; i < count; i++) {
        out[i] = math_from_fp8(blocks[i]);
    }
}

static inline void decode_u4(float *out, const uint8_t *blocks, int count) {
    for (int i = 0; i < count; i++) {
        out[i] = (float)(blocks[i / 2] >> (i % 2 * 4) & 15);
    }
}

/* In the order of enum dtype. The CUDA kernels read it as they are compiled. */
static FORMAT_CONSTANT struct weight_format WEIGHT_FORMATS[] = {
    /* name, block_size, block_bytes, decode, is_quantized, has_zeros, group, layout */
    /* clang-format off */
    {"float32",  1, 4, decode_f32},
    {"float16",  1, 2, decode_f16},
    {"bfloat16", 1, 2, decode_bf16},
    {"int8",     1, 1, decode_i8,  true, false, INT8_GROUP},
    {"fp8",      1, 1, decode_fp8, true},
    {"int4",     2, 1, decode_u4,  true, true},
    {"Q4_0",    32,  18, NULL, true, false, 32, &Q4_0_LAYOUT},
    {"Q4_1",    32,  20, NULL, true, false, 32, &Q4_1_LAYOUT},
    {"Q5_0",    32,  22, NULL, true, false, 32, &Q5_0_LAYOUT},
    {"Q5_1",    32,  24, NULL, true, false, 32, &Q5_1_LAYOUT},
    {"Q8_0",    32,  34, NULL, true, false, 32, &Q8_0_LAYOUT},
    {"Q2_K",   256,  84, NULL, true, false, 16, &Q2_K_LAYOUT},
    {"Q3_K",   256, 110, NULL, true, false, 16, &Q3_K_LAYOUT},
    {"Q4_K",   256, 144, NULL, true, false, 32, &Q4_K_LAYOUT},
    {"Q5_K",   256, 176, NULL, true, false, 32, &Q5_K_LAYOUT},
    {"Q6_K",   256, 210, NULL, true, false, 16, &Q6_K_LAYOUT},
    {"IQ4_NL",  32,  18, NULL, true, false, 32, &IQ4_NL_LAYOUT},
    {"IQ4_XS", 256, 136, NULL, true, false, 32, &IQ4_XS_LAYOUT},
    {"MXFP4",   32,  17, NULL, true, false, 32, &MXFP4_LAYOUT},
    {"NVFP4",   64,  36, NULL, true, false, 16, &NVFP4_LAYOUT},
    /* clang-format on */
};

/* The bytes that `count` elements take, in whole blocks. */
static inline size_t dtype_bytes(enum dtype dtype, size_t count) {
    return count / WEIGHT_FORMATS[dtype].block_size * WEIGHT_FORMATS[dtype].block_bytes;
}
