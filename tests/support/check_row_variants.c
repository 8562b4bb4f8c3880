#include <math.h>

#include "base/memory.h"
#include "tests/support/backend_rig.h"

enum {
    ROWS = 11,
    VOCABULARY = 45,
    FIRST_POSITION = 27, /* of all rows but the first */
    POSITIONS = FIRST_POSITION + ROWS - 1,
    FREQUENCIES = 4
};

static const float TOKEN_SCALE = 3.3F;
static const float MAGNITUDE = 1.25F;
static const float EPSILON = 1e-2F;
static const float FREQUENCY_VALUES[FREQUENCIES] = {1, 0.3F, 0.01F, 0.002F};

struct rows {
    struct backend_rig rig;
    int width;
    float *token_values;
    float *position_values;
    float *scale_values;
    float *bias_values;
    struct embedding embedding;
    struct norm norm;
    struct weight *frequencies;
    struct activation *embedded;
    struct activation *rope_table;
    struct activation *normed;
    struct activation *added[2]; /* without the bias, and with it */
};

static void pass(void *model, struct step *step) {
    const struct rows *rows = model;
    const struct backend_ops *ops = rows->rig.ops;
    ops->embed(step, rows->embedded, &rows->embedding);
    ops->rope_table(step, rows->rope_table, rows->frequencies, MAGNITUDE);
    ops->norm(step, rows->normed, rows->embedded, &rows->norm);
    for (int biased = 0; biased < 2; biased++) {
        ops->embed(step, rows->added[biased], &rows->embedding);
        ops->norm(step, rows->added[biased], rows->embedded,
                  &(struct norm){rows->norm.scale, biased ? rows->norm.bias : NULL, EPSILON});
    }
}

/* Its values lie around 1, so that a row's mean matters. */
static struct weight *load_table(struct rows *rows, float **values, int count) {
    *values = backend_rig_random_values(&rows->rig, (size_t)count * rows->width, 1);
    for (int i = 0; i < count * rows->width; i++) {
        (*values)[i] = backend_rig_round(&rows->rig, (*values)[i] + 1);
    }
    struct tensor tensor = {*values, DTYPE_F32, count, rows->width, rows->width};
    return backend_rig_weight(&rows->rig, WEIGHT_MATRIX, &tensor, 1);
}

static void set_up(struct rows *rows) {
    struct backend_rig *rig = &rows->rig;
    rows->embedding.tokens = load_table(rows, &rows->token_values, VOCABULARY);
    rows->embedding.scale = TOKEN_SCALE;
    rows->embedding.positions = load_table(rows, &rows->position_values, POSITIONS);
    rows->scale_values = backend_rig_random_values(rig, rows->width, 2);
    rows->bias_values = backend_rig_random_values(rig, rows->width, 1);
    rows->norm = (struct norm){backend_rig_vector(rig, rows->scale_values, rows->width),
                               backend_rig_vector(rig, rows->bias_values, rows->width), EPSILON};
    rows->frequencies = backend_rig_vector(rig, FREQUENCY_VALUES, FREQUENCIES);
    backend_rig_reserve(rig, ROWS, 2, POSITIONS);
    rows->embedded = backend_rig_activation(rig, EXTENT_ROWS, rows->width, PRECISION_F32);
    rows->rope_table = backend_rig_activation(rig, EXTENT_ROWS, 2 * FREQUENCIES, PRECISION_F32);
    rows->normed = backend_rig_activation(rig, EXTENT_ROWS, rows->width, PRECISION_OPERAND);
    for (int biased = 0; biased < 2; biased++) {
        rows->added[biased] = backend_rig_activation(rig, EXTENT_ROWS, rows->width, PRECISION_F32);
    }
}

static int position_of(int row) {
    return row == 0 ? 0 : FIRST_POSITION + row - 1;
}

static void compare_rope_table(struct rows *rows) {
    float *rope_table = backend_rig_read(&rows->rig, rows->rope_table, ROWS, 2 * FREQUENCIES);
    for (int i = 0; i < ROWS * 2 * FREQUENCIES; i++) {
        double angle = (float)position_of(i / (2 * FREQUENCIES)) * FREQUENCY_VALUES[i % FREQUENCIES];
        assert_near(rope_table[i], MAGNITUDE * (i / FREQUENCIES % 2 ? sin(angle) : cos(angle)), 4e-7);
    }
    free(rope_table);
}

static void compare_norm(struct rows *rows, const struct activation *out, const float *embedded,
                         bool biased) {
    int width = rows->width;
    bool added = out != rows->normed;
    float *results = backend_rig_read(&rows->rig, out, ROWS, width);
    for (int row = 0; row < ROWS; row++) {
        const float *in = embedded + row * width;
        double mean = 0;
        for (int i = 0; biased && i < width; i++) {
            mean += (double)in[i] / width;
        }
        double variance = 0;
        for (int i = 0; i < width; i++) {
            variance += (in[i] - mean) * (in[i] - mean) / width;
        }
        for (int i = 0; i < width; i++) {
            double expected = (in[i] - mean) / sqrt(variance + EPSILON) * rows->scale_values[i] +
                              (biased ? rows->bias_values[i] : 0) + (added ? in[i] : 0);
            double rounding = added ? 0 : fabs(expected) * backend_rig_operand_error(&rows->rig);
            assert_near(results[row * width + i], expected, rounding + 4e-6);
        }
    }
    free(results);
}

static uint64_t check_width(const struct subject *subject, int width) {
    struct rows rows = {.rig = backend_rig_open(subject, width), .width = width};
    set_up(&rows);
    int32_t tokens[ROWS];
    for (int row = 0; row < ROWS; row++) {
        tokens[row] = backend_rig_random_below(&rows.rig, VOCABULARY);
    }
    const struct span spans[] = {{0, 1, 0}, {1, ROWS - 1, FIRST_POSITION}};
    backend_rig_run(&rows.rig, &(struct batch){tokens, ROWS, spans, 2, &(int32_t){0}, 1}, pass, &rows);

    float *embedded = backend_rig_read(&rows.rig, rows.embedded, ROWS, width);
    for (int row = 0; row < ROWS; row++) {
        const float *token = rows.token_values + tokens[row] * width;
        const float *position = rows.position_values + position_of(row) * width;
        for (int i = 0; i < width; i++) {
            assert_near(embedded[row * width + i], (double)token[i] * TOKEN_SCALE + position[i], 1e-6);
        }
    }
    compare_rope_table(&rows);
    compare_norm(&rows, rows.normed, embedded, true);
    compare_norm(&rows, rows.added[0], embedded, false);
    compare_norm(&rows, rows.added[1], embedded, true);
    free(embedded);
    free(rows.token_values);
    free(rows.position_values);
    free(rows.scale_values);
    free(rows.bias_values);
    return backend_rig_close(&rows.rig);
}

uint64_t check_row_variants(const struct subject *subject) {
    return check_width(subject, 8) + check_width(subject, 1096);
}
