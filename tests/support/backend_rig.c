#include "tests/support/backend_rig.h"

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

struct backend_rig backend_rig_open(const struct subject *subject, uint64_t seed) {
    struct error error;
    struct backend *backend = required(subject->make(subject->settings, &error), &error);
    return (struct backend_rig){.backend = backend, .ops = backend->ops, .random = sampling_mix_64(seed)};
}

void backend_rig_reserve(struct backend_rig *rig, int rows, int spans, int positions) {
    struct error error;
    assert_true(rig->ops->reserve(rig->backend, &(struct step_limits){rows, spans, positions}, &error));
}

struct kv_pool *backend_rig_pool(struct backend_rig *rig, const struct kv_shape *shape, int layers,
                                 int block_count) {
    struct kv_layout layout = {0};
    for (int i = 0; i < layers; i++) {
        kv_layout_add_layer(&layout, shape, 0);
    }
    struct error error;
    struct kv_pool *pool = rig->ops->new_kv_pool(rig->backend, &layout, block_count, &error);
    if (!pool) {
        fail_msg("%s", error.message);
    }
    return pool;
}

uint64_t backend_rig_close(struct backend_rig *rig) {
    rig->ops->destroy(rig->backend);
    return rig->hash;
}

uint64_t backend_rig_mix(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, (const char *)data + i, sizeof word);
        hash = sampling_mix_64(hash ^ word);
    }
    return hash;
}

int backend_rig_random_below(struct backend_rig *rig, int limit) {
    return (int)(sampling_mix_64(rig->random++) % (uint64_t)limit);
}

float *backend_rig_random_values(struct backend_rig *rig, size_t count, float limit) {
    float *values = memory_new(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)(backend_rig_random_below(rig, 1 << 24) - (1 << 23)) * 0x1p-23F * limit;
    }
    return values;
}

double backend_rig_operand_error(const struct backend_rig *rig) {
    return rig->backend->operand == DTYPE_BF16 ? 0x1p-8 : 0x1p-11;
}

float backend_rig_round(const struct backend_rig *rig, double value) {
    int exponent;
    frexp(value, &exponent);
    int lowest_exponent = rig->backend->operand == DTYPE_BF16 ? -125 : -13;
    double spacing = ldexp(backend_rig_operand_error(rig), MAX(exponent, lowest_exponent));
    return (float)(rint(value / spacing) * spacing);
}

struct weight *backend_rig_weight(struct backend_rig *rig, enum weight_kind kind, const struct tensor *parts,
                                  int part_count) {
    struct error error;
    return required(rig->ops->load_weight(rig->backend, kind, parts, part_count, &error), &error);
}

struct weight *backend_rig_vector(struct backend_rig *rig, const float *values, int count) {
    int half = count / 2;
    struct tensor parts[] = {{values, DTYPE_F32, 1, count - half, count - half},
                             {values + count - half, DTYPE_F32, 1, half, half}};
    return backend_rig_weight(rig, WEIGHT_VECTOR, parts, half > 0 ? 2 : 1);
}

struct activation *backend_rig_activation(struct backend_rig *rig, enum extent extent, int width,
                                          enum precision precision) {
    struct error error;
    return required(rig->ops->new_activation(rig->backend, extent, width, precision, &error), &error);
}

void backend_rig_run(struct backend_rig *rig, const struct batch *batch, forward_pass *pass, void *model) {
    rig->ops->submit_forward(rig->backend, batch, pass, model);
}

void backend_rig_run_rows(struct backend_rig *rig, int rows, forward_pass *pass, void *model) {
    int32_t *zeros = memory_new(rows, sizeof *zeros);
    struct span span = {.row_count = rows};
    backend_rig_run(rig, &(struct batch){zeros, rows, &span, 1, zeros, 1}, pass, model);
    free(zeros);
}

float *backend_rig_read(struct backend_rig *rig, const struct activation *activation, int rows, int width) {
    size_t count = (size_t)rows * width;
    float *values = memory_new(count, sizeof *values);
    rig->ops->read(rig->backend, values, activation, rows);
    rig->hash = backend_rig_mix(rig->hash, values, count * sizeof *values);
    return values;
}

void backend_rig_assert_near(double actual, double expected, double tolerance, const char *file, int line) {
    if (!(fabs(actual - expected) <= tolerance)) {
        print_error("%.9g is not within %.3g of %.9g\n", actual, tolerance, expected);
        _fail(file, line);
    }
}
