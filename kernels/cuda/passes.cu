#include "kernels/cuda/passes.cuh"

#include <algorithm>

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/gemm.cuh"

constexpr int SMALLEST_BLOCK_SIZE = 16;

/* Besides the buckets, what the kernels of a pass depend on. */
struct variant {
    bool adapted;
    bool merges;
    bool wide;
};

static int largest_decode_batch(const passes *passes) {
    return MIN(passes->limits.spans, passes->limits.rows);
}

static void drop_graphs(passes *passes) {
    for (int i = 0; passes->graphs && i <= bucket_for(largest_decode_batch(passes)).index; i++) {
        for (auto &by_merges : passes->graphs[i]) {
            for (cudaGraphExec_t graph : by_merges) {
                if (graph) {
                    cudaGraphExecDestroy(graph);
                }
            }
        }
    }
    free(passes->graphs);
    passes->graphs = NULL;
    passes->recorded_pass = NULL;
}

void passes_close(passes *passes) {
    staging_close(passes->common.gpu, &passes->batches);
    drop_graphs(passes);
}

static int group_count(const passes *passes) {
    return passes->pool ? passes->pool->layout.group_count : 1;
}

static int plan_count(const passes *passes) {
    return passes->pool ? passes->pool->plan_count : 0;
}

size_t passes_table_bytes(const passes *passes) {
    const step_limits *limits = &passes->limits;
    return staging_bytes<int32_t>((size_t)limits->spans * howmany(limits->positions, SMALLEST_BLOCK_SIZE));
}

void passes_reserve(passes *passes) {
    passes_close(passes);
    const step_limits *limits = &passes->limits;
    size_t groups = group_count(passes);
    size_t bytes = staging_bytes<device_batch>(groups) + groups * staging_bytes<device_row>(limits->rows) +
                   staging_bytes<int32_t>(limits->spans) + staging_bytes<span>(limits->spans);
    if (passes->pool) {
        bytes += groups * passes_table_bytes(passes) +
                 staging_bytes<int32_t>((size_t)2 * limits->spans * passes->pool->layout.state_blocks);
    }
    for (int i = 0; i < plan_count(passes); i++) {
        const attention_plan *plan = passes->pool->plans[i];
        bytes += staging_bytes<attention_member>(bucket_for(limits->rows).rows) +
                 staging_bytes<attention_task>(plan->task_capacity) +
                 staging_bytes<int32_t>(plan->partial_capacity);
    }
    staging_open(passes->common.gpu, &passes->batches, bytes);
    passes->common.most_spans = limits->spans;
    passes->common.batch = (const device_batch *)passes->batches.on_device;
}

static void issue(const passes *passes, bucket rows, bucket outputs, variant variant, forward_pass *pass,
                  void *model) {
    deferred deferred = {};
    step step = passes->common;
    step.deferred = &deferred;
    step.buckets[EXTENT_ROWS] = rows;
    step.buckets[EXTENT_OUTPUTS] = outputs;
    /* Where send_plans puts them. A kernel that knows this starts with one load less. */
    const char *next = passes->batches.on_device + staging_bytes<device_batch>(group_count(passes));
    for (int i = 0; i < plan_count(passes); i++) {
        step.attention_members[i] = (const attention_member *)next;
        next += staging_bytes<attention_member>(rows.rows);
        step.attention_tasks[i] = (const attention_task *)next;
        next += staging_bytes<attention_task>(passes->pool->plans[i]->task_capacity);
    }
    step.attention_merges = variant.merges;
    step.attention_is_wide = variant.wide;
    step.gpu->in_pass = true;
    lora_begin_pass(&step.gemm_state->lora, variant.adapted);
    pass(model, &step);
    deferred_flush(&step);
    step.gpu->in_pass = false;
}

/* A recording may not allocate, and only the pass knows whether it calls the host. */
static void dry_run(passes *passes, forward_pass *pass, void *model) {
    passes->common.gpu->dry_run = true;
    issue(passes, bucket_for(1), bucket_for(1), {.adapted = true}, pass, model);
    passes->common.gpu->dry_run = false;
}

static void record_graph(passes *passes, bucket bucket, variant variant, forward_pass *pass, void *model) {
    gpu *gpu = passes->common.gpu;
    /* After a failure a capture would begin, and nothing would end it. */
    if (gpu->failure.code != ERROR_NONE ||
        !gpu_check(gpu, cudaStreamBeginCapture(gpu->stream, cudaStreamCaptureModeThreadLocal),
                   "recording a graph")) {
        return;
    }
    issue(passes, bucket, bucket, variant, pass, model);
    cudaGraphExec_t *recorded = &passes->graphs[bucket.index][variant.adapted][variant.merges];
    cudaGraph_t graph = NULL;
    if (gpu_check(gpu, cudaStreamEndCapture(gpu->stream, &graph), "recording a graph") &&
        gpu_check(gpu, cudaGraphInstantiate(recorded, graph, 0),
                  "preparing a graph (--enforce-eager uses none)")) {
        gpu_check(gpu, cudaGraphUpload(*recorded, gpu->stream), "uploading a graph");
    }
    if (graph) {
        cudaGraphDestroy(graph);
    }
}

/* Decode rows have wide tasks only on a shared prefix, which is merged. So one graph serves both. */
static void record_graphs(passes *passes, forward_pass *pass, void *model) {
    drop_graphs(passes);
    int most_rows = largest_decode_batch(passes);
    passes->graphs =
        (decltype(passes->graphs))memory_new(bucket_for(most_rows).index + 1, sizeof *passes->graphs);
    passes->recorded_pass = pass;
    passes->recorded_model = model;
    dry_run(passes, pass, model);
    bool may_adapt = passes->common.gemm_state->lora.count > 0;
    bool may_merge = plan_count(passes) > 0 && passes->limits.positions > SPLIT_POSITIONS;
    for (bucket bucket = {}; bucket.rows < most_rows;) {
        bucket = bucket_after(bucket);
        for (int adapted = 0; adapted <= may_adapt; adapted++) {
            for (int merges = 0; merges <= may_merge; merges++) {
                record_graph(passes, bucket, {adapted == 1, merges == 1, merges == 1}, pass, model);
            }
        }
    }
}

static void describe_rows(device_row *rows, const batch *batch, const kv_pool *pool, int group) {
    for (const span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        for (int i = 0; i < span->row_count; i++) {
            int token = batch->tokens[span->first_row + i];
            device_row row = {token, token < 0 ? batch_sampled_token(token) : -1, span->first_position + i};
            row.adapter = span->adapter;
            row.span = (int32_t)(span - batch->spans);
            if (pool) {
                int size = pool->layout.block_size;
                const int32_t *blocks =
                    batch->blocks + (size_t)group * batch->block_count + span->first_block;
                row.slot = blocks[row.position / size] * size + row.position % size;
            }
            rows[span->first_row + i] = row;
        }
    }
}

/* Right after the headers. The members that pad the bucket have nothing to merge. */
static void send_plans(staging *staging, device_batch *header, const kv_pool *pool, const batch *batch) {
    int padded = bucket_for(batch->row_count).rows;
    for (int i = 0; i < pool->plan_count; i++) {
        attention_plan *plan = pool->plans[i];
        attention_plan_batch(plan, batch);
        attention_member *members = staging_take<attention_member>(staging, padded);
        memcpy(members, plan->members, batch->row_count * sizeof *members);
        memset(members + batch->row_count, 0, (padded - batch->row_count) * sizeof *members);
        int room = i + 1 < pool->plan_count ? plan->task_capacity : plan->task_count;
        std::copy_n(plan->tasks, plan->task_count, staging_take<attention_task>(staging, room));
    }
    for (int i = 0; i < pool->plan_count; i++) {
        header->piece_starts[i] =
            staging_add(staging, pool->plans[i]->piece_starts, pool->plans[i]->piece_count);
    }
}

static const int32_t *send_blocks(staging *staging, const kv_pool *pool, const batch *batch, int group) {
    int32_t *blocks = staging_take<int32_t>(staging, batch->block_count);
    std::copy_n(batch->blocks + (size_t)group * batch->block_count, batch->block_count, blocks);
    for (int i = 0; group > 0 && i < pool->plan_count; i++) {
        attention_plan_fill_windows(pool->plans[i], blocks);
    }
    return staging_destination(staging, blocks);
}

static void send_batch(passes *passes, const batch *batch) {
    staging *staging = &passes->batches;
    staging_begin(passes->common.gpu, staging);
    device_batch *headers = staging_take<device_batch>(staging, group_count(passes));
    device_batch header = {.row_count = batch->row_count, .output_count = batch->output_count};
    if (passes->pool) {
        send_plans(staging, &header, passes->pool, batch);
        header.state_blocks = staging_add(staging, batch->state_blocks, batch->state_block_count);
    }
    header.span_count = batch->span_count;
    header.spans = staging_add(staging, batch->spans, batch->span_count);
    header.output_rows = staging_add(staging, batch->output_rows, batch->output_count);
    for (int group = 0; group < group_count(passes); group++) {
        device_row *rows = staging_take<device_row>(staging, batch->row_count);
        describe_rows(rows, batch, passes->pool, group);
        header.rows = staging_destination(staging, rows);
        header.blocks = passes->pool ? send_blocks(staging, passes->pool, batch, group) : NULL;
        headers[group] = header;
    }
    staging_send(passes->common.gpu, staging);
}

void passes_submit(passes *passes, const batch *batch, forward_pass *pass, void *model) {
    gpu *gpu = passes->common.gpu;
    if (!passes->eager && (pass != passes->recorded_pass || model != passes->recorded_model)) {
        record_graphs(passes, pass, model);
    }
    send_batch(passes, batch);
    if (gpu->failure.code != ERROR_NONE) {
        return;
    }
    bucket rows = bucket_for(batch->row_count);
    bucket outputs = bucket_for(batch->output_count);
    variant variant = {.adapted = lora_are_used(&passes->common.gemm_state->lora, batch)};
    for (int i = 0; i < plan_count(passes); i++) {
        variant.merges |= passes->pool->plans[i]->partial_count > 0;
        variant.wide |= passes->pool->plans[i]->has_wide_tasks;
    }
    bool is_decode = batch->row_count == batch->span_count || rows.index == outputs.index;
    if (!passes->eager && is_decode && (variant.merges || !variant.wide)) {
        gpu_check(gpu,
                  cudaGraphLaunch(passes->graphs[rows.index][variant.adapted][variant.merges], gpu->stream),
                  "launching a graph");
    } else {
        issue(passes, rows, outputs, variant, pass, model);
    }
}
