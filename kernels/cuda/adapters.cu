#include "kernels/cuda/adapters.cuh"

#include "kernels/cuda/grouping.cuh"
#include "kernels/cuda/upload.cuh"

struct adapter_entries {
    const device_batch *batch;
    enum extent extent;

    DEVICE_FUNCTION int count() const {
        return batch_rows(batch, extent);
    }

    DEVICE_FUNCTION int matrix(int entry) const {
        return batch->rows[extent == EXTENT_ROWS ? entry : batch->output_rows[entry]].adapter - 1;
    }
};

/* A term of a gated matrix may lie in either half, or across both. */
static void upload_b(gpu *gpu, staging *staging, const matrix_view *b, int first_column, const weight *matrix,
                     const low_rank *term) {
    bool gated = matrix->kind == WEIGHT_GATED;
    for (int half = 0; half < (gated ? 2 : 1); half++) {
        int first = MAX(term->first_output, half * matrix->outputs);
        int end = MIN(term->first_output + term->b.rows, (half + 1) * matrix->outputs);
        if (first < end) {
            tensor piece = term->b;
            size_t skipped = (first - term->first_output) * piece.row_stride;
            piece.data = (const char *)piece.data + skipped * dtype_bytes(piece.dtype);
            piece.rows = end - first;
            upload_rows(gpu, staging, b, {first - half * matrix->outputs, gated, half}, first_column, &piece);
        }
    }
}

void adapters_load(gpu *gpu, staging *staging, adapters *adapters, weight *matrix, int adapter,
                   const low_rank *terms, int term_count) {
    if (term_count == 0) {
        return;
    }
    int rank = 0;
    for (int i = 0; i < term_count; i++) {
        rank += terms[i].a.rows;
    }
    if (!matrix->low_ranks) {
        matrix->low_ranks = (matrix_view *)gpu_take_zeros(gpu, 2 * MAX_ADAPTERS * sizeof(matrix_view));
    }
    matrix_view a = matrix_new(gpu, gpu->operand, padded_width(rank), matrix->inputs);
    matrix_view b = matrix_new(gpu, gpu->operand, matrix->view.rows, rank);
    if (gpu->failure.code != ERROR_NONE) {
        return;
    }
    int first = 0;
    for (const low_rank *term = terms; term < terms + term_count; term++) {
        upload_rows(gpu, staging, &a, {first}, 0, &term->a);
        upload_b(gpu, staging, &b, first, matrix, term);
        first += term->a.rows;
    }
    upload_bytes(gpu, staging, matrix->low_ranks + adapter - 1, &a, sizeof a);
    upload_bytes(gpu, staging, matrix->low_ranks + MAX_ADAPTERS + adapter - 1, &b, sizeof b);
    matrix->most_rank = MAX(matrix->most_rank, a.rows);
    adapters->most_rank = MAX(adapters->most_rank, a.rows);
    adapters->count = MAX(adapters->count, adapter);
}

void adapters_reserve(gpu *gpu, adapters *adapters, const step_limits *limits) {
    if (adapters->count == 0) {
        return;
    }
    int rows = bucket_for(MAX(limits->rows, limits->spans)).rows;
    scratch_grow(gpu, &adapters->between, (size_t)rows * adapters->most_rank * sizeof(uint16_t));
    for (int extent = 0; extent < 2; extent++) {
        for (int size = 0; size < TILE_SIZES; size++) {
            adapters->groupings[extent][size] = grouping_in(gpu, &adapters->sorted[extent][size], rows);
        }
    }
}

void adapters_begin_pass(adapters *adapters, const batch *batch) {
    adapters->wanted = !batch;
    for (int i = 0; batch && i < batch->span_count; i++) {
        adapters->wanted = adapters->wanted || batch->spans[i].adapter > 0;
    }
    memset(adapters->grouped, 0, sizeof adapters->grouped);
}

/* A pass groups its rows once for each size of tile that it uses. */
static void multiply(step *step, adapters *adapters, extent extent, tiled_product product) {
    product.rows = step->buckets[extent].rows;
    product.tile_rows = tiled_suited_rows(&product.matrix, product.rows, adapters->count);
    int size = (product.tile_rows > FEW_TILE_ROWS) + (product.tile_rows > SOME_TILE_ROWS);
    product.matrix_count = adapters->count;
    product.grouping = adapters->groupings[extent][size];
    product.entries_per_input = 1;
    if (!adapters->grouped[extent][size]) {
        adapters->grouped[extent][size] = true;
        launch(step->gpu, 1,
               grouping_kernel<adapter_entries>{
                   product.grouping, {step->batch, extent}, adapters->count, product.tile_rows});
    }
    tiled_multiply(step->gpu, &product);
}

void adapters_add(step *step, adapters *adapters, float *sums, const activation *in, const weight *matrix) {
    int rank = matrix->most_rank;
    int columns = matrix->view.rows;
    multiply(step, adapters, in->extent,
             {.out = {adapters->between.data, in->type, rank, EPILOGUE_STORE},
              .in = (const uint16_t *)in->data,
              .in_stride = in->stride,
              .matrix = {.type = in->type, .heads = 1, .rows = rank, .inputs = matrix->inputs},
              .matrices = matrix->low_ranks});
    multiply(step, adapters, in->extent,
             {.out = {sums, DTYPE_F32, columns, EPILOGUE_ADD},
              .in = (const uint16_t *)adapters->between.data,
              .in_stride = rank,
              .matrix = {.type = in->type, .heads = 1, .rows = columns, .inputs = rank},
              .matrices = matrix->low_ranks + MAX_ADAPTERS});
}
