#include "kernels/cuda/lora.cuh"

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
    const matrix_view *lora_a;
    adapter_entries entries;

    DEVICE_FUNCTION void run() const {
        int row = blockIdx.x;
        int adapter = row < entries.count() ? entries.matrix(row) : -1;
        int quads = adapter >= 0 ? lora_a[adapter].rows / 4 : 0;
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
static void upload_a(gpu *gpu, staging *staging, const matrix_view *a, int first_row, const lora_term *term) {
    tensor piece = term->a;
    piece.columns = a->inputs;
    for (int head = 0; head < a->heads; head++) {
        piece.data = (const char *)term->a.data + dtype_bytes(piece.dtype, head * a->inputs);
        upload_rows(gpu, staging, a, {head * a->rows + first_row}, 0, &piece);
    }
}

/* A term of a gated matrix may lie in either half, or across both. */
static void upload_b(gpu *gpu, staging *staging, const matrix_view *b, int first_column, const weight *matrix,
                     const lora_term *term) {
    bool gated = matrix->kind == WEIGHT_GATED;
    for (int half = 0; half < (gated ? 2 : 1); half++) {
        int first = MAX(term->first_output, half * matrix->outputs);
        int end = MIN(term->first_output + term->b.rows, (half + 1) * matrix->outputs);
        if (first < end) {
            tensor piece = term->b;
            size_t skipped = (first - term->first_output) * piece.row_stride;
            piece.data = (const char *)piece.data + dtype_bytes(piece.dtype, skipped);
            piece.rows = end - first;
            upload_rows(gpu, staging, b, {first - half * matrix->outputs, gated, half}, first_column, &piece);
        }
    }
}

void lora_load(gpu *gpu, staging *staging, lora *lora, weight *matrix, int adapter, const lora_term *terms,
               int term_count) {
    if (term_count == 0) {
        return;
    }
    int rank = 0;
    for (int i = 0; i < term_count; i++) {
        rank += terms[i].a.rows;
    }
    if (!matrix->loras) {
        matrix->loras = (matrix_view *)gpu_take_zeros(gpu, 2 * MAX_ADAPTERS * sizeof(matrix_view));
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
    for (const lora_term *term = terms; term < terms + term_count; term++) {
        upload_a(gpu, staging, &a, first, term);
        upload_b(gpu, staging, &b, first, matrix, term);
        first += term->a.rows;
    }
    upload_bytes(gpu, staging, matrix->loras + adapter - 1, &a, sizeof a);
    upload_bytes(gpu, staging, matrix->loras + MAX_ADAPTERS + adapter - 1, &b, sizeof b);
    matrix->most_rank = MAX(matrix->most_rank, a.rows);
    lora->most_rank = MAX(lora->most_rank, a.rows);
    lora->most_split_rank = MAX(lora->most_split_rank, pieces > 1 ? a.rows : 0);
    lora->count = MAX(lora->count, adapter);
}

void lora_reserve(gpu *gpu, lora *lora, const step_limits *limits) {
    if (lora->count == 0) {
        return;
    }
    int rows = bucket_for(MAX(limits->rows, limits->spans)).rows;
    scratch_grow(gpu, &lora->shrunk, (size_t)rows * lora->most_rank * sizeof(uint16_t));
    scratch_grow(gpu, &lora->pieces, (size_t)rows * PIECES * lora->most_split_rank * sizeof(float));
    for (int extent = 0; extent < 2; extent++) {
        for (int size = 0; size < TILE_SIZES; size++) {
            lora->groupings[extent][size] = grouping_in(gpu, &lora->sorted[extent][size], rows);
        }
    }
}

bool lora_are_used(const lora *lora, const batch *batch) {
    for (int i = 0; lora->count > 0 && i < batch->span_count; i++) {
        if (batch->spans[i].adapter > 0) {
            return true;
        }
    }
    return false;
}

void lora_begin_pass(lora *lora, bool wanted) {
    lora->wanted = wanted;
    memset(lora->grouped, 0, sizeof lora->grouped);
}

/* A pass groups its rows once for each size of tile that it uses. */
static void multiply(step *step, lora *lora, extent extent, tiled_gemm gemm) {
    gemm.rows = step->buckets[extent].rows;
    gemm.tile_rows = tiled_gemm_suited_rows(gemm.rows, lora->count);
    int size = (gemm.tile_rows > FEW_TILE_ROWS) + (gemm.tile_rows > SOME_TILE_ROWS);
    gemm.matrix_count = lora->count;
    gemm.grouping = lora->groupings[extent][size];
    gemm.entries_per_input = 1;
    if (!lora->grouped[extent][size]) {
        lora->grouped[extent][size] = true;
        launch(step->gpu, 1,
               grouping_kernel<adapter_entries>{
                   gemm.grouping, {step->batch, extent}, lora->count, gemm.tile_rows});
    }
    tiled_gemm_launch(step->gpu, &gemm);
}

/* shrunk = in * transposed a */
static void shrink(step *step, lora *lora, const activation *in, const weight *matrix) {
    int rank = matrix->most_rank;
    int pieces = count_pieces(matrix);
    destination shrunk = {lora->shrunk.data, in->type, rank, EPILOGUE_STORE};
    destination split = {lora->pieces.data, DTYPE_F32, pieces * rank, EPILOGUE_STORE};
    multiply(step, lora, in->extent,
             {.out = pieces > 1 ? split : shrunk,
              .in = (const uint16_t *)in->data,
              .in_stride = in->stride,
              .matrix = {.type = in->type, .heads = pieces, .rows = rank, .inputs = matrix->inputs / pieces},
              .matrices = matrix->loras});
    if (pieces > 1) {
        launch(step->gpu, step_rows(step, in),
               join_kernel{shrunk, (const quad *)split.data, matrix->loras, {step->batch, in->extent}});
    }
}

void lora_add(step *step, lora *lora, const destination &sums, const activation *in, const weight *matrix) {
    int rank = matrix->most_rank;
    int columns = matrix->view.rows;
    shrink(step, lora, in, matrix);
    multiply(step, lora, in->extent,
             {.out = {sums.data, sums.type, columns, EPILOGUE_ADD},
              .in = (const uint16_t *)lora->shrunk.data,
              .in_stride = rank,
              .matrix = {.type = in->type, .heads = 1, .rows = columns, .inputs = rank},
              .matrices = matrix->loras + MAX_ADAPTERS});
}
