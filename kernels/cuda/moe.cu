#include "kernels/cuda/grouping.cuh"
#include "kernels/cuda/moe.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/thread_block.cuh"
#include "kernels/cuda/upload.cuh"

/* gating_choose, with a warp for each row. A lane has every 32nd expert, and every 32nd group. */
struct top_k_gating_kernel {
    static constexpr int THREADS = WARP;
    struct shared {
        reducer<THREADS> across;
        float affinities[MAX_EXPERTS];
        uint64_t keys[MAX_EXPERTS];
        uint64_t group_keys[MAX_EXPERTS];
        routed_expert routed[MAX_CHOSEN_EXPERTS];
    };

    routed_expert *routed;
    const float *scores;
    const float *bias;
    const float *scales;
    const device_batch *batch;
    struct gating gating;
    enum extent extent;
    int stride;

    /* The largest key under `limit`. It is a barrier. */
    DEVICE_FUNCTION uint64_t next_key(const uint64_t *keys, int count, uint64_t limit) const {
        uint64_t best = 0;
        for (int i = threadIdx.x; i < count; i += THREADS) {
            best = keys[i] < limit ? MAX(best, keys[i]) : best;
        }
        return shared_memory<shared>().across.largest(best);
    }

    DEVICE_FUNCTION void find_affinities(shared &block, const float *row) const {
        if (gating.scoring != SCORING_SOFTMAX) {
            for (int i = threadIdx.x; i < gating.experts; i += THREADS) {
                block.affinities[i] = gating_affinity(row[i], gating.scoring);
            }
            return;
        }
        for (int i = threadIdx.x; i < gating.experts; i += THREADS) {
            block.keys[i] = gating_key(row[i], i);
        }
        float top = row[gating_id_of_key(next_key(block.keys, gating.experts, UINT64_MAX))];
        float total = 0;
        for (int i = threadIdx.x; i < gating.experts; i += THREADS) {
            block.affinities[i] = math_exp(row[i] - top);
            total += block.affinities[i];
        }
        total = block.across.sum(total);
        for (int i = threadIdx.x; i < gating.experts; i += THREADS) {
            block.affinities[i] /= total;
        }
    }

    /* The key of the worst group that is chosen. */
    DEVICE_FUNCTION uint64_t choose_groups(shared &block) const {
        __syncthreads();
        for (int group = threadIdx.x; group < gating.groups; group += THREADS) {
            block.group_keys[group] = gating_group_key(&gating, block.affinities, bias, group);
        }
        uint64_t key = UINT64_MAX;
        for (int i = 0; i < gating.chosen_groups; i++) {
            key = next_key(block.group_keys, gating.groups, key);
        }
        return key;
    }

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x;
        if ((int)row >= batch_rows(batch, extent)) {
            return;
        }
        shared &block = shared_memory<shared>();
        find_affinities(block, scores + row * stride);
        bool grouped = gating.groups > 1;
        uint64_t worst_group = grouped ? choose_groups(block) : 0;
        for (int i = threadIdx.x; i < gating.experts; i += THREADS) {
            bool is_open = !grouped || block.group_keys[i / (gating.experts / gating.groups)] >= worst_group;
            block.keys[i] = is_open ? gating_key(gating_biased_score(block.affinities, bias, i), i) : 0;
        }
        uint64_t key = UINT64_MAX;
        for (int i = 0; i < gating.chosen; i++) {
            key = next_key(block.keys, gating.experts, key);
            if (threadIdx.x == 0) {
                block.routed[i].expert = gating.is_given
                                             ? gating_given_expert(scores + row * stride, i, &gating)
                                             : gating_id_of_key(key);
            }
        }
        if (threadIdx.x == 0) {
            gating_set_weights(block.routed, block.affinities, scales, &gating);
            for (int i = 0; i < gating.chosen; i++) {
                routed[row * gating.chosen + i] = block.routed[i];
            }
        }
    }
};

struct expert_entries {
    const routed_expert *routed;
    const device_batch *batch;
    enum extent extent;
    int chosen;

    DEVICE_FUNCTION int count() const {
        return batch_rows(batch, extent) * chosen;
    }

    DEVICE_FUNCTION int matrix(int entry) const {
        return routed[entry].expert;
    }
};

/* A thread for each four outputs. */
struct combine_kernel {
    static constexpr int THREADS = 128;

    destination out;
    const quad *expert_outputs;
    expert_entries entries;

    DEVICE_FUNCTION void run() const {
        int quads = out.stride / 4;
        int index = blockIdx.y * THREADS + threadIdx.x;
        int first = blockIdx.x * entries.chosen;
        if (first >= entries.count() || index >= quads) {
            return;
        }
        quad total = {};
        for (int entry = first; entry < first + entries.chosen; entry++) {
            quad output = expert_outputs[(size_t)entry * quads + index];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                total.items[i] = fmaf(output.items[i], entries.routed[entry].routing_weight, total.items[i]);
            }
        }
        destination_put(out, blockIdx.x, 4 * index, total, total);
    }
};

static const float *values_of(const weight *vector) {
    return vector ? (const float *)vector->data : NULL;
}

static const float *const *list_biases(gpu *gpu, staging *staging, weight *const *biases, int count) {
    const float **on_device = gpu_new<const float *>(gpu, count, MEMORY_WEIGHTS);
    const float *listed[MAX_EXPERTS];
    for (int i = 0; i < count; i++) {
        listed[i] = values_of(biases[i]);
    }
    upload_bytes(gpu, staging, on_device, listed, count * sizeof *listed);
    return on_device;
}

static expert_matrices list_matrices(gpu *gpu, staging *staging, weight *const *weights,
                                     weight *const *biases, int count) {
    matrix_view *on_device = gpu_new<matrix_view>(gpu, count, MEMORY_WEIGHTS);
    expert_matrices listed = {.example = weights[0]->view,
                              .views = on_device,
                              .biases = biases ? list_biases(gpu, staging, biases, count) : NULL,
                              .outputs = weights[0]->outputs};
    matrix_view views[MAX_EXPERTS];
    for (int i = 0; i < count; i++) {
        weights[i]->is_expert = true;
        views[i] = weights[i]->view;
        listed.reordered = listed.reordered || views[i].columns;
    }
    upload_bytes(gpu, staging, on_device, views, count * sizeof *views);
    return listed;
}

void experts_prepare(gpu *gpu, staging *staging, experts *experts, expert_scratch *scratch,
                     const expert_weights *weights, int rows) {
    experts->gating = weights->gating;
    experts->choice_bias = values_of(weights->choice_bias);
    experts->scales = values_of(weights->scales);
    experts->activation = weights->activation;
    experts->clamp = weights->clamp;
    experts->up = list_matrices(gpu, staging, weights->up, weights->up_biases, weights->gating.experts);
    experts->down = list_matrices(gpu, staging, weights->down, weights->down_biases, weights->gating.experts);
    experts->scratch = scratch;

    size_t entries = (size_t)rows * weights->gating.chosen;
    int width = experts->down.example.rows;
    int hidden_width = padded_width(experts->down.example.inputs);
    scratch->entries = MAX(scratch->entries, (int)entries);
    scratch->grouping = grouping_in(gpu, &scratch->sorted, scratch->entries);
    scratch_grow(gpu, &scratch->routed, entries * sizeof(routed_expert));
    scratch_grow(gpu, &scratch->hidden, entries * hidden_width * sizeof(uint16_t));
    scratch_grow(gpu, &scratch->expert_outputs, entries * width * sizeof(float));
    if (experts->up.reordered || experts->down.reordered) {
        int widest = MAX(padded_width(experts->up.example.inputs), hidden_width);
        scratch_grow(gpu, &scratch->reordered, entries * widest * sizeof(uint16_t));
    }
}

static void multiply(gpu *gpu, tiled_gemm gemm, const expert_matrices *matrices,
                     const expert_scratch *scratch) {
    gemm.matrix = matrices->example;
    gemm.matrices = matrices->views;
    gemm.biases = matrices->biases;
    gemm.bias_width = matrices->outputs;
    if (matrices->reordered) {
        tiled_gemm_reorder_inputs(gpu, &gemm, (uint16_t *)scratch->reordered.data);
    }
    tiled_gemm_launch(gpu, &gemm);
}

void cuda_moe(step *step, activation *out, const activation *in, const activation *scores,
              const experts *experts) {
    gpu *gpu = step->gpu;
    int rows = step_rows(step, in);
    if (rows == 0) {
        return;
    }
    const gating *gating = &experts->gating;
    const expert_scratch *scratch = experts->scratch;
    routed_expert *routed = (routed_expert *)scratch->routed.data;
    launch(gpu, rows,
           top_k_gating_kernel{routed, (const float *)scores->data, experts->choice_bias, experts->scales,
                               step->batch, *gating, in->extent, scores->stride});

    expert_entries entries = {routed, step->batch, in->extent, gating->chosen};
    int entry_count = rows * gating->chosen;
    tile_rows tile_rows = tiled_gemm_suited_rows(entry_count, gating->experts);
    launch(gpu, 1, grouping_kernel<expert_entries>{scratch->grouping, entries, gating->experts, tile_rows});

    int hidden_stride = padded_width(experts->down.example.inputs);
    tiled_gemm gemm = {.out = {scratch->hidden.data, in->type, hidden_stride, experts->activation},
                       .in = (const uint16_t *)in->data,
                       .in_stride = in->stride,
                       .rows = entry_count,
                       .tile_rows = tile_rows,
                       .matrix_count = gating->experts,
                       .grouping = scratch->grouping,
                       .entries_per_input = gating->chosen,
                       .clamp = experts->clamp};
    multiply(gpu, gemm, &experts->up, scratch);

    gemm.out = {scratch->expert_outputs.data, DTYPE_F32, out->stride, EPILOGUE_STORE};
    gemm.in = (const uint16_t *)scratch->hidden.data;
    gemm.in_stride = hidden_stride;
    gemm.entries_per_input = 1;
    gemm.clamp = {};
    multiply(gpu, gemm, &experts->down, scratch);

    launch(gpu, dim3(rows, howmany(out->stride / 4, combine_kernel::THREADS)),
           combine_kernel{{out->data, DTYPE_F32, out->stride, EPILOGUE_ADD},
                          (const quad *)scratch->expert_outputs.data,
                          entries});
}
