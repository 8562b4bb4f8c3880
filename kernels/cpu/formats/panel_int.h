/* int8 and int4 weights (W8A8, W4A8). Each run of an input row is rounded to int8 with a scale of its own. A
 * run's sum is exact, so every ISA may reach it by its own instructions.
 *
 *            header                                       run
 *     int8   bf16 scales [LANES][PANEL_VECTORS]           [8][PANEL_WIDTH][4] element + BYTE_BIAS
 *     int4   f32 scales [PANEL_WIDTH], whose lowest       [4][PANEL_WIDTH][4] byte i has elements i (low
 *            byte is BYTE_BIAS - zero                     half) and i + 4, of 8
 */
#pragma once

#include "kernels/cpu/formats/panel.h"

/* Adding this rounds to a whole number, which it leaves in the lowest bits. */
#define INTEGER_ROUNDER 0x1.8p23F
#define SMALLEST_RUN_RANGE 1e-30F

enum {
    STEP_INPUTS = 4,
    INT8_HEADER_BYTES = PANEL_WIDTH * sizeof(uint16_t),
    INT8_RUN_BYTES = PANEL_WIDTH * RUN_INPUTS,
    INT4_HEADER_BYTES = PANEL_WIDTH * sizeof(float),
    INT4_RUN_BYTES = PANEL_WIDTH * RUN_INPUTS / 2
};

/* A tile of them is [runs][rows]. */
struct byte_run {
    int8_t bytes[RUN_INPUTS];
    float scale;
    uint32_t start; /* of a sum, to cancel the bias that words_dot leaves in the weights */
};

ALWAYS_INLINE vec vec_magnitude(vec value) {
    return vec_max(value, vec_sub(vec_all(0), value));
}

/* Leaves the whole numbers in `bytes`, and in `low` and `high` too. Returns their scale. */
ALWAYS_INLINE float round_run(int8_t *bytes, vec *low, vec *high) {
    float range = vec_largest(vec_max(vec_magnitude(*low), vec_magnitude(*high)));
    range = range > SMALLEST_RUN_RANGE ? range : SMALLEST_RUN_RANGE;
    vec inverse = vec_all(INT8_MAX / range);
    vec rounder = vec_all(INTEGER_ROUNDER);
    *low = vec_fma(*low, inverse, rounder);
    *high = vec_fma(*high, inverse, rounder);
    vec_store_low_bytes(bytes, *low);
    vec_store_low_bytes(bytes + LANES, *high);
    *low = vec_sub(*low, rounder);
    *high = vec_sub(*high, rounder);
    return range * (1.0F / INT8_MAX);
}

/* Unlike a cast, it takes NaN. */
ALWAYS_INLINE uint32_t whole_number(float value) {
    return math_bits(value + INTEGER_ROUNDER) - math_bits(INTEGER_ROUNDER);
}

ALWAYS_INLINE void quantize_run(struct byte_run *run, vec low, vec high) {
    float scale = round_run(run->bytes, &low, &high);
    float total = vec_sum(vec_add(low, high));
    run->start = whole_number(total) * (uint32_t)(BYTE_DOT_BIAS - BYTE_BIAS);
    /* If any value is not finite the total is NaN, and so must the matmul be. */
    run->scale = scale + total * 0;
}

ALWAYS_INLINE vec scales_of(const char *header, enum dtype dtype, int vector) {
    if (dtype == DTYPE_U4) {
        return vec_of_bits(words_mask(words_load(header + vector * LINE_BYTES), ~0xFFU));
    }
    words both = words_load(header);
    return vec_of_bits(vector == 0 ? words_shift_left(both, 16) : words_mask(both, 0xFFFF0000U));
}

/* BYTE_BIAS less the zero, in every byte. */
ALWAYS_INLINE words nibble_bias(const char *header, int vector) {
    words once = words_mask(words_load(header + vector * LINE_BYTES), 0xFF);
    words twice = words_add(once, words_shift_left(once, 8));
    return words_add(twice, words_shift_left(twice, 16));
}

ALWAYS_INLINE words step_bytes(const char *run, enum dtype dtype, int step, int vector, words bias) {
    if (dtype == DTYPE_I8) {
        return words_load(run + (step * PANEL_VECTORS + vector) * LINE_BYTES);
    }
    words both = words_load(run + (step / 2 * PANEL_VECTORS + vector) * LINE_BYTES);
    return words_add(words_mask(step % 2 ? words_shift_right(both, 4) : both, 0x0F0F0F0F), bias);
}

/* Adds one run to the tile that starts at vector `first` of the panel. */
ALWAYS_INLINE void add_int_run(struct tile *tile, const struct byte_run *in, const char *header,
                               const char *run, enum dtype dtype, int first, int rows) {
    words dots[TILE_ROWS][MAX_TILE_VECTORS];
    words biases[MAX_TILE_VECTORS];
    UNROLLED
    for (int vector = 0; vector < tile_vectors(rows); vector++) {
        biases[vector] = dtype == DTYPE_U4 ? nibble_bias(header, first + vector) : words_all(0);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            dots[row][vector] = words_all(in[row].start);
        }
    }
    UNROLLED
    for (int step = 0; step < RUN_INPUTS / STEP_INPUTS; step++) {
        words bytes[MAX_TILE_VECTORS];
        UNROLLED
        for (int vector = 0; vector < tile_vectors(rows); vector++) {
            bytes[vector] = step_bytes(run, dtype, step, first + vector, biases[vector]);
        }
        UNROLLED
        for (int row = 0; row < rows; row++) {
            UNROLLED
            for (int vector = 0; vector < tile_vectors(rows); vector++) {
                dots[row][vector] =
                    words_dot(dots[row][vector], bytes[vector], in[row].bytes + step * STEP_INPUTS);
            }
        }
    }
    UNROLLED
    for (int vector = 0; vector < tile_vectors(rows); vector++) {
        vec scales = scales_of(header, dtype, first + vector);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            vec *sum = &tile->sums[row][first + vector];
            *sum = vec_fma(vec_of_integers(dots[row][vector]), vec_mul(scales, vec_all(in[row].scale)), *sum);
        }
    }
}

ALWAYS_INLINE void multiply_int_tile(struct panel_work work, enum dtype dtype, int rows) {
    if (rows > BYTE_TILE_ROWS) {
        return;
    }
    const struct byte_run *in = work.in;
    int group_runs = dtype == DTYPE_I8 ? 1 : work.weight->group_runs;
    size_t header_bytes = dtype == DTYPE_I8 ? INT8_HEADER_BYTES : INT4_HEADER_BYTES;
    size_t run_bytes = dtype == DTYPE_I8 ? INT8_RUN_BYTES : INT4_RUN_BYTES;
    size_t ahead_bytes = (run_bytes + header_bytes / group_runs) * work.ahead_bytes / LINE_BYTES;
    struct tile tile;
    UNROLLED
    for (int i = 0; i < rows * PANEL_VECTORS; i++) {
        tile.sums[i / PANEL_VECTORS][i % PANEL_VECTORS] = vec_all(0);
    }
    for (int left = matrix_runs(work.weight); left > 0; left -= group_runs) {
        const char *header = work.panel;
        work.panel += header_bytes;
        for (int run = 0; run < MIN(group_runs, left); run++) {
            prefetch_span(work.ahead, ahead_bytes);
            UNROLLED
            for (int first = 0; first < PANEL_VECTORS; first += tile_vectors(rows)) {
                add_int_run(&tile, in, header, work.panel, dtype, first, rows);
            }
            in += rows;
            work.ahead += ahead_bytes;
            work.panel += run_bytes;
        }
    }
    UNROLLED
    for (int i = 0; i < rows * PANEL_VECTORS; i++) {
        vec_store(work.sums + i * LANES, tile.sums[i / PANEL_VECTORS][i % PANEL_VECTORS]);
    }
}

NEVER_INLINE void multiply_int8(const struct panel_work *work, int rows) {
    WITH_CONSTANT_ROWS(rows, multiply_int_tile, *work, DTYPE_I8);
}

NEVER_INLINE void multiply_int4(const struct panel_work *work, int rows) {
    WITH_CONSTANT_ROWS(rows, multiply_int_tile, *work, DTYPE_U4);
}

static int int8_scale_index(int column) {
    return column % LANES * PANEL_VECTORS + column / LANES;
}

static void pack_int8_scale(char *header, int column, const struct quantization *from, size_t index) {
    ((uint16_t *)header)[int8_scale_index(column)] = math_to_bf16(from->scales[index]);
}

static void pack_int4_scale(char *header, int column, const struct quantization *from, size_t index) {
    ((uint32_t *)header)[column] =
        (math_bits(from->scales[index]) & ~0xFFU) | (BYTE_BIAS - from->zeros[index]);
}

/* Moves the four nibbles of a number to the low halves of four bytes. */
static uint32_t spread_nibbles(uint32_t four) {
    uint32_t twos = (four | four << 8) & 0x00FF00FF;
    return (twos | twos << 4) & 0x0F0F0F0F;
}

static inline void pack_int_run(char *run, int column, const char *from, int count, enum dtype dtype) {
    uint32_t steps[RUN_INPUTS / sizeof(uint32_t)];
    size_t step_count = dtype_bytes(dtype, count) / sizeof *steps;
    VECTORISED
    for (size_t i = 0; i < step_count; i++) {
        uint32_t word;
        memcpy(&word, from + i * sizeof word, sizeof word);
        steps[i] = dtype == DTYPE_U4 ? spread_nibbles(word & 0xFFFF) | spread_nibbles(word >> 16) << 4
                                     : word ^ BYTE_BIAS * 0x01010101U;
    }
    UNROLLED
    for (size_t i = 0; i < step_count; i++) {
        memcpy(run + (i * PANEL_WIDTH + column) * sizeof *steps, &steps[i], sizeof *steps);
    }
}

static void pack_int8(const struct weight *matrix, int panel) {
    pack_groups(matrix, panel, DTYPE_I8, pack_int8_scale, pack_int_run);
}

static void pack_int4(const struct weight *matrix, int panel) {
    pack_groups(matrix, panel, DTYPE_U4, pack_int4_scale, pack_int_run);
}

static void read_int8_run(float *out, const struct weight *matrix, const char *header, const uint8_t *run,
                          int column, int count) {
    (void)matrix;
    float scale = math_from_bf16(((const uint16_t *)header)[int8_scale_index(column)]);
    for (int i = 0; i < count; i++) {
        int biased = run[(i / STEP_INPUTS * PANEL_WIDTH + column) * STEP_INPUTS + i % STEP_INPUTS];
        out[i] = (float)(biased - BYTE_BIAS) * scale;
    }
}

static const struct panel_format PANEL_INT8 = {
    .header_bytes = INT8_HEADER_BYTES,
    .run_bytes = INT8_RUN_BYTES,
    .input_run_bytes = sizeof(struct byte_run),
    .tile_rows = BYTE_TILE_ROWS,
    .pack = pack_int8,
    .multiply = multiply_int8,
    .read_run = read_int8_run,
};

static const struct panel_format PANEL_INT4 = {
    .header_bytes = INT4_HEADER_BYTES,
    .run_bytes = INT4_RUN_BYTES,
    .input_run_bytes = sizeof(struct byte_run),
    .tile_rows = BYTE_TILE_ROWS,
    .pack = pack_int4,
    .multiply = multiply_int4,
};
