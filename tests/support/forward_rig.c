#include "tests/support/forward_rig.h"

#include <assert.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/cache_plan.h"

struct model *forward_rig_open(const char *directory, const struct cpu_settings *cpu,
                               const struct model_settings *settings, struct error *error) {
    struct model_config config;
    struct backend *backend =
        model_config_read(&config, DIRECTORY_SOURCE(directory), error) ? cpu_backend_new(cpu, error) : NULL;
    struct model *model =
        backend ? model_load(backend, DIRECTORY_SOURCE(directory), &config, settings, error) : NULL;
    if (backend && !model) {
        backend->ops->destroy(backend);
    }
    return model;
}

void forward_rig_close(struct model *model) {
    struct backend *backend = model_backend(model);
    model_free(model);
    backend->ops->destroy(backend);
}

size_t forward_rig_kv_bytes(const struct model_config *config, const struct model_settings *settings,
                            int count, int length) {
    const struct kv_layout layout = cache_plan_make(config, settings).layout;
    int blocks = layout.group_count * howmany(length, layout.block_size) + 2 * layout.state_blocks;
    return layout.block_bytes * count * blocks;
}

int forward_rig_width(const struct model *model) {
    const struct model_info *info = model_info(model);
    return info->pooled_size > 0 ? info->pooled_size : info->config.vocabulary_size;
}

struct runner {
    struct model *model;
    const struct model_info *info;
    int blocks_each;
    struct batch batch;
    int32_t *tokens;
    int32_t *blocks;
    struct span *spans;
    int32_t *output_rows;
    float **destinations; /* of the output rows */
    float *logits;
};

static void add_span(struct runner *runner, const struct scripted_sequence *sequence, int index, int start,
                     int rows) {
    struct batch *batch = &runner->batch;
    assert(batch->row_count + rows <= runner->info->limits.rows);
    const struct cache_groups *groups = &runner->info->cache_groups;
    /* A sequence has two states. Every other step writes in place, and the rest move to the other one. */
    int step = start / sequence->chunk;
    int state_in = step == 0 ? NO_STATE : (2 * index + step / 2 % 2) * groups->state_blocks;
    int state_out = (2 * index + (step + 1) / 2 % 2) * groups->state_blocks;
    runner->spans[batch->span_count++] =
        (struct span){batch->row_count,  rows,     start,     index * runner->blocks_each,
                      sequence->adapter, state_in, state_out, rows};
    for (int group = 1; group < groups->count; group++) {
        for (int i = 0; i < cache_groups_first_read(groups, group, start / runner->info->block_size); i++) {
            runner->blocks[group * batch->block_count + index * runner->blocks_each + i] = NO_BLOCK;
        }
    }
    for (int position = start; position < start + rows; position++) {
        if (position % sequence->stride == 0) {
            assert(batch->output_count < runner->info->limits.spans);
            size_t slot = position / sequence->stride;
            runner->destinations[batch->output_count] =
                sequence->logits + slot * forward_rig_width(runner->model);
            runner->output_rows[batch->output_count++] = batch->row_count;
        }
        runner->tokens[batch->row_count++] = sequence->tokens[position];
    }
}

/* Returns false when every sequence has finished. */
static bool fill_batch(struct runner *runner, const struct scripted_sequence *sequences, int count,
                       int step) {
    runner->batch.row_count = 0;
    runner->batch.span_count = 0;
    runner->batch.output_count = 0;
    for (int pass = 0; pass < 2; pass++) {
        bool decode_pass = pass == 0;
        for (int i = 0; i < count; i++) {
            int start = step * sequences[i].chunk;
            int rows = MIN(sequences[i].chunk, sequences[i].length - start);
            if (rows > 0 && (rows == 1) == decode_pass) {
                add_span(runner, &sequences[i], i, start, rows);
            }
        }
    }
    return runner->batch.row_count > 0;
}

static void run_batch(struct runner *runner) {
    struct backend *backend = model_backend(runner->model);
    size_t width = forward_rig_width(runner->model);
    model_submit_forward(runner->model, &runner->batch);
    backend->ops->submit_sample(backend, model_logits(runner->model), NULL, 0);
    struct error error;
    if (!backend->ops->wait(backend, NULL, &error)) {
        log_error("%s", error.message);
        abort();
    }
    backend->ops->read(backend, runner->logits, model_logits(runner->model), runner->batch.output_count);
    for (int i = 0; i < runner->batch.output_count; i++) {
        memcpy(runner->destinations[i], runner->logits + i * width, width * sizeof(float));
    }
}

void forward_rig_run(struct model *model, const struct scripted_sequence *sequences, int count) {
    const struct model_info *info = model_info(model);
    int longest = 0;
    for (int i = 0; i < count; i++) {
        longest = MAX(longest, sequences[i].length);
    }
    struct runner runner = {
        .model = model,
        .info = info,
        .blocks_each = howmany(longest, info->block_size),
        .tokens = memory_new(info->limits.rows, sizeof *runner.tokens),
        .spans = memory_new(count, sizeof *runner.spans),
        .output_rows = memory_new(info->limits.spans, sizeof *runner.output_rows),
        .destinations = memory_new(info->limits.spans, sizeof *runner.destinations),
        .logits = memory_new(info->limits.spans, forward_rig_width(model) * sizeof(float)),
    };
    int block_count = count * runner.blocks_each;
    int groups = info->cache_groups.count;
    int state_block_count = 2 * count * info->cache_groups.state_blocks;
    int total = groups * block_count + state_block_count;
    assert(total <= info->block_count);
    int32_t *blocks = runner.blocks = memory_new(total, sizeof *blocks);
    for (int i = 0; i < state_block_count; i++) {
        blocks[groups * block_count + i] = total - 1 - i;
    }
    for (int i = 0; i < groups * block_count; i++) {
        blocks[i] = i % runner.blocks_each * groups * count + i / runner.blocks_each;
    }
    runner.batch = (struct batch){
        .tokens = runner.tokens,
        .spans = runner.spans,
        .blocks = blocks,
        .block_count = block_count,
        .output_rows = runner.output_rows,
        .state_blocks = blocks + groups * block_count,
        .state_block_count = state_block_count,
    };
    for (int step = 0; fill_batch(&runner, sequences, count, step); step++) {
        run_batch(&runner);
    }
    free(blocks);
    free(runner.tokens);
    free(runner.spans);
    free(runner.output_rows);
    free(runner.destinations);
    free(runner.logits);
}
