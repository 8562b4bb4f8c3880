#include "tests/support/trial.h"

#include <math.h>

#include "base/memory.h"
#include "kernels/sampling.h"

static void *required(void *made, const struct error *error) {
    if (!made) {
        fail_msg("%s", error->message);
        abort();
    }
    return made;
}

struct trial trial_open(const struct subject *subject, uint64_t seed) {
    struct error error;
    struct backend *backend = required(subject->make(subject->settings, &error), &error);
    return (struct trial){.backend = backend, .ops = backend->ops, .random = sampling_mix_64(seed)};
}

void trial_reserve(struct trial *trial, int rows, int spans, int positions) {
    struct error error;
    assert_true(trial->ops->reserve(trial->backend, &(struct step_limits){rows, spans, positions}, &error));
}

uint64_t trial_close(struct trial *trial) {
    trial->ops->destroy(trial->backend);
    return trial->hash;
}

uint64_t trial_mix(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, (const char *)data + i, sizeof word);
        hash = sampling_mix_64(hash ^ word);
    }
    return hash;
}

int trial_random_below(struct trial *trial, int limit) {
    return (int)(sampling_mix_64(trial->random++) % (uint64_t)limit);
}

float *trial_random_values(struct trial *trial, size_t count, float limit) {
    float *values = memory_new(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(trial_random_below(trial, 1 << 24) - (1 << 23)) * 0x1p-23F * limit;
    }
    return values;
}

double trial_operand_error(const struct trial *trial) {
    return trial->backend->operand == DTYPE_BF16 ? 0x1p-8 : 0x1p-11;
}

float trial_round(const struct trial *trial, double value) {
    int exponent;
    frexp(value, &exponent);
    int lowest_exponent = trial->backend->operand == DTYPE_BF16 ? -125 : -13;
    double spacing = ldexp(trial_operand_error(trial), MAX(exponent, lowest_exponent));
    return (float)(rint(value / spacing) * spacing);
}

struct weight *trial_weight(struct trial *trial, enum weight_kind kind, const struct tensor *parts,
                            int part_count) {
    struct error error;
    return required(trial->ops->load_weight(trial->backend, kind, parts, part_count, &error), &error);
}

struct weight *trial_vector(struct trial *trial, const float *values, int count) {
    int half = count / 2;
    struct tensor parts[] = {{values, DTYPE_F32, 1, count - half, count - half},
                             {values + count - half, DTYPE_F32, 1, half, half}};
    return trial_weight(trial, WEIGHT_VECTOR, parts, half > 0 ? 2 : 1);
}

struct activation *trial_activation(struct trial *trial, enum extent extent, int width,
                                    enum precision precision) {
    struct error error;
    return required(trial->ops->new_activation(trial->backend, extent, width, precision, &error), &error);
}

void trial_run(struct trial *trial, const struct batch *batch, forward_pass *pass, void *model) {
    trial->ops->submit_forward(trial->backend, batch, pass, model);
}

void trial_run_rows(struct trial *trial, int rows, forward_pass *pass, void *model) {
    int32_t *zeros = memory_new(rows, sizeof *zeros);
    struct span span = {.row_count = rows};
    trial_run(trial, &(struct batch){zeros, rows, &span, 1, zeros, 1}, pass, model);
    free(zeros);
}

float *trial_read(struct trial *trial, const struct activation *activation, int rows, int width) {
    size_t count = (size_t)rows * width;
    float *values = memory_new(count, sizeof *values);
    trial->ops->read(trial->backend, values, activation, rows);
    trial->hash = trial_mix(trial->hash, values, count * sizeof *values);
    return values;
}

void trial_assert_near(double actual, double expected, double tolerance, const char *file, int line) {
    if (!(fabs(actual - expected) <= tolerance)) {
        print_error("%.9g is not within %.3g of %.9g\n", actual, tolerance, expected);
        _fail(file, line);
    }
}
