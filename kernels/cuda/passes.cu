#include "kernels/cuda/passes.cuh"

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/products.cuh"

constexpr int SMALLEST_BLOCK_SIZE = 16;
constexpr int TASKS_PER_DECODE_ROW = 2;

static int largest_decode_batch(const passes *passes) {
    return MIN(passes->limits.spans, passes->limits.rows);
}

static void drop_graphs(passes *passes) {
    for (int i = 0; passes->graphs && i <= bucket_for(largest_decode_batch(passes)).index; i++) {
        for (cudaGraphExec_t graph : passes->graphs[i]) {
            if (graph) {
                cudaGraphExecDestroy(graph);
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

void passes_reserve(passes *passes) {
    passes_close(passes);
    const step_limits *limits = &passes->limits;
    size_t bytes = staging_bytes<device_batch>(1) + staging_bytes<device_row>(limits->rows) +
                   staging_bytes<int32_t>(limits->spans);
    if (passes->pool) {
        bytes +=
            staging_bytes<int32_t>((size_t)limits->spans * howmany(limits->positions, SMALLEST_BLOCK_SIZE)) +
            staging_bytes<attention_member>(limits->rows) +
            staging_bytes<attention_task>(passes->pool->plan->task_capacity);
    }
    staging_open(passes->common.gpu, &passes->batches, bytes);
    passes->common.batch = (const device_batch *)passes->batches.on_device;
}

static void issue(step step, bool adapted, forward_pass *pass, void *model) {
    deferred deferred = {};
    step.deferred = &deferred;
    step.gpu->in_pass = true;
    adapters_begin_pass(&step.products->adapters, adapted);
    pass(model, &step);
    deferred_flush(&step);
    step.gpu->in_pass = false;
}

static void issue_for_decode(passes *passes, bucket bucket, bool adapted, forward_pass *pass, void *model) {
    step step = passes->common;
    step.buckets[EXTENT_ROWS] = bucket;
    step.buckets[EXTENT_OUTPUTS] = bucket;
    step.attention_tasks = TASKS_PER_DECODE_ROW * bucket.rows;
    issue(step, adapted, pass, model);
}

/* A recording may not allocate, and only the pass knows whether it calls the host. */
static void rehearse(passes *passes, forward_pass *pass, void *model) {
    passes->common.gpu->rehearsing = true;
    issue_for_decode(passes, bucket_for(1), true, pass, model);
    passes->common.gpu->rehearsing = false;
}

static void record_graph(passes *passes, bucket bucket, bool adapted, forward_pass *pass, void *model) {
    gpu *gpu = passes->common.gpu;
    if (!gpu_check(gpu, cudaStreamBeginCapture(gpu->stream, cudaStreamCaptureModeThreadLocal),
                   "recording a graph")) {
        return;
    }
    issue_for_decode(passes, bucket, adapted, pass, model);
    cudaGraphExec_t *recorded = &passes->graphs[bucket.index][adapted];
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

static void record_graphs(passes *passes, forward_pass *pass, void *model) {
    drop_graphs(passes);
    int most_rows = largest_decode_batch(passes);
    passes->graphs =
        (decltype(passes->graphs))memory_new(bucket_for(most_rows).index + 1, sizeof *passes->graphs);
    passes->recorded_pass = pass;
    passes->recorded_model = model;
    rehearse(passes, pass, model);
    /* After a failure a capture would begin, and nothing would end it. */
    const error *failure = &passes->common.gpu->failure;
    for (bucket bucket = {}; bucket.rows < most_rows && failure->code == ERROR_NONE;) {
        bucket = bucket_after(bucket);
        record_graph(passes, bucket, false, pass, model);
        if (passes->common.products->adapters.count > 0 && failure->code == ERROR_NONE) {
            record_graph(passes, bucket, true, pass, model);
        }
    }
}

static void describe_rows(device_row *rows, const batch *batch, const kv_pool *pool) {
    for (const span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        for (int i = 0; i < span->row_count; i++) {
            int token = batch->tokens[span->first_row + i];
            device_row row = {token, token < 0 ? batch_drawn_token(token) : -1, span->first_position + i};
            row.adapter = span->adapter;
            if (pool) {
                int size = pool->shape.block_size;
                row.slot =
                    batch->blocks[span->first_block + row.position / size] * size + row.position % size;
            }
            rows[span->first_row + i] = row;
        }
    }
}

/* Returns how many tasks attention has. */
static int send_batch(passes *passes, const batch *batch) {
    staging *staging = &passes->batches;
    staging_begin(passes->common.gpu, staging);
    device_batch *header = staging_take<device_batch>(staging, 1);
    device_row *rows = staging_take<device_row>(staging, batch->row_count);
    describe_rows(rows, batch, passes->pool);
    *header = {.row_count = batch->row_count,
               .output_count = batch->output_count,
               .rows = staging_destination(staging, rows),
               .output_rows = staging_add(staging, batch->output_rows, batch->output_count)};
    if (passes->pool) {
        attention_plan *plan = passes->pool->plan;
        attention_plan_batch(plan, batch);
        header->task_count = plan->task_count;
        header->blocks = staging_add(staging, batch->blocks, batch->block_count);
        header->members = staging_add(staging, plan->members, batch->row_count);
        header->tasks = staging_add(staging, plan->tasks, plan->task_count);
    }
    staging_send(passes->common.gpu, staging);
    return header->task_count;
}

void passes_submit(passes *passes, const batch *batch, forward_pass *pass, void *model) {
    gpu *gpu = passes->common.gpu;
    if (!passes->eager && (pass != passes->recorded_pass || model != passes->recorded_model)) {
        record_graphs(passes, pass, model);
    }
    step step = passes->common;
    step.attention_tasks = send_batch(passes, batch);
    step.buckets[EXTENT_ROWS] = bucket_for(batch->row_count);
    step.buckets[EXTENT_OUTPUTS] = bucket_for(batch->output_count);
    if (gpu->failure.code != ERROR_NONE) {
        return;
    }
    int bucket = step.buckets[EXTENT_ROWS].index;
    bool suits_graph = batch->row_count == batch->span_count || bucket == step.buckets[EXTENT_OUTPUTS].index;
    bool adapted = adapters_are_used(&step.products->adapters, batch);
    if (!passes->eager && suits_graph) {
        gpu_check(gpu, cudaGraphLaunch(passes->graphs[bucket][adapted], gpu->stream), "launching a graph");
    } else {
        issue(step, adapted, pass, model);
    }
}
