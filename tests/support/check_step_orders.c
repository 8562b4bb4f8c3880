#include <math.h>

#include "tests/support/backend_rig.h"

enum {
    TOKENS = 8,
    BROKEN_TOKEN = 7, /* its logits are NaN */
    STEPS = 5,
    ROWS = 3
};

/* A model whose logits are a row of its table: after token t, it samples t + 1. */
struct counter {
    struct backend_rig rig;
    struct weight *table;
    struct activation *embedded;
    struct activation *logits;
};

static void count(void *model, struct step *step) {
    const struct counter *counter = model;
    counter->rig.ops->embed(step, counter->embedded, &(struct embedding){counter->table, 1});
    counter->rig.ops->gather(step, counter->logits, counter->embedded);
}

static void set_up(struct counter *counter) {
    float table[TOKENS][TOKENS] = {[BROKEN_TOKEN] = {NAN}};
    for (int token = 0; token < BROKEN_TOKEN; token++) {
        table[token][token + 1] = 1;
    }
    struct backend_rig *rig = &counter->rig;
    counter->table =
        backend_rig_weight(rig, WEIGHT_MATRIX, &(struct tensor){table, DTYPE_F32, TOKENS, TOKENS, TOKENS}, 1);
    backend_rig_reserve(rig, ROWS, ROWS, STEPS);
    counter->embedded = backend_rig_activation(rig, EXTENT_ROWS, TOKENS, PRECISION_F32);
    counter->logits = backend_rig_activation(rig, EXTENT_OUTPUTS, TOKENS, PRECISION_F32);
}

/* After the first step, each row takes the sample of the row that follows it. */
static void submit_forward(struct counter *counter, int step, int output_count) {
    const int32_t first_tokens[ROWS] = {0, 2, 5};
    const int32_t in_order[ROWS] = {0, 1, 2};
    int32_t tokens[ROWS];
    struct span spans[ROWS];
    for (int row = 0; row < ROWS; row++) {
        tokens[row] = step == 0 ? first_tokens[row] : batch_sampled_token((row + 1) % ROWS);
        spans[row] = (struct span){row, 1, step, row};
    }
    struct batch batch = {tokens, ROWS, spans, ROWS, in_order, ROWS, in_order, output_count};
    backend_rig_run(&counter->rig, &batch, count, counter);
}

static uint64_t check_order(const struct subject *subject, bool overlapped) {
    /* A failed sample that the next step names is read as token 0. */
    static const int32_t EXPECTED[STEPS][ROWS] = {{1, 3, 6}, {4, 7, 2}, {-1, 3, 5}, {4, 6, 1}, {7, 2, 5}};
    struct counter counter = {backend_rig_open(subject, 0)};
    set_up(&counter);
    struct backend_rig *rig = &counter.rig;
    const struct sample_row greedy[ROWS] = {0};
    struct sample_result results[ROWS];
    struct error error;
    submit_forward(&counter, 0, 0);
    rig->ops->submit_sample(rig->backend, counter.logits, greedy, 0);
    assert_true(rig->ops->wait(rig->backend, results, &error));
    for (int step = 0; step < STEPS; step++) {
        if (step == 0 || !overlapped) {
            submit_forward(&counter, step, ROWS);
        }
        rig->ops->submit_sample(rig->backend, counter.logits, greedy, ROWS);
        if (overlapped && step + 1 < STEPS) {
            submit_forward(&counter, step + 1, ROWS);
        }
        assert_true(rig->ops->wait(rig->backend, results, &error));
        for (int row = 0; row < ROWS; row++) {
            assert_int_equal(results[row].sampled.token, EXPECTED[step][row]);
            rig->hash = backend_rig_mix(rig->hash, &results[row].sampled.token, sizeof(int32_t));
        }
    }
    return backend_rig_close(rig);
}

uint64_t check_step_orders(const struct subject *subject) {
    return check_order(subject, false) + check_order(subject, true);
}
