/* Every format with a block_layout. Inputs are rounded to int8 as in panel_int.h. A group's codes are
 * unpacked once, into registers, and then all the rows of a tile pass by them.
 *
 *     header   f16 factors [factors][PANEL_WIDTH], for each block
 *     run      multipliers [groups][scale, offset][PANEL_WIDTH], then a plane of the codes' low bits, and one
 *              of their high bits
 *     plane    [bits][PANEL_WIDTH][4] bytes. Byte i has column i of each step of 4, from its lowest bits up
 *
 * If a part has a scale for each row, f32 [PANEL_WIDTH] end the panel.
 */
#pragma once

#include "kernels/cpu/formats/panel_int.h"

enum {
    RUN_STEPS = RUN_INPUTS / STEP_INPUTS,
    ROWS_AT_ONCE = BYTE_TILE_ROWS < 4 ? 1 : 4,
    VECTORS_AT_ONCE = WIDE_TILE_ROWS < ROWS_AT_ONCE ? 1 : PANEL_VECTORS
};

/* A tile of them is [runs][rows]. */
struct block_run {
    int8_t bytes[RUN_INPUTS];
    float scale;
    /* For each group of weights: */
    uint32_t starts[2]; /* of a sum, to cancel the zero of the codes */
    float totals[2];    /* of the bytes, which the offset multiplies */
};

/* Whether codes pass 127. */
ALWAYS_INLINE bool has_large_codes(const struct block_layout *layout) {
    return layout->zero == BYTE_BIAS;
}

ALWAYS_INLINE void quantize_block_run(struct block_run *run, vec low, vec high,
                                      const struct weight_format *format) {
    float scale = round_run(run->bytes, &low, &high);
    bool is_halved = format->group < RUN_INPUTS;
    run->totals[0] = vec_sum(is_halved ? low : vec_add(low, high));
    run->totals[1] = is_halved ? vec_sum(high) : 0;
    int bias = (has_large_codes(format->layout) ? BYTE_DOT_BIAS : 0) - format->layout->zero;
    for (int group = 0; group < 2; group++) {
        run->starts[group] = whole_number(run->totals[group]) * (uint32_t)bias;
    }
    /* If any value is not finite a total is NaN, and so must the matmul be. */
    run->scale = scale + (run->totals[0] + run->totals[1]) * 0;
}

/* block_multiplier_value in each lane. A subnormal e4m3 number, read as a normal one, is halfway to 2^-6. */
ALWAYS_INLINE vec vec_of_multipliers(enum multiplier_kind kind, words bits) {
    if (kind == MULTIPLIER_E8M0) {
        return vec_mul(vec_of_bits(words_shift_left(words_mask(bits, 0xFF), MATH_MANTISSA_BITS)),
                       vec_all(0.5F));
    }
    if (kind == MULTIPLIER_E4M3) {
        vec halved = vec_of_bits(words_add(words_shift_left(bits, 20), words_all(math_bits(0x1p-8F))));
        return vec_min(halved, vec_fma(halved, vec_all(2), vec_all(-0x1p-7F)));
    }
    return vec_of_integers(bits);
}

/* block_term, of a vector's outputs. */
ALWAYS_INLINE vec vec_of_terms(const struct block_layout *layout, const char *header, const char *multipliers,
                               int term, int vector) {
    size_t first = term * PANEL_WIDTH + vector * LANES;
    if (layout->multiplier == MULTIPLIER_NONE) {
        return vec_load_f16(header + first * sizeof(uint16_t));
    }
    vec values = vec_of_multipliers(layout->multiplier, words_load_bytes(multipliers + first));
    return layout->factors > 0 ? vec_mul(vec_load_f16(header + first * sizeof(uint16_t)), values) : values;
}

/* A step's `bits` bits of each byte, moved up to bit `place`. */
ALWAYS_INLINE words plane_step(const char *plane, int bits, int place, int step, int vector) {
    words line = words_load(plane + step * bits / 8 * PLANE_BIT_BYTES + vector * LINE_BYTES);
    int down = step * bits % 8 - place;
    line = down > 0 ? words_shift_right(line, down) : words_shift_left(line, -down);
    return words_mask(line, (((1U << bits) - 1) << place) * 0x01010101U);
}

ALWAYS_INLINE words step_codes(const struct block_layout *layout, const char *planes, int step, int vector) {
    int low_bits = layout->low.bits;
    words codes = plane_step(planes, low_bits, 0, step, vector);
    if (layout->high.bits > 0) {
        codes = words_or(codes, plane_step(planes + low_bits * PLANE_BIT_BYTES, layout->high.bits, low_bits,
                                           step, vector));
    }
    return block_has_table(layout) ? words_look_up(codes, layout->table) : codes;
}

/* One group of inputs, for VECTORS_AT_ONCE vectors of outputs. */
struct unpacked_group {
    words codes[RUN_STEPS][VECTORS_AT_ONCE];
    vec scales[VECTORS_AT_ONCE];
    vec offsets[VECTORS_AT_ONCE];
};

/* How many steps words_dot_small sums apart from the rest. 0 if it needs no parts, or cannot be used. */
ALWAYS_INLINE int steps_in_part(const struct weight_format *format) {
    const struct block_layout *layout = format->layout;
    int bits = layout->low.bits + layout->high.bits + block_has_table(layout); /* FP4's codes have 5 */
    return has_large_codes(layout) ? 0 : MIN(PART_LIMIT >> bits, format->group / STEP_INPUTS);
}

ALWAYS_INLINE void add_group_to_rows(float *sums, const struct block_run *in,
                                     const struct unpacked_group *weights, const struct weight_format *format,
                                     int group, int rows) {
    int steps = format->group / STEP_INPUTS;
    int together = steps_in_part(format);
    words dots[ROWS_AT_ONCE][VECTORS_AT_ONCE];
    words parts[ROWS_AT_ONCE][VECTORS_AT_ONCE];
    UNROLLED
    for (int step = 0; step < steps; step++) {
        UNROLLED
        for (int i = 0; i < rows * VECTORS_AT_ONCE; i++) {
            int row = i / VECTORS_AT_ONCE;
            words *dot = &dots[row][i % VECTORS_AT_ONCE];
            words *part = &parts[row][i % VECTORS_AT_ONCE];
            words before = step < MAX(together, 1) ? words_all(in[row].starts[group]) : *dot;
            words codes = weights->codes[step][i % VECTORS_AT_ONCE];
            const int8_t *four = in[row].bytes + group * format->group + step * STEP_INPUTS;
            if (together == 0) {
                *dot = has_large_codes(format->layout) ? words_dot(before, codes, four)
                                                       : words_dot_small(before, codes, four);
                continue;
            }
            *part = words_dot_small(step % together == 0 ? words_all(0) : *part, codes, four);
            if ((step + 1) % together == 0) {
                *dot = words_add_part(before, *part);
            }
        }
    }
    UNROLLED
    for (int i = 0; i < rows * VECTORS_AT_ONCE; i++) {
        int row = i / VECTORS_AT_ONCE;
        int vector = i % VECTORS_AT_ONCE;
        vec part = vec_mul(vec_of_integers(dots[row][vector]), weights->scales[vector]);
        if (format->layout->factors > 1) {
            part = vec_fma(weights->offsets[vector], vec_all(in[row].totals[group]), part);
        }
        float *sum = sums + row * PANEL_WIDTH + vector * LANES;
        vec_store(sum, vec_fma(part, vec_all(in[row].scale), vec_load(sum)));
    }
}

/* For the outputs from vector `first` of the panel on. */
ALWAYS_INLINE void add_group(float *sums, const struct block_run *in, const char *header, const char *run,
                             const struct weight_format *format, int group, int first, int rows) {
    const struct block_layout *layout = format->layout;
    const char *multipliers = run + group * multiplier_bytes(layout);
    int steps = format->group / STEP_INPUTS;
    struct unpacked_group weights;
    UNROLLED
    for (int vector = 0; vector < VECTORS_AT_ONCE; vector++) {
        UNROLLED
        for (int step = 0; step < steps; step++) {
            weights.codes[step][vector] =
                step_codes(layout, run + planes_offset(format), group * steps + step, first + vector);
        }
        weights.scales[vector] = vec_of_terms(layout, header, multipliers, 0, first + vector);
        weights.offsets[vector] =
            layout->factors > 1 ? vec_of_terms(layout, header, multipliers, 1, first + vector) : vec_all(0);
    }
    sums += first * LANES;
    for (; ROWS_AT_ONCE > 1 && rows >= ROWS_AT_ONCE; rows -= ROWS_AT_ONCE) {
        add_group_to_rows(sums, in, &weights, format, group, ROWS_AT_ONCE);
        sums += ROWS_AT_ONCE * PANEL_WIDTH;
        in += ROWS_AT_ONCE;
    }
    for (; rows > 0; rows--, sums += PANEL_WIDTH, in++) {
        add_group_to_rows(sums, in, &weights, format, group, 1);
    }
}

static void scale_outputs(float *sums, const float *scales, int rows) {
    for (int i = 0; i < rows * PANEL_WIDTH; i += LANES) {
        vec_store(sums + i, vec_mul(vec_load(sums + i), vec_load(scales + i % PANEL_WIDTH)));
    }
}

ALWAYS_INLINE void multiply_blocks(struct panel_work work, const struct weight_format *format, int rows) {
    const struct block_run *in = work.in;
    const char *header = work.panel;
    unsigned block_runs = format->block_size / RUN_INPUTS;
    size_t ahead_bytes =
        (block_run_bytes(format) + block_header_bytes(format) / block_runs) * work.ahead_bytes / LINE_BYTES;
    memset(work.sums, 0, rows * sizeof(float) * PANEL_WIDTH);
    for (unsigned run = 0, runs = matrix_runs(work.weight); run < runs; run++) {
        if (run % block_runs == 0) {
            header = work.panel;
            work.panel += block_header_bytes(format);
        }
        prefetch_span(work.ahead, ahead_bytes);
        for (int first = 0; first < PANEL_VECTORS; first += VECTORS_AT_ONCE) {
            UNROLLED
            for (int group = 0; group < RUN_INPUTS / format->group; group++) {
                add_group(work.sums, in, header, work.panel, format, group, first, rows);
            }
        }
        in += rows;
        work.ahead += ahead_bytes;
        work.panel += block_run_bytes(format);
    }
    if (work.weight->has_row_scales) {
        scale_outputs(work.sums, (const float *)work.panel, rows);
    }
}

/* A run's numbers of one field, from column `first` of a block, become one column of a plane. */
ALWAYS_INLINE void pack_plane(char *plane, struct bit_field field, const uint8_t *block, int first) {
    uint8_t numbers[RUN_INPUTS];
    bit_field_read_run(numbers, field, block, first, RUN_INPUTS);
    uint32_t steps[RUN_STEPS];
    memcpy(steps, numbers, sizeof steps);
    for (int line = 0; line < field.bits; line++) {
        uint32_t word = field.bits == 8 ? BYTE_BIAS * 0x01010101U : 0;
        for (int i = 0; i < 8 / field.bits; i++) {
            word ^= steps[line * 8 / field.bits + i] << i * field.bits;
        }
        memcpy(plane + line * PLANE_BIT_BYTES, &word, sizeof word);
    }
}

/* From column `first` of a block. */
ALWAYS_INLINE void pack_block_run(char *header, char *run, int column, const struct weight_format *format,
                                  const uint8_t *block, int first) {
    const struct block_layout *layout = format->layout;
    for (int term = 0; first == 0 && term < layout->factors; term++) {
        ((uint16_t *)header)[term * PANEL_WIDTH + column] = block_factor_bits(layout, block, term);
    }
    int terms = (int)(multiplier_bytes(layout) / PANEL_WIDTH);
    for (int i = 0; i < RUN_INPUTS / format->group * terms; i++) {
        run[i * PANEL_WIDTH + column] =
            block_multiplier_bits(layout, block, first / format->group + i / terms, i % terms);
    }
    char *planes = run + planes_offset(format) + column * STEP_INPUTS;
    pack_plane(planes, layout->low, block, first);
    if (layout->high.bits > 0) {
        pack_plane(planes + layout->low.bits * PLANE_BIT_BYTES, layout->high, block, first);
    }
}

ALWAYS_INLINE void pack_blocks(const struct weight *matrix, int panel, const struct weight_format *format) {
    const uint8_t *rows[PANEL_WIDTH] = {0};
    for (int column = 0; column < PANEL_WIDTH; column++) {
        struct source source = matrix_source(matrix, panel, column);
        if (source.tensor) {
            const struct tensor row = tensor_slice_rows(source.tensor, source.row, 1);
            rows[column] = row.data;
            if (matrix->has_row_scales) {
                matrix_row_scales(matrix, panel)[column] =
                    row.quantization.scales ? *row.quantization.scales : 1;
            }
        }
    }
    for (unsigned first = 0; first < (unsigned)matrix->inputs; first += RUN_INPUTS) {
        char *header = matrix_run_header(matrix, panel, first / RUN_INPUTS);
        char *run = header + matrix_run_offset(matrix, first / RUN_INPUTS);
        size_t block = (size_t)(first / format->block_size) * format->block_bytes;
        for (int column = 0; column < PANEL_WIDTH; column++) {
            if (rows[column]) {
                pack_block_run(header, run, column, format, rows[column] + block, first % format->block_size);
            }
        }
    }
}

static int plane_number(const uint8_t *plane, int bits, int input) {
    int place = input / STEP_INPUTS * bits;
    return bits == 0
               ? 0
               : plane[place / 8 * PLANE_BIT_BYTES + input % STEP_INPUTS] >> place % 8 & ((1 << bits) - 1);
}

static void read_block_run(float *out, const struct weight *matrix, const char *header, const uint8_t *run,
                           int column, int count) {
    const struct weight_format *format = &WEIGHT_FORMATS[matrix->dtype];
    const struct block_layout *layout = format->layout;
    for (int first = 0; first < count; first += format->group) {
        const char *multipliers = (const char *)run + first / format->group * multiplier_bytes(layout);
        float terms[2][LANES] = {0};
        for (int term = 0; term < MAX(layout->factors, 1); term++) {
            vec_store(terms[term], vec_of_terms(layout, header, multipliers, term, column / LANES));
        }
        const uint8_t *low = run + planes_offset(format) + column * STEP_INPUTS;
        const uint8_t *high = low + layout->low.bits * PLANE_BIT_BYTES;
        for (int i = first; i < MIN(first + format->group, count); i++) {
            int bits = plane_number(low, layout->low.bits, i) | plane_number(high, layout->high.bits, i)
                                                                    << layout->low.bits;
            int element = block_element(layout, layout->low.bits == 8 ? bits ^ BYTE_BIAS : bits);
            out[i] = (float)element * terms[0][column % LANES] + terms[1][column % LANES];
        }
    }
}

/* Defines PANEL_NAME, with kernels that are compiled for DTYPE_NAME. One row has its own, which uses each
 * step's codes at once, and so needs few registers. */
#define PANEL_OF_BLOCKS(NAME)                                                                                \
    static void pack_##NAME(const struct weight *matrix, int panel) {                                        \
        pack_blocks(matrix, panel, &WEIGHT_FORMATS[DTYPE_##NAME]);                                           \
    }                                                                                                        \
    NEVER_INLINE void multiply_##NAME(const struct panel_work *work, int rows) {                             \
        if (rows == 1) {                                                                                     \
            multiply_blocks(*work, &WEIGHT_FORMATS[DTYPE_##NAME], 1);                                        \
        } else {                                                                                             \
            multiply_blocks(*work, &WEIGHT_FORMATS[DTYPE_##NAME], rows);                                     \
        }                                                                                                    \
    }                                                                                                        \
    static const struct panel_format PANEL_##NAME = {.input_run_bytes = sizeof(struct block_run),            \
                                                     .tile_rows = MOST_TILE_ROWS,                            \
                                                     .pack = pack_##NAME,                                    \
                                                     .multiply = multiply_##NAME,                            \
                                                     .read_run = read_block_run}

PANEL_OF_BLOCKS(Q4_0);
PANEL_OF_BLOCKS(Q4_1);
PANEL_OF_BLOCKS(Q5_0);
PANEL_OF_BLOCKS(Q5_1);
PANEL_OF_BLOCKS(Q8_0);
PANEL_OF_BLOCKS(Q2_K);
PANEL_OF_BLOCKS(Q3_K);
PANEL_OF_BLOCKS(Q4_K);
PANEL_OF_BLOCKS(Q5_K);
PANEL_OF_BLOCKS(Q6_K);
PANEL_OF_BLOCKS(IQ4_NL);
PANEL_OF_BLOCKS(IQ4_XS);
PANEL_OF_BLOCKS(MXFP4);
PANEL_OF_BLOCKS(NVFP4);
