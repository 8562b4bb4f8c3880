#include "runner/runner.h"

#include <poll.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "model/self_test.h"
#include "runner/packing.h"

enum {
    PIECE_BYTES = 16 << 20,
    /* Time for a job that waited for the start to come in, or for its answer to go out. */
    IDLE_BEFORE_PACKING_MS = 50,
};

struct runner {
    struct backend *backend;
    struct backend *experts_backend; /* or NULL */
    struct model *model;
    struct packing packing;
    _Atomic int64_t busy_since_ms; /* monotonic; 0 when idle */

    struct sample_result *results; /* [spans] */
    float *outputs;                /* [spans][pooled_size] */
    int64_t forward_submitted_us;  /* of the latest pass */
    int64_t step_submitted_us;     /* of the pass that was last sampled */
    struct step_costs costs;

    char *swap_space;
    char *piece; /* [runner_piece_blocks] on their way to or from another worker */
};

struct runner *runner_load(struct backend *backend, const struct checkpoint_source *source,
                           const struct model_config *config, const struct model_settings *settings,
                           struct error *error) {
    struct runner *runner = memory_new(1, sizeof *runner);
    struct model_settings lazy = *settings;
    lazy.mapped = &runner->packing.plan;
    runner->backend = backend;
    runner->experts_backend = settings->experts_on_cpu;
    runner->model = model_load(backend, source, config, &lazy, error);
    if (runner->model) {
        size_t bytes = runner_piece_blocks(runner) * runner_block_bytes(runner);
        runner->piece = backend->ops->new_host_memory(backend, bytes, error);
    }
    if (!runner->piece) {
        runner_free(runner);
        return NULL;
    }
    const struct model_info *info = model_info(runner->model);
    packing_begin(&runner->packing, backend);
    runner->results = memory_new(info->limits.spans, sizeof *runner->results);
    runner->outputs = memory_new((size_t)info->limits.spans * info->pooled_size, sizeof *runner->outputs);
    runner->costs.large_rows = MIN(info->limits.rows, backend->suggested.rows) / 4;
    return runner;
}

void runner_free(struct runner *runner) {
    if (runner) {
        model_free(runner->model);
        packing_close(&runner->packing);
        backend_free(runner->backend);
        backend_free(runner->experts_backend);
        free(runner->results);
        free(runner->outputs);
        free(runner);
    }
}

bool runner_warm_up(struct runner *runner, struct error *error) {
    return strcmp(runner->backend->medium, "GPU") != 0 || self_test_first_step(runner->model, error);
}

const struct model_info *runner_model_info(const struct runner *runner) {
    return model_info(runner->model);
}

bool runner_overlaps_steps(const struct runner *runner) {
    return runner->backend->overlaps_steps;
}

bool runner_submit_forward(struct runner *runner, const struct batch *batch, struct error *error) {
    if (!packing_catch_up(&runner->packing, error)) {
        return false;
    }
    runner_set_busy(runner, true);
    runner->forward_submitted_us = clock_monotonic_us();
    model_submit_forward(runner->model, batch);
    if (batch->output_count > 0) { /* so the first token never waits for packing */
        runner->packing.earned_us += clock_monotonic_us() - runner->forward_submitted_us;
    }
    return true;
}

void runner_submit_sample(struct runner *runner, const struct sample_row *rows, int row_count) {
    runner->step_submitted_us = runner->forward_submitted_us;
    runner->backend->ops->submit_sample(runner->backend, model_logits(runner->model), rows, row_count);
}

/* The results of a step that may have read a changed file are void. */
const struct sample_result *runner_wait(struct runner *runner, struct error *error) {
    bool is_valid = runner->backend->ops->wait(runner->backend, runner->results, error) &&
                    packing_check_files(&runner->packing, error);
    return is_valid ? runner->results : NULL;
}

/* Sampling nothing ends the step, and tells whether the device has failed. */
const float *runner_read_outputs(struct runner *runner, int row_count, struct error *error) {
    runner_submit_sample(runner, NULL, 0);
    if (!runner_wait(runner, error)) {
        return NULL;
    }
    if (row_count > 0) {
        runner->backend->ops->read(runner->backend, runner->outputs, model_logits(runner->model), row_count);
    }
    return runner->outputs;
}

/* Steps on weights that are not packed yet say nothing of later ones. */
void runner_end_step(struct runner *runner, int row_count, int drafted_rows) {
    double step_s = step_costs_time(&runner->costs, runner->step_submitted_us, clock_monotonic_us());
    if (step_s > 0 && packing_is_done(&runner->packing)) {
        step_costs_add(&runner->costs, row_count, drafted_rows, step_s);
    }
}

const struct step_costs *runner_step_costs(const struct runner *runner) {
    return &runner->costs;
}

bool runner_use_idle_time(struct runner *runner, int descriptor, struct error *error) {
    struct pollfd interruption = {descriptor, POLLIN};
    int wait_ms = descriptor < 0 ? 0 : IDLE_BEFORE_PACKING_MS;
    bool is_sound = true;
    while (is_sound && !packing_is_done(&runner->packing) && poll(&interruption, 1, wait_ms) <= 0) {
        wait_ms = 0;
        runner_set_busy(runner, true);
        is_sound = packing_do_piece(&runner->packing, error);
        runner_set_busy(runner, false);
    }
    return is_sound;
}

void runner_set_busy(struct runner *runner, bool is_busy) {
    runner->busy_since_ms = is_busy ? clock_monotonic_ms() : 0;
}

int64_t runner_busy_ms(const struct runner *runner) {
    int64_t since_ms = runner->busy_since_ms;
    return since_ms == 0 ? 0 : clock_monotonic_ms() - since_ms;
}

size_t runner_block_bytes(const struct runner *runner) {
    return model_info(runner->model)->block_bytes;
}

int runner_piece_blocks(const struct runner *runner) {
    return (int)MAX(1,
                    PIECE_BYTES / runner_block_bytes(runner) / runner_model_info(runner)->cache_groups.count);
}

static void export_block(struct runner *runner, char *host, int host_block, int32_t block) {
    runner->backend->ops->export_block(runner->backend, host + host_block * runner_block_bytes(runner),
                                       model_kv_pool(runner->model), block);
}

static void import_block(struct runner *runner, const char *host, int host_block, int32_t block) {
    runner->backend->ops->import_block(runner->backend, model_kv_pool(runner->model), block,
                                       host + host_block * runner_block_bytes(runner));
}

bool runner_reserve_swap(struct runner *runner, int host_block_count, struct error *error) {
    runner->swap_space = runner->backend->ops->new_host_memory(
        runner->backend, host_block_count * runner_block_bytes(runner), error);
    return runner->swap_space != NULL;
}

void runner_swap_out(void *context, int host_block, int32_t block) {
    struct runner *runner = context;
    export_block(runner, runner->swap_space, host_block, block);
}

void runner_swap_in(void *context, int host_block, int32_t block) {
    struct runner *runner = context;
    import_block(runner, runner->swap_space, host_block, block);
}

bool runner_read_blocks(struct runner *runner, struct buffer *out, const int32_t *blocks, int count,
                        struct error *error) {
    for (int i = 0; i < count; i++) {
        export_block(runner, runner->piece, i, blocks[i]);
    }
    if (!runner->backend->ops->finish_copies(runner->backend, error)) {
        return false;
    }
    buffer_append(out, runner->piece, count * runner_block_bytes(runner));
    return true;
}

bool runner_write_blocks(struct runner *runner, const int32_t *blocks, int count, const char *bytes,
                         struct error *error) {
    memcpy(runner->piece, bytes, count * runner_block_bytes(runner));
    for (int i = 0; i < count; i++) {
        import_block(runner, runner->piece, i, blocks[i]);
    }
    return runner->backend->ops->finish_copies(runner->backend, error);
}
