#include <math.h>

#include "base/memory.h"
#include "tests/support/backend_rig.h"

enum {
    ROWS = 35,
    SIZE = 264,
    ITERATIONS = 5
};

static const float EPSILON = 0.01F;
static const float SCALES[] = {0.7F, 1.3F, 0.9F};

enum {
    STREAMS,
    KEYS,
    BRANCH,
    RAW,
    INPUTS,
    GAINS = INPUTS,
    BLEND,
    MATCHES,
    ACTIVATIONS
};

struct scene {
    struct backend_rig rig;
    int count;
    int widths[ACTIVATIONS];
    struct activation *activations[ACTIVATIONS];
    float *values[ACTIVATIONS];
    float *base;
    struct stream_weighing weighing;
};

static void pass(void *model, struct step *step) {
    const struct scene *scene = model;
    const struct backend_ops *ops = scene->rig.ops;
    struct activation *const *at = scene->activations;
    int count = scene->count;
    ops->weigh_streams(step, at[GAINS], &scene->weighing);
    ops->match_streams(step, at[MATCHES], &(struct stream_matching){at[STREAMS], at[KEYS]});
    ops->mix_streams(step, at[BLEND], &(struct stream_mixing){at[STREAMS], count});
    ops->mix_streams(step, at[STREAMS],
                     &(struct stream_mixing){at[STREAMS], count, at[GAINS], 2 * count, at[BRANCH], count});
}

static const float *row_of(const struct scene *scene, int which, int row) {
    return scene->values[which] + row * scene->widths[which];
}

static void divide_lines(double *matrix, int count, int line_step, int step, double epsilon) {
    for (double *line = matrix; line < matrix + count * line_step; line += line_step) {
        double sum = epsilon;
        for (int i = 0; i < count; i++) {
            sum += line[i * step];
        }
        for (int i = 0; i < count; i++) {
            line[i * step] /= sum;
        }
    }
}

static void compare_gains(const struct scene *scene, int row) {
    int count = scene->count;
    double exact[(2 + MAX_STREAMS) * MAX_STREAMS] = {0};
    for (int i = 0; i < scene->widths[GAINS]; i++) {
        double power = exp((double)row_of(scene, RAW, row)[i] * SCALES[MIN(i / count, 2)] + scene->base[i]);
        double sigmoid = power / (1 + power);
        exact[i] = i < count ? sigmoid + EPSILON : (i < 2 * count ? 2 * sigmoid : power);
    }
    double *matrix = exact + 2 * count;
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        divide_lines(matrix, count, count, 1, iteration == 0 ? 0 : EPSILON);
        for (int i = 0; iteration == 0 && i < count * count; i++) {
            matrix[i] += EPSILON;
        }
        divide_lines(matrix, count, 1, count, EPSILON);
    }
    for (int i = 0; i < scene->widths[GAINS]; i++) {
        assert_near(row_of(scene, GAINS, row)[i], exact[i], 2e-6);
    }
}

static void compare_streams(const struct scene *scene, int row, const float *mixed) {
    int count = scene->count;
    const float *streams = row_of(scene, STREAMS, row);
    const float *gains = row_of(scene, GAINS, row);
    for (int to = 0; to < count; to++) {
        double dot = 0;
        for (int i = 0; i < SIZE; i++) {
            double exact = (double)gains[count + to] * row_of(scene, BRANCH, row)[i];
            double sum = 0;
            for (int from = 0; from < count; from++) {
                exact += (double)gains[(2 + from) * count + to] * streams[from * SIZE + i];
                sum += streams[from * SIZE + i];
            }
            assert_near(mixed[to * SIZE + i], exact, 2e-6);
            assert_near(row_of(scene, BLEND, row)[i], sum,
                        fabs(sum) * backend_rig_operand_error(&scene->rig) + 1e-6);
            dot += (double)streams[to * SIZE + i] * row_of(scene, KEYS, row)[to * SIZE + i];
        }
        double match = row_of(scene, MATCHES, row)[to];
        assert_near(match * fabs(match), dot / sqrt(SIZE), 1e-5);
    }
}

static uint64_t check_count(const struct subject *subject, int count) {
    int gains = (2 + count) * count;
    struct scene scene = {backend_rig_open(subject, count),
                          count,
                          {count * SIZE, (count + 1) * SIZE, SIZE, gains, gains, SIZE, count}};
    struct backend_rig *rig = &scene.rig;
    scene.base = backend_rig_random_values(rig, gains, 1);
    scene.weighing = (struct stream_weighing){NULL,
                                              backend_rig_vector(rig, SCALES, COUNT_OF(SCALES)),
                                              backend_rig_vector(rig, scene.base, gains),
                                              count,
                                              ITERATIONS,
                                              EPSILON};
    backend_rig_reserve(rig, ROWS, 1, ROWS);
    for (int i = 0; i < ACTIVATIONS; i++) {
        scene.activations[i] = backend_rig_activation(rig, EXTENT_ROWS, scene.widths[i],
                                                      i == BLEND ? PRECISION_OPERAND : PRECISION_F32);
    }
    for (int i = 0; i < INPUTS; i++) {
        scene.values[i] = backend_rig_random_values(rig, (size_t)ROWS * scene.widths[i], 2);
        rig->ops->write(rig->backend, scene.activations[i], scene.values[i], ROWS);
    }
    scene.weighing.in = scene.activations[RAW];
    backend_rig_run_rows(rig, ROWS, pass, &scene);
    for (int i = INPUTS; i < ACTIVATIONS; i++) {
        scene.values[i] = backend_rig_read(rig, scene.activations[i], ROWS, scene.widths[i]);
    }
    float *mixed = backend_rig_read(rig, scene.activations[STREAMS], ROWS, count * SIZE);
    for (int row = 0; row < ROWS; row++) {
        compare_gains(&scene, row);
        compare_streams(&scene, row, mixed + row * count * SIZE);
    }
    for (int i = 0; i < ACTIVATIONS; i++) {
        free(scene.values[i]);
    }
    free(mixed);
    free(scene.base);
    return backend_rig_close(rig);
}

uint64_t check_streams(const struct subject *subject) {
    return check_count(subject, 3) + check_count(subject, MAX_STREAMS);
}
