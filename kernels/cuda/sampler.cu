#include "kernels/cuda/sampler.cuh"

#include "kernels/cuda/sample_kernels.cuh"

/* Room for the largest request in every row would take gigabytes. Rows that do not fit go in a later group.
 */
constexpr int LARGEST_REQUESTS = 4;

static size_t attachment_bytes(int vocabulary, bool has_mask, int adjustment_count) {
    return staging_bytes<uint32_t>(has_mask ? howmany(vocabulary, 32) : 0) +
           staging_bytes<token_adjustment>(adjustment_count) + staging_bytes<float>(adjustment_count);
}

void sampler_open(sampler *sampler, gpu *gpu, int most_rows) {
    sampler->gpu = gpu;
    sampler->most_rows = most_rows;
    sampler->selections = gpu_new<selection>(gpu, most_rows, MEMORY_SCRATCH);
    sampler->samples = gpu_new<sample_result>(gpu, most_rows, MEMORY_SCRATCH);
    sampler->pinned_samples = gpu_new<sample_result>(gpu, most_rows, MEMORY_PINNED);
    gpu_check(gpu, cudaEventCreateWithFlags(&sampler->sampled, cudaEventDisableTiming), "making an event");
}

void sampler_close(sampler *sampler) {
    staging_close(sampler->gpu, &sampler->requests);
    if (sampler->sampled) {
        cudaEventDestroy(sampler->sampled);
    }
}

void sampler_widen(sampler *sampler, int vocabulary) {
    if (vocabulary <= sampler->vocabulary) {
        return;
    }
    gpu *gpu = sampler->gpu;
    sampler->vocabulary = vocabulary;
    staging_close(gpu, &sampler->requests);
    gpu_release(gpu, sampler->slices);
    staging_open(gpu, &sampler->requests,
                 staging_bytes<request>(sampler->most_rows) +
                     LARGEST_REQUESTS * attachment_bytes(vocabulary, true, vocabulary));
    sampler->slices =
        gpu_new<slice>(gpu, (size_t)sampler->most_rows * howmany(vocabulary, SLICE_TOKENS), MEMORY_SCRATCH);
}

static int count_fitting(const sampler *sampler, const sample_row *rows, int row_count, int vocabulary) {
    size_t bytes = staging_bytes<request>(row_count);
    for (int i = 0; i < row_count; i++) {
        bytes += attachment_bytes(vocabulary, rows[i].allowed, rows[i].adjustment_count);
        if (bytes > sampler->requests.capacity) {
            assert(i > 0);
            return i;
        }
    }
    return row_count;
}

static request stage_request(staging *staging, const sample_row *row, int vocabulary) {
    const sampling *sampling = &row->sampling;
    bool is_random = !sampling_is_greedy(sampling);
    return {
        .sampling = *sampling,
        .key = sampling_key(sampling->seed, row->choice, row->position),
        .allowed = row->allowed ? staging_add(staging, row->allowed, howmany(vocabulary, 32)) : NULL,
        .adjustments = staging_add(staging, row->adjustments, row->adjustment_count),
        .raw_logits = staging_destination(staging, staging_take<float>(staging, row->adjustment_count)),
        .adjustment_count = row->adjustment_count,
        .logits_shift = row->logits_shift,
        .filters = {is_random && sampling->top_k > 0 && sampling->top_k < vocabulary,
                    is_random && sampling->top_p < 1},
        .wants_rank = row->wants_rank != 0,
    };
}

static void launch_filter(gpu *gpu, dim3 grid, const sampling_rows &group, filter filter) {
    for (int shift = FIRST_SHIFT; shift >= 0; shift -= DIGIT_BITS) {
        launch(gpu, grid, radix_count_kernel{group, filter, shift});
        launch(gpu, grid.x, radix_select_kernel{group, filter, shift});
    }
}

static void submit_group(sampler *sampler, activation *logits, const sample_row *rows, int first, int count) {
    gpu *gpu = sampler->gpu;
    staging *staging = &sampler->requests;
    staging_begin(gpu, staging);
    request *requests = staging_take<request>(staging, count);
    bool any_random = false;
    bool any_top_k = false;
    bool any_top_p = false;
    for (int i = 0; i < count; i++) {
        requests[i] = stage_request(staging, &rows[first + i], logits->width);
        any_random |= !sampling_is_greedy(&requests[i].sampling);
        any_top_k |= requests[i].filters[FILTER_TOP_K];
        any_top_p |= requests[i].filters[FILTER_TOP_P];
    }
    staging_send(gpu, staging);

    sampling_rows group = {.all_logits = (float *)logits->data + (size_t)first * logits->stride,
                           .requests = staging_destination(staging, requests),
                           .all_slices = sampler->slices,
                           .selections = sampler->selections,
                           .results = sampler->samples + first,
                           .vocabulary = logits->width,
                           .stride = logits->stride,
                           .slice_count = howmany(logits->width, SLICE_TOKENS)};
    dim3 grid(count, group.slice_count);
    launch(gpu, grid, scan_kernel{group});
    if (any_top_k) {
        launch_filter(gpu, grid, group, FILTER_TOP_K);
    }
    if (any_top_p) {
        launch_filter(gpu, grid, group, FILTER_TOP_P);
    }
    if (any_random) {
        launch(gpu, grid, gumbel_kernel{group});
    }
    launch(gpu, count, finish_kernel{group});
}

void sampler_submit(sampler *sampler, activation *logits, const sample_row *rows, int row_count) {
    gpu *gpu = sampler->gpu;
    assert(logits->width <= sampler->vocabulary && row_count <= sampler->most_rows);
    for (int first = 0, count; first < row_count; first += count) {
        count = count_fitting(sampler, rows + first, row_count - first, logits->width);
        submit_group(sampler, logits, rows, first, count);
    }
    sampler->row_count = row_count;
    gpu_check(gpu,
              cudaMemcpyAsync(sampler->pinned_samples, sampler->samples, row_count * sizeof(sample_result),
                              cudaMemcpyDeviceToHost, gpu->stream),
              "copying to the host");
    gpu_check(gpu, cudaEventRecord(sampler->sampled, gpu->stream), "recording an event");
}

void sampler_wait(sampler *sampler, sample_result *results) {
    gpu_check(sampler->gpu, cudaEventSynchronize(sampler->sampled), "running a step");
    for (int i = 0; i < sampler->row_count; i++) {
        results[i] = sampler->pinned_samples[i];
    }
}
