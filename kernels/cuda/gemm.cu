#include "kernels/cuda/gemm.cuh"

constexpr int FIRST_FP8_CAPABILITY = 89;
/* A copy of a matrix may take 1 part in this of the GPU's memory. */
constexpr int COPY_SHARE = 64;

void gemm_open(gemm_state *state, gpu *gpu) {
    state->gpu = gpu;
    state->blas = blas_open(gpu);
}

void gemm_close(gemm_state *state) {
    blas_close(state->blas);
    host_calls_close(&state->host_calls);
    while (gemm_plan *shape = state->shapes) {
        state->shapes = shape->next;
        free(shape->methods);
        free(shape);
    }
}

/* Unscaled sums of FP8 would overflow float16. */
static gemm_plan *find_shape(gemm_state *state, const weight *matrix, bool short_sums) {
    const gpu *gpu = state->gpu;
    bool in_fp8 = matrix->view.row_scales && gpu->capability >= FIRST_FP8_CAPABILITY;
    gemm_plan wanted = {.next = state->shapes,
                        .example = matrix,
                        .library_type = in_fp8 ? DTYPE_FP8 : gpu->operand,
                        .sums_type = short_sums ? (in_fp8 ? DTYPE_BF16 : gpu->operand) : DTYPE_F32};
    for (gemm_plan *shape = state->shapes; shape; shape = shape->next) {
        const matrix_view *other = &shape->example->view;
        if (other->type == matrix->view.type && other->rows == matrix->view.rows &&
            other->inputs == matrix->inputs && shape->library_type == wanted.library_type &&
            shape->sums_type == wanted.sums_type) {
            return shape;
        }
    }
    state->shapes = (gemm_plan *)memory_copy(&wanted, sizeof wanted);
    return state->shapes;
}

static bool uses_library(const gemm_plan *shape) {
    for (int i = 1; i <= shape->planned.index; i++) {
        if (shape->methods[i].kind == METHOD_LIBRARY) {
            return true;
        }
    }
    return false;
}

static void make_scratch(gemm_state *state, const weight *matrix, const gemm_plan *shape, dtype out_type,
                         size_t rows) {
    gpu *gpu = state->gpu;
    const matrix_view *view = &matrix->view;
    bool by_library = uses_library(shape);
    bool in_fp8 = by_library && shape->library_type == DTYPE_FP8;
    bool sums_fit_out = shape->sums_type == out_type && matrix->kind != WEIGHT_GATED;
    if (in_fp8 || (!sums_fit_out && (by_library || matrix->loras))) {
        scratch_grow(gpu, &state->sums, dtype_bytes(shape->sums_type, rows * view->rows));
    }
    if (in_fp8) {
        scratch_grow(gpu, &state->inputs, rows * view->row_bytes);
        scratch_grow(gpu, &state->row_scales, rows * sizeof(float));
    }
    if (by_library && shape->library_type != view->type) {
        scratch_grow(gpu, &state->dequantized, gemm_copy_bytes(shape));
    }
    if (view->columns) {
        scratch_grow(gpu, &state->inputs, rows * padded_width(view->inputs) * sizeof(uint16_t));
    }
}

static bool could_fill(const weight *matrix, const activation *out) {
    bool suits_kind =
        matrix->kind == WEIGHT_GATED ? out->precision == PRECISION_OPERAND : matrix->kind == WEIGHT_MATRIX;
    return suits_kind && !matrix->is_expert && matrix->outputs == out->width;
}

void gemm_prepare(gemm_state *state, weight *weights, const activation *out, int rows) {
    const error *failure = &state->gpu->failure;
    for (weight *matrix = weights; matrix && failure->code == ERROR_NONE; matrix = matrix->next) {
        if (!could_fill(matrix, out)) {
            continue;
        }
        bool short_sums = has_short_sums(matrix, out);
        gemm_plan *shape = matrix->plans[short_sums] = find_shape(state, matrix, short_sums);
        if (shape->planned.rows < rows) {
            gemm_tune(state, shape, rows);
        }
        make_scratch(state, matrix, shape, out->type, roundup(rows, ROW_MULTIPLE));
    }
}

method gemm_method(const weight *matrix, const activation *out, bucket bucket) {
    if (matrix->kind == WEIGHT_HEADS) {
        return {METHOD_TILES, tiled_gemm_suited_rows(bucket.rows, 1)};
    }
    const gemm_plan *shape = matrix->plans[has_short_sums(matrix, out)];
    assert(bucket.rows <= shape->planned.rows);
    return shape->methods[bucket.index];
}

/* FP8 inputs are padded with zeros, as the matrix is. */
blas_shape gemm_library_shape(const gemm_plan *shape, int rows) {
    const matrix_view *matrix = &shape->example->view;
    bool in_fp8 = shape->library_type == DTYPE_FP8;
    return {.type = shape->library_type,
            .out_type = shape->sums_type,
            .rows = rows,
            .outputs = matrix->rows,
            .inputs = in_fp8 ? matrix->row_bytes : matrix->inputs,
            .in_stride = in_fp8 ? matrix->row_bytes : padded_width(matrix->inputs)};
}

size_t gemm_copy_bytes(const gemm_plan *shape) {
    blas_shape sizes = gemm_library_shape(shape, 1);
    return dtype_bytes(sizes.type, (size_t)sizes.outputs * sizes.inputs);
}

bool gemm_can_copy(const gemm_state *state, const gemm_plan *shape) {
    return gemm_copy_bytes(shape) <= state->gpu->total_bytes / COPY_SHARE;
}

/* A block has 16 rows, which are packed together, and a warp has two of them. A thread writes 16 bytes at a
 * time. */
template <dtype OPERAND, dtype TYPE> struct dequantize_kernel {
    static constexpr int THREADS = MMA_OUTPUTS / 2 * WARP;
    static constexpr int COLUMNS = WARP * CHUNK;

    uint4 *out;
    matrix_view matrix;

    DEVICE_FUNCTION uint4 chunk_at(int row, int column) const {
        if constexpr (TYPE == OPERAND) {
            return ((const uint4 *)matrix.data)[((size_t)row * matrix.inputs + column) / CHUNK];
        } else {
            size_t group = matrix_group_place(matrix, row, column);
            uint32_t pairs[4];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                pairs[i] =
                    scale_pair<OPERAND>(matrix_unscaled_pair<OPERAND, TYPE>(matrix, row, column + 2 * i),
                                        matrix.scales[group], matrix_offset<TYPE>(matrix, group));
            }
            return {pairs[0], pairs[1], pairs[2], pairs[3]};
        }
    }

    DEVICE_FUNCTION void run() const {
        size_t row = blockIdx.x * MMA_OUTPUTS + threadIdx.x / WARP * 2;
        int chunk = blockIdx.y * WARP + threadIdx.x % WARP;
        int chunks = matrix.inputs / CHUNK;
        if (chunk < chunks) {
            uint4 first = chunk_at(row, chunk * CHUNK);
            uint4 second = chunk_at(row + 1, chunk * CHUNK);
            out[row * chunks + chunk] = first;
            out[(row + 1) * chunks + chunk] = second;
        }
    }
};

/* Writes a quantized matrix as a row-major one of operands, [rows, inputs]. */
static void dequantize_matrix(gpu *gpu, void *out, const matrix_view *matrix) {
    matrix_each_piece(*matrix, [&](const matrix_view &piece, size_t first_row) {
        with_types(gpu, piece.type, [&]<dtype OPERAND, dtype TYPE>() {
            using kernel = dequantize_kernel<OPERAND, TYPE>;
            launch(gpu, dim3(piece.rows / MMA_OUTPUTS, howmany(piece.inputs, kernel::COLUMNS)),
                   kernel{(uint4 *)out + first_row * piece.inputs / CHUNK, piece});
        });
    });
}

static bool multiply_by_library(gemm_state *state, const method *method, const destination &out,
                                const void *in, const matrix_view *matrix, size_t rows) {
    blas_shape shape = blas_shape_of(method->problem);
    const void *weights = matrix->data;
    if (matrix->type != shape.type) {
        dequantize_matrix(state->gpu, state->dequantized.data, matrix);
        weights = state->dequantized.data;
    }
    for (size_t first = 0; first < rows; first += method->rows) {
        if (!blas_multiply(state->blas, (char *)out.data + dtype_bytes(out.type, first * out.stride),
                           (const char *)in + dtype_bytes(shape.type, first * shape.in_stride), weights,
                           out.epilogue == EPILOGUE_ADD, method->problem, &method->algorithm)) {
            return false;
        }
    }
    return true;
}

bool gemm_multiply(gemm_state *state, const method *method, const destination &out, const void *in,
                   const matrix_view *matrix, int rows) {
    if (method->kind == METHOD_LIBRARY) {
        return multiply_by_library(state, method, out, in, matrix, rows);
    }
    if (method->kind == METHOD_GEMV) {
        gemv_arguments gemm = {out, (const uint16_t *)in, *matrix, rows};
        gemv_launch(state->gpu, &gemm);
    } else {
        matrix_each_piece(*matrix, [&](const matrix_view &piece, int first_row) {
            tiled_gemm gemm =
                tiled_gemm_dense(destination_from(out, first_row), in, &piece, rows, (tile_rows)method->rows);
            tiled_gemm_launch(state->gpu, &gemm);
        });
    }
    return true;
}
