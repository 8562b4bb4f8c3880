#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/scalar_math.h"
#include "tests/support/backend_rig.h"

enum {
    ROWS = 21,
    VOCABULARY = 77,
    FREQUENCIES = 24,
    LATE_POSITION = 131000,
    SLICE_MARGIN = 3 /* columns of each stored row that are not the tensor's */
};

static const float EPSILON = 1e-2F;
static const int32_t OUTPUT_ROWS[] = {0, 7, ROWS - 1};

struct rows {
    struct backend_rig rig;
    int width;
    int32_t tokens[ROWS];
    float *table_values; /* what the stored table comes to */
    float *scale_values;
    float frequency_values[FREQUENCIES];
    struct weight *table;
    struct weight *scale;
    struct weight *frequencies;
    struct activation *embedded;
    struct activation *rope_table;
    struct activation *normed;
    struct activation *embedded_outputs;
    struct activation *normed_outputs;
    struct activation *outputs_normed;
};

static void pass(void *model, struct step *step) {
    const struct rows *rows = model;
    const struct backend_ops *ops = rows->rig.ops;
    ops->embed(step, rows->embedded, &(struct embedding){rows->table, 1});
    ops->rope_table(step, rows->rope_table, rows->frequencies, 1);
    ops->norm(step, rows->normed, rows->embedded, &(struct norm){rows->scale, NULL, EPSILON});
    ops->gather(step, rows->embedded_outputs, rows->embedded);
    ops->gather(step, rows->normed_outputs, rows->normed);
    ops->norm(step, rows->outputs_normed, rows->embedded_outputs, &(struct norm){rows->scale, NULL, EPSILON});
}

/* Stores something near `value`, and returns what. */
static float store(char *to, enum dtype dtype, float value) {
    if (dtype == DTYPE_F32) {
        memcpy(to, &value, sizeof value);
        return value;
    }
    /* The lower bits of a random value are random, and without the exponent's top bit they are under 2. */
    uint16_t bits = dtype == DTYPE_BF16 ? math_to_bf16(value) : (uint16_t)(math_bits(value) >> 4) & 0xBFFF;
    memcpy(to, &bits, sizeof bits);
    return dtype == DTYPE_BF16 ? math_from_bf16(bits) : math_from_f16(bits);
}

/* The table is a slice, at an odd address. */
static void load_table(struct rows *rows, enum dtype dtype) {
    size_t element_bytes = dtype == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t);
    size_t stride = rows->width + SLICE_MARGIN;
    char *file = memory_new(1 + VOCABULARY * stride * element_bytes, 1);
    rows->table_values = backend_rig_random_values(&rows->rig, VOCABULARY * rows->width, 1);
    for (int i = 0; i < VOCABULARY * rows->width; i++) {
        char *to = file + 1 + (i / rows->width * stride + i % rows->width) * element_bytes;
        rows->table_values[i] = backend_rig_round(&rows->rig, store(to, dtype, rows->table_values[i]));
    }
    struct tensor tensor = {file + 1, dtype, VOCABULARY, rows->width, stride};
    rows->table = backend_rig_weight(&rows->rig, WEIGHT_MATRIX, &tensor, 1);
    free(file);
}

static void set_up(struct rows *rows, enum dtype dtype) {
    struct backend_rig *rig = &rows->rig;
    load_table(rows, dtype);
    rows->scale_values = backend_rig_random_values(rig, rows->width, 2);
    rows->scale = backend_rig_vector(rig, rows->scale_values, rows->width);
    for (int i = 0; i < FREQUENCIES; i++) {
        rows->frequency_values[i] = i == 0 ? 1 : rows->frequency_values[i - 1] * 0.62F;
    }
    rows->frequencies = backend_rig_vector(rig, rows->frequency_values, FREQUENCIES);
    for (int row = 0; row < ROWS; row++) {
        rows->tokens[row] = row == 0 ? VOCABULARY - 1 : backend_rig_random_below(rig, VOCABULARY);
    }
    backend_rig_reserve(rig, ROWS, COUNT_OF(OUTPUT_ROWS), LATE_POSITION + ROWS);
    rows->embedded = backend_rig_activation(rig, EXTENT_ROWS, rows->width, PRECISION_F32);
    rows->rope_table = backend_rig_activation(rig, EXTENT_ROWS, 2 * FREQUENCIES, PRECISION_F32);
    rows->normed = backend_rig_activation(rig, EXTENT_ROWS, rows->width, PRECISION_OPERAND);
    rows->embedded_outputs = backend_rig_activation(rig, EXTENT_OUTPUTS, rows->width, PRECISION_F32);
    rows->normed_outputs = backend_rig_activation(rig, EXTENT_OUTPUTS, rows->width, PRECISION_OPERAND);
    rows->outputs_normed = backend_rig_activation(rig, EXTENT_OUTPUTS, rows->width, PRECISION_OPERAND);
}

static void compare_rope_table(struct rows *rows) {
    float *rope_table = backend_rig_read(&rows->rig, rows->rope_table, ROWS, 2 * FREQUENCIES);
    for (int row = 0; row < ROWS; row++) {
        float position = row == 0 ? 0 : (float)(LATE_POSITION + row - 1);
        for (int i = 0; i < FREQUENCIES; i++) {
            double angle = position * rows->frequency_values[i];
            assert_near(rope_table[row * 2 * FREQUENCIES + i], cos(angle), 2e-7);
            assert_near(rope_table[(row * 2 + 1) * FREQUENCIES + i], sin(angle), 2e-7);
        }
    }
    free(rope_table);
}

static void compare_norm(const struct rows *rows, const float *normed, const float *embedded) {
    double squares = 0;
    for (int i = 0; i < rows->width; i++) {
        squares += (double)embedded[i] * embedded[i];
    }
    for (int i = 0; i < rows->width; i++) {
        double expected = embedded[i] / sqrt(squares / rows->width + EPSILON) * rows->scale_values[i];
        assert_near(normed[i], expected, fabs(expected) * backend_rig_operand_error(&rows->rig) + 1e-6);
    }
}

static void compare_outputs(struct rows *rows, const struct activation *gathered, const float *all) {
    float *outputs = backend_rig_read(&rows->rig, gathered, COUNT_OF(OUTPUT_ROWS), rows->width);
    for (size_t i = 0; i < COUNT_OF(OUTPUT_ROWS); i++) {
        assert_memory_equal(outputs + i * rows->width, all + OUTPUT_ROWS[i] * rows->width,
                            rows->width * sizeof *all);
    }
    free(outputs);
}

static uint64_t check_table(const struct subject *subject, enum dtype dtype, int width) {
    struct rows rows = {.rig = backend_rig_open(subject, width), .width = width};
    set_up(&rows, dtype);
    const struct span spans[] = {{0, 1, 0, 0}, {1, ROWS - 1, LATE_POSITION, 0}};
    const int32_t block = 0;
    struct batch batch = {rows.tokens, ROWS, spans, 2, &block, 1, OUTPUT_ROWS, COUNT_OF(OUTPUT_ROWS)};
    backend_rig_run(&rows.rig, &batch, pass, &rows);

    float *embedded = backend_rig_read(&rows.rig, rows.embedded, ROWS, width);
    float *normed = backend_rig_read(&rows.rig, rows.normed, ROWS, width);
    for (int row = 0; row < ROWS; row++) {
        assert_memory_equal(embedded + row * width, rows.table_values + rows.tokens[row] * width,
                            width * sizeof(float));
        compare_norm(&rows, normed + row * width, embedded + row * width);
    }
    compare_rope_table(&rows);
    compare_outputs(&rows, rows.embedded_outputs, embedded);
    compare_outputs(&rows, rows.normed_outputs, normed);
    compare_outputs(&rows, rows.outputs_normed, normed);
    free(embedded);
    free(normed);
    free(rows.table_values);
    free(rows.scale_values);
    return backend_rig_close(&rows.rig);
}

uint64_t check_row_operations(const struct subject *subject) {
    return check_table(subject, DTYPE_F32, 8) + check_table(subject, DTYPE_F16, 200) +
           check_table(subject, DTYPE_BF16, 576);
}
