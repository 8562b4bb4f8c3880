#include "kernels/cuda/products.cuh"

#include "kernels/cuda/dequantize.cuh"
#include "kernels/cuda/product_tuning.cuh"

constexpr int FIRST_FP8_CAPABILITY = 89;
/* A copy of a matrix may take 1 part in this of the GPU's memory. */
constexpr int COPY_SHARE = 64;

void products_open(products *products, gpu *gpu) {
    products->gpu = gpu;
    products->blas = blas_open(gpu);
}

void products_close(products *products) {
    blas_close(products->blas);
    host_calls_close(&products->host_calls);
    while (product *shape = products->shapes) {
        products->shapes = shape->next;
        free(shape->methods);
        free(shape);
    }
}

/* Unscaled sums of FP8 would overflow float16. */
static product *find_shape(products *products, const weight *matrix, bool short_sums) {
    const gpu *gpu = products->gpu;
    bool in_fp8 = matrix->view.row_scales && gpu->capability >= FIRST_FP8_CAPABILITY;
    product wanted = {.next = products->shapes,
                      .example = matrix,
                      .library_type = in_fp8 ? DTYPE_FP8 : gpu->operand,
                      .sums_type = short_sums ? (in_fp8 ? DTYPE_BF16 : gpu->operand) : DTYPE_F32};
    for (product *shape = products->shapes; shape; shape = shape->next) {
        const matrix_view *other = &shape->example->view;
        if (other->type == matrix->view.type && other->rows == matrix->view.rows &&
            other->inputs == matrix->inputs && shape->library_type == wanted.library_type &&
            shape->sums_type == wanted.sums_type) {
            return shape;
        }
    }
    products->shapes = (product *)memory_copy(&wanted, sizeof wanted);
    return products->shapes;
}

static bool uses_library(const product *shape) {
    for (int i = 1; i <= shape->planned.index; i++) {
        if (shape->methods[i].kind == METHOD_LIBRARY) {
            return true;
        }
    }
    return false;
}

static void make_scratch(products *products, const weight *matrix, const product *shape, dtype out_type,
                         size_t rows) {
    gpu *gpu = products->gpu;
    const matrix_view *view = &matrix->view;
    bool by_library = uses_library(shape);
    bool in_fp8 = by_library && shape->library_type == DTYPE_FP8;
    bool sums_fit_out = shape->sums_type == out_type && matrix->kind != WEIGHT_GATED;
    if (in_fp8 || (!sums_fit_out && (by_library || matrix->low_ranks))) {
        scratch_grow(gpu, &products->sums, rows * view->rows * dtype_bytes(shape->sums_type));
    }
    if (in_fp8) {
        scratch_grow(gpu, &products->inputs, rows * view->row_bytes);
        scratch_grow(gpu, &products->row_scales, rows * sizeof(float));
    }
    if (by_library && shape->library_type != view->type) {
        scratch_grow(gpu, &products->dequantized, products_copy_bytes(shape));
    }
    if (view->columns) {
        scratch_grow(gpu, &products->inputs, rows * padded_width(view->inputs) * sizeof(uint16_t));
    }
}

static bool could_fill(const weight *matrix, const activation *out) {
    bool suits_kind =
        matrix->kind == WEIGHT_GATED ? out->precision == PRECISION_OPERAND : matrix->kind == WEIGHT_MATRIX;
    return suits_kind && !matrix->is_expert && matrix->outputs == out->width;
}

void products_plan(products *products, weight *weights, const activation *out, int rows) {
    const error *failure = &products->gpu->failure;
    for (weight *matrix = weights; matrix && failure->code == ERROR_NONE; matrix = matrix->next) {
        if (!could_fill(matrix, out)) {
            continue;
        }
        bool short_sums = has_short_sums(matrix, out);
        product *shape = matrix->products[short_sums] = find_shape(products, matrix, short_sums);
        if (shape->planned.rows < rows) {
            product_tune(products, shape, rows);
        }
        make_scratch(products, matrix, shape, out->type, roundup(rows, ROW_MULTIPLE));
    }
}

method products_method(const weight *matrix, const activation *out, bucket bucket) {
    if (matrix->kind == WEIGHT_HEADS) {
        return {METHOD_TILES, tiled_suited_rows(bucket.rows, 1)};
    }
    const product *shape = matrix->products[has_short_sums(matrix, out)];
    assert(bucket.rows <= shape->planned.rows);
    return shape->methods[bucket.index];
}

/* FP8 inputs are padded with zeros, as the matrix is. */
blas_shape products_library_shape(const product *shape, int rows) {
    const matrix_view *matrix = &shape->example->view;
    bool in_fp8 = shape->library_type == DTYPE_FP8;
    return {.type = shape->library_type,
            .out_type = shape->sums_type,
            .rows = rows,
            .outputs = matrix->rows,
            .inputs = in_fp8 ? matrix->row_bytes : matrix->inputs,
            .in_stride = in_fp8 ? matrix->row_bytes : padded_width(matrix->inputs)};
}

size_t products_copy_bytes(const product *shape) {
    blas_shape sizes = products_library_shape(shape, 1);
    return matrix_bytes(sizes.type, (size_t)sizes.outputs * sizes.inputs);
}

bool products_can_copy(const products *products, const product *shape) {
    return products_copy_bytes(shape) <= products->gpu->total_bytes / COPY_SHARE;
}

static bool multiply_by_library(products *products, const method *method, const destination &out,
                                const void *in, const matrix_view *matrix, size_t rows) {
    blas_shape shape = blas_shape_of(method->problem);
    const void *weights = matrix->data;
    if (matrix->type != shape.type) {
        dequantize_matrix(products->gpu, products->dequantized.data, matrix);
        weights = products->dequantized.data;
    }
    for (size_t first = 0; first < rows; first += method->rows) {
        if (!blas_multiply(products->blas, (char *)out.data + first * out.stride * dtype_bytes(out.type),
                           (const char *)in + matrix_bytes(shape.type, first * shape.in_stride), weights,
                           out.epilogue == EPILOGUE_ADD, method->problem, &method->algorithm)) {
            return false;
        }
    }
    return true;
}

bool products_multiply(products *products, const method *method, const destination &out, const void *in,
                       const matrix_view *matrix, int rows) {
    if (method->kind == METHOD_LIBRARY) {
        return multiply_by_library(products, method, out, in, matrix, rows);
    }
    if (method->kind == METHOD_FEW_ROWS) {
        few_rows_product product = {out, (const uint16_t *)in, *matrix, rows};
        few_rows_multiply(products->gpu, &product);
    } else {
        tiled_product product = tiled_dense_product(out, in, matrix, rows, (tile_rows)method->rows);
        tiled_multiply(products->gpu, &product);
    }
    return true;
}
