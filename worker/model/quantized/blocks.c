#include "model/quantized/blocks.h"

#include "base/memory.h"
#include "model/quantized/parallel_rows.h"

enum {
    F16_EXPONENT = 0x7C00,
    F16_DROPPED_BITS = 13, /* of an f32 */
};

/* Dense rows, on their way into blocks. */
struct repacking {
    const struct host_matrix *to;
    const uint8_t *elements;
    const uint8_t *multipliers;       /* FP4's */
    struct quantization quantization; /* the integers' */
    uint8_t flipped;                  /* the bits to invert in each byte */
};

static struct host_matrix zeroed_blocks(enum dtype dtype, int rows, int columns) {
    size_t stride = roundup(columns, WEIGHT_FORMATS[dtype].block_size);
    void *blocks = memory_new(rows, dtype_bytes(dtype, stride));
    return (struct host_matrix){{blocks, dtype, rows, columns, stride}, blocks};
}

/* From neighbours in a byte, to the first `span` columns in the low halves and the next in the high. */
static inline void split_pairs(uint8_t *restrict out, const uint8_t *pairs, int span) {
    for (int i = 0; i < span / 2; i++) {
        uint8_t low = pairs[i];
        uint8_t high = pairs[span / 2 + i];
        out[2 * i] = (uint8_t)((low & 15) | high << 4);
        out[2 * i + 1] = (uint8_t)(low >> 4 | (high & 0xF0));
    }
}

static void put_group(uint8_t *out, const uint8_t *from, int bytes, const struct block_layout *layout,
                      uint8_t flipped) {
    uint8_t padded[INT8_GROUP] = {0};
    from = bytes < layout->low.span ? memcpy(padded, from, bytes) : from;
    if (layout->low.bits == 8) {
        for (int i = 0; i < INT8_GROUP; i++) {
            out[i] = from[i] ^ flipped;
        }
    } else if (layout->low.span == 16) { /* a constant lets its loop be vectorised */
        split_pairs(out, from, 16);
    } else {
        split_pairs(out, from, 8);
    }
}

/* The one scale, or the power of two that leaves the largest just within the range of f16. */
static float choose_row_scale(const float *scales, int groups) {
    float largest = largest_magnitude(scales, groups);
    return groups == 1 ? scales[0] : math_from_bits(math_bits(largest) & math_bits(INFINITY)) * 0x1p-14F;
}

/* For a ratio under 2^15. One under 2^-14 counts as 0. */
static uint16_t ratio_as_f16(float scale, float row_scale) {
    float ratio = row_scale == 0 ? 0 : scale / row_scale;
    if (fabsf(ratio) < 0x1p-14F) {
        return 0;
    }
    uint32_t magnitude = math_bits(fabsf(ratio)) - math_bits(0x1p-15F) + (1 << (F16_DROPPED_BITS - 1));
    return (uint16_t)((ratio < 0 ? 0x8000 : 0) | magnitude >> F16_DROPPED_BITS);
}

/* In these formats a group's elements are one span of bytes. */
static void repack_row(const struct repacking *repacking, size_t row) {
    const struct tensor *to = &repacking->to->tensor;
    const struct weight_format format = WEIGHT_FORMATS[to->dtype];
    const struct block_layout *layout = format.layout;
    const struct quantization *given = &repacking->quantization;
    int row_bytes = to->columns * layout->low.bits / 8;
    int groups = howmany(to->columns, format.group);
    int block_groups = format.block_size / format.group;
    const float *scales = NULL;
    if (given->scales) {
        int count = howmany(to->columns, given->group);
        scales = given->scales + row * count;
        repacking->to->scales[row] = choose_row_scale(scales, count);
    }
    uint8_t *block = (uint8_t *)repacking->to->elements + dtype_bytes(to->dtype, row * to->row_stride);
    for (int first = 0; first < groups; first += block_groups, block += format.block_bytes) {
        for (int i = 0; i < MIN(block_groups, groups - first); i++) {
            int start = (first + i) * layout->low.span;
            put_group(block + layout->low.start + i * layout->low.span,
                      repacking->elements + row * row_bytes + start, row_bytes - start, layout,
                      repacking->flipped);
            if (scales) {
                uint16_t factor =
                    ratio_as_f16(scales[first * format.group / given->group], repacking->to->scales[row]);
                memcpy(block + layout->factors_start, &factor, sizeof factor);
            } else {
                block[layout->multiplier_low.start + i] = repacking->multipliers[row * groups + first + i];
            }
        }
    }
}

static bool repack_rows(const void *task, size_t first, size_t end) {
    for (size_t row = first; row < end; row++) {
        repack_row(task, row);
    }
    return true;
}

void blocks_of_fp4(struct host_matrix *matrix, enum dtype dtype, const void *pairs, const void *scales,
                   int rows, int columns) {
    *matrix = zeroed_blocks(dtype, rows, columns);
    parallel_rows(repack_rows, &(struct repacking){matrix, pairs, scales}, rows, columns);
}

void blocks_of_integers(struct host_matrix *matrix, bool is_biased) {
    const struct tensor *from = &matrix->tensor;
    struct host_matrix blocks =
        zeroed_blocks(from->dtype == DTYPE_U4 ? DTYPE_Q4_0 : DTYPE_Q8_0, from->rows, from->columns);
    blocks.scales = memory_new(from->rows, sizeof *blocks.scales);
    blocks.tensor.quantization = (struct quantization){from->columns, blocks.scales};
    const struct repacking repacking = {&blocks, from->data, NULL, from->quantization, is_biased ? 0x80 : 0};
    parallel_rows(repack_rows, &repacking, from->rows, from->columns);
    host_matrix_free(matrix);
    *matrix = blocks;
}

static bool rows_are_finite(const void *task, size_t first, size_t end) {
    const struct tensor *tensor = task;
    const struct weight_format format = WEIGHT_FORMATS[tensor->dtype];
    const struct block_layout *layout = format.layout;
    const uint8_t *block =
        (const uint8_t *)tensor->data + dtype_bytes(tensor->dtype, first * tensor->row_stride);
    const uint8_t *last = block + dtype_bytes(tensor->dtype, (end - first) * tensor->row_stride);
    int floats = layout->factors == 0 ? format.block_size / format.group : 0;
    uint8_t largest = layout->multiplier == MULTIPLIER_E8M0 ? 0xFE : 0x7E;
    bool finite = true;
    for (; block < last; block += format.block_bytes) {
        for (int term = 0; term < layout->factors; term++) {
            finite &= (block_factor_bits(layout, block, term) & F16_EXPONENT) != F16_EXPONENT;
        }
        for (int i = 0; i < floats; i++) {
            finite &= block[layout->multiplier_low.start + i] <= largest;
        }
    }
    return finite;
}

bool blocks_are_finite(const struct tensor *tensor) {
    return parallel_rows(rows_are_finite, tensor, tensor->rows, tensor->columns / INT8_GROUP);
}
