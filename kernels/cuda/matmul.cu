#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/products.cuh"

/* One product of one step. */
struct multiplication {
    struct step *step;
    const activation *in;
    const weight *matrix;
    int rows;
    struct method method;
    bool short_sums;
};

/* Where a product's sums can wait for its bias and activation. */
static destination sums_for(const multiplication *job, const destination &out) {
    dtype type = job->short_sums ? out.type : DTYPE_F32;
    if (type == out.type && !epilogue_is_gated(out.epilogue)) {
        return {out.data, type, out.stride, out.epilogue};
    }
    return {job->step->products->sums.data, type, job->matrix->view.rows, EPILOGUE_STORE};
}

static void defer_epilogue(const multiplication *job, const epilogue_arguments &epilogue) {
    deferred_row_work(job->step, job->in->extent)->epilogue = epilogue;
}

/* The rest, after sums_for. */
static void finish(const multiplication *job, destination out, const destination &sums) {
    if (out.data != sums.data || out.bias) {
        out.epilogue = out.epilogue == EPILOGUE_ADD ? EPILOGUE_STORE : out.epilogue;
        defer_epilogue(job, {out, sums.data, sums.type});
    }
}

static void run_method(const multiplication *job, const destination &out, const void *in) {
    deferred_flush(job->step);
    if (!products_multiply(job->step->products, &job->method, out, in, &job->matrix->view, job->rows)) {
        gpu_check(job->step->gpu, cudaErrorNotSupported, "multiplying with cuBLASLt");
    }
}

/* The rows are rounded by the kernel that makes them. The library's own scales are for a whole matrix on some
 * GPUs, so it gets none, and they are applied after. */
static void multiply_in_fp8(const multiplication *job, const destination &out, dtype sums_type) {
    products *products = job->step->products;
    const matrix_view *view = &job->matrix->view;
    float *row_scales = (float *)products->row_scales.data;
    deferred_row_work(job->step, job->in->extent)->quantize = {(uint32_t *)products->inputs.data, row_scales,
                                                               *job->in};
    run_method(job, {products->sums.data, sums_type, view->rows, EPILOGUE_STORE}, products->inputs.data);
    defer_epilogue(job, {out, products->sums.data, sums_type, row_scales, (const quad *)view->row_scales});
}

/* Every block reads all that the norm does, so the product may not write there. */
static bool can_take_norm(const multiplication *job, const destination &out) {
    const norm_arguments *norm = &job->step->deferred->rows.norm;
    const matrix_view *view = &job->matrix->view;
    return job->method.kind == METHOD_FEW_ROWS && norm->out.data == job->in->data && out.data != norm->in &&
           !view->columns && few_rows_can_norm(job->step->gpu, view, job->rows);
}

static void multiply_with_norm(const multiplication *job, const destination &out) {
    norm_arguments *norm = &job->step->deferred->rows.norm;
    few_rows_product product = {out, (const uint16_t *)job->in->data, job->matrix->view, job->rows, *norm};
    *norm = {};
    deferred_flush(job->step);
    few_rows_multiply(job->step->gpu, &product);
}

static const void *reordered_inputs(const multiplication *job) {
    tiled_product product =
        tiled_dense_product({}, job->in->data, &job->matrix->view, job->rows, FEW_TILE_ROWS);
    if (product.matrix.columns) {
        deferred_flush(job->step);
        tiled_reorder_inputs(job->step->gpu, &product, (uint16_t *)job->step->products->inputs.data);
    }
    return product.in;
}

static void multiply(const multiplication *job, const destination &out) {
    if (can_take_norm(job, out)) {
        multiply_with_norm(job, out);
    } else if (job->method.kind != METHOD_LIBRARY) {
        run_method(job, out, reordered_inputs(job));
    } else if (blas_shape shape = blas_shape_of(job->method.problem); shape.type == DTYPE_FP8) {
        multiply_in_fp8(job, out, shape.out_type);
    } else {
        destination sums = sums_for(job, out);
        run_method(job, sums, reordered_inputs(job));
        finish(job, out, sums);
    }
}

void cuda_matmul(step *step, activation *out, const activation *in, const weight *matrix, const weight *bias,
                 epilogue epilogue) {
    bucket bucket = step->buckets[in->extent];
    if (bucket.rows == 0 || step->gpu->rehearsing) {
        return;
    }
    assert(out->width == matrix->outputs && in->width == matrix->inputs * matrix->view.heads);
    multiplication job = {
        step, in, matrix, bucket.rows, products_method(matrix, out, bucket), has_short_sums(matrix, out)};
    destination to = {out->data, out->type, out->stride, epilogue, bias ? (const float *)bias->data : NULL};
    if (!matrix->low_ranks || !step->products->adapters.wanted) {
        multiply(&job, to);
        return;
    }
    destination sums = sums_for(&job, to);
    multiply(&job, sums);
    deferred_flush(step);
    adapters_add(step, &step->products->adapters, sums, in, matrix);
    finish(&job, to, sums);
}
