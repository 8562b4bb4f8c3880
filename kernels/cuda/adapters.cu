#include "kernels/cuda/adapters.cuh"

#include "kernels/cuda/grouping.cuh"
#include "kernels/cuda/upload.cuh"

constexpr int PIECES = 8;
/* Below this, one block is likely to finish before a further kernel could start. */
constexpr int FEWEST_SPLIT_INPUTS = 2048;

/* It follows from the inputs alone, so that neither the batch nor other adapters change a row's bits. */
static int count_pieces(const weight *matrix) {
    return matrix->inputs >= FEWEST_SPLIT_INPUTS && matrix->inputs % (PIECES * SLICE) == 0 ? PIECES : 1;
}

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

/* A block adds up a row's pieces, in order. */
struct join_kernel {
    static constexpr int THREADS = 64;

    destination out;
    const quad *pieces; /* [rows, PIECES * out.stride]; each piece is as wide as the row's own `a` has rows */
    const matrix_view *reductions;
    adapter_entries entries;

    DEVICE_FUNCTION void run() const {
        int row = blockIdx.x;
        int adapter = row < entries.count() ? entries.matrix(row) : -1;
        int quads = adapter >= 0 ? reductions[adapter].rows / 4 : 0;
        const quad *own = pieces + (size_t)row * PIECES * out.stride / 4;
        for (int index = threadIdx.x; index < quads; index += THREADS) {
            quad total = {};
            UNROLLED
            for (int piece = 0; piece < PIECES; piece++) {
                quad sums = own[piece * quads + index];
                UNROLLED
                for (int i = 0; i < 4; i++) {
                    total.items[i] += sums.items[i];
                }
            }
            destination_put(out, row, 4 * index, total, total);
        }
    }
};

/* Each piece of the inputs is a head. */
static void upload_a(gpu *gpu, staging *staging, const matrix_view *a, int first_row, const low_rank *term) {
    tensor piece = term->a;
    piece.columns = a->inputs;
    for (int head = 0; head < a->heads; head++) {
        piece.data = (const char *)term->a.data + head * a->inputs * dtype_bytes(piece.dtype);
        upload_rows(gpu, staging, a, {head * a->rows + first_row}, 0, &piece);
    }
}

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
    int pieces = count_pieces(matrix);
    matrix_view a = matrix_new(gpu, gpu->operand, pieces * padded_width(rank), matrix->inputs / pieces);
    a.heads = pieces;
    a.rows = padded_width(rank);
    matrix_view b = matrix_new(gpu, gpu->operand, matrix->view.rows, rank);
    if (gpu->failure.code != ERROR_NONE) {
        return;
    }
    int first = 0;
    for (const low_rank *term = terms; term < terms + term_count; term++) {
        upload_a(gpu, staging, &a, first, term);
        upload_b(gpu, staging, &b, first, matrix, term);
        first += term->a.rows;
    }
    upload_bytes(gpu, staging, matrix->low_ranks + adapter - 1, &a, sizeof a);
    upload_bytes(gpu, staging, matrix->low_ranks + MAX_ADAPTERS + adapter - 1, &b, sizeof b);
    matrix->most_rank = MAX(matrix->most_rank, a.rows);
    adapters->most_rank = MAX(adapters->most_rank, a.rows);
    adapters->most_split_rank = MAX(adapters->most_split_rank, pieces > 1 ? a.rows : 0);
    adapters->count = MAX(adapters->count, adapter);
}

void adapters_reserve(gpu *gpu, adapters *adapters, const step_limits *limits) {
    if (adapters->count == 0) {
        return;
    }
    int rows = bucket_for(MAX(limits->rows, limits->spans)).rows;
    scratch_grow(gpu, &adapters->between, (size_t)rows * adapters->most_rank * sizeof(uint16_t));
    scratch_grow(gpu, &adapters->pieces, (size_t)rows * PIECES * adapters->most_split_rank * sizeof(float));
    for (int extent = 0; extent < 2; extent++) {
        for (int size = 0; size < TILE_SIZES; size++) {
            adapters->groupings[extent][size] = grouping_in(gpu, &adapters->sorted[extent][size], rows);
        }
    }
}

bool adapters_are_used(const adapters *adapters, const batch *batch) {
    for (int i = 0; adapters->count > 0 && i < batch->span_count; i++) {
        if (batch->spans[i].adapter > 0) {
            return true;
        }
    }
    return false;
}

void adapters_begin_pass(adapters *adapters, bool wanted) {
    adapters->wanted = wanted;
    memset(adapters->grouped, 0, sizeof adapters->grouped);
}

/* A pass groups its rows once for each size of tile that it uses. */
static void multiply(step *step, adapters *adapters, extent extent, tiled_product product) {
    product.rows = step->buckets[extent].rows;
    product.tile_rows = tiled_suited_rows(product.rows, adapters->count);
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

/* between = in * transposed a */
static void reduce(step *step, adapters *adapters, const activation *in, const weight *matrix) {
    int rank = matrix->most_rank;
    int pieces = count_pieces(matrix);
    destination between = {adapters->between.data, in->type, rank, EPILOGUE_STORE};
    destination split = {adapters->pieces.data, DTYPE_F32, pieces * rank, EPILOGUE_STORE};
    multiply(step, adapters, in->extent,
             {.out = pieces > 1 ? split : between,
              .in = (const uint16_t *)in->data,
              .in_stride = in->stride,
              .matrix = {.type = in->type, .heads = pieces, .rows = rank, .inputs = matrix->inputs / pieces},
              .matrices = matrix->low_ranks});
    if (pieces > 1) {
        launch(step->gpu, step_rows(step, in),
               join_kernel{between, (const quad *)split.data, matrix->low_ranks, {step->batch, in->extent}});
    }
}

void adapters_add(step *step, adapters *adapters, const destination &sums, const activation *in,
                  const weight *matrix) {
    int rank = matrix->most_rank;
    int columns = matrix->view.rows;
    reduce(step, adapters, in, matrix);
    multiply(step, adapters, in->extent,
             {.out = {sums.data, sums.type, columns, EPILOGUE_ADD},
              .in = (const uint16_t *)adapters->between.data,
              .in_stride = rank,
              .matrix = {.type = in->type, .heads = 1, .rows = columns, .inputs = rank},
              .matrices = matrix->low_ranks + MAX_ADAPTERS});
}
