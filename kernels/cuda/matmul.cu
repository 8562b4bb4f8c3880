#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/gemm.cuh"
#include "kernels/cuda/operations.cuh"

/* One matmul of one step. */
struct matmul_call {
    struct step *step;
    const activation *in;
    const weight *matrix;
    int rows;
    struct method method;
    bool short_sums;
};

/* Where a matmul's sums can wait for its bias and activation. */
static destination sums_for(const matmul_call *call, const destination &out) {
    dtype type = call->short_sums ? out.type : DTYPE_F32;
    if (type == out.type && !epilogue_is_gated(out.epilogue)) {
        return {out.data, type, out.stride, out.epilogue};
    }
    return {call->step->gemm_state->sums.data, type, call->matrix->view.rows, EPILOGUE_STORE};
}

static void defer_epilogue(const matmul_call *call, const epilogue_arguments &epilogue) {
    deferred_row_work(call->step, call->in->extent)->epilogue = epilogue;
}

/* The rest, after sums_for. */
static void finish(const matmul_call *call, destination out, const destination &sums) {
    if (out.data != sums.data || out.bias) {
        out.epilogue = out.epilogue == EPILOGUE_ADD ? EPILOGUE_STORE : out.epilogue;
        defer_epilogue(call, {out, sums.data, sums.type});
    }
}

static void run_method(const matmul_call *call, const destination &out, const void *in) {
    deferred_flush(call->step);
    if (!gemm_multiply(call->step->gemm_state, &call->method, out, in, &call->matrix->view, call->rows)) {
        gpu_check(call->step->gpu, cudaErrorNotSupported, "multiplying with cuBLASLt");
    }
}

/* The rows are rounded by the kernel that makes them. The library's own scales are for a whole matrix on some
 * GPUs, so it gets none, and they are applied after. */
static void multiply_in_fp8(const matmul_call *call, const destination &out, dtype sums_type) {
    gemm_state *gemm_state = call->step->gemm_state;
    const matrix_view *view = &call->matrix->view;
    float *row_scales = (float *)gemm_state->row_scales.data;
    deferred_row_work(call->step, call->in->extent)->quantize = {(uint32_t *)gemm_state->inputs.data,
                                                                 row_scales, *call->in};
    run_method(call, {gemm_state->sums.data, sums_type, view->rows, EPILOGUE_STORE}, gemm_state->inputs.data);
    defer_epilogue(call, {out, gemm_state->sums.data, sums_type, row_scales, (const quad *)view->row_scales});
}

/* Every block reads all that the norm does, so the matmul may not write there. */
static bool can_take_norm(const matmul_call *call, const destination &out) {
    const norm_arguments *norm = &call->step->deferred->rows.norm;
    const matrix_view *view = &call->matrix->view;
    return call->method.kind == METHOD_GEMV && norm->out.data == call->in->data && out.data != norm->in &&
           !view->columns && gemv_can_norm(call->step->gpu, view, call->rows);
}

static void multiply_with_norm(const matmul_call *call, const destination &out) {
    norm_arguments *norm = &call->step->deferred->rows.norm;
    gemv_arguments gemm = {out, (const uint16_t *)call->in->data, call->matrix->view, call->rows, *norm};
    *norm = {};
    deferred_flush(call->step);
    gemv_launch(call->step->gpu, &gemm);
}

static const void *reordered_inputs(const matmul_call *call) {
    tiled_gemm gemm = tiled_gemm_dense({}, call->in->data, &call->matrix->view, call->rows, FEW_TILE_ROWS);
    if (gemm.matrix.columns) {
        deferred_flush(call->step);
        tiled_gemm_reorder_inputs(call->step->gpu, &gemm, (uint16_t *)call->step->gemm_state->inputs.data);
    }
    return gemm.in;
}

static void multiply(const matmul_call *call, const destination &out) {
    if (can_take_norm(call, out)) {
        multiply_with_norm(call, out);
    } else if (call->method.kind != METHOD_LIBRARY) {
        run_method(call, out, reordered_inputs(call));
    } else if (blas_shape shape = blas_shape_of(call->method.problem); shape.type == DTYPE_FP8) {
        multiply_in_fp8(call, out, shape.out_type);
    } else {
        destination sums = sums_for(call, out);
        run_method(call, sums, reordered_inputs(call));
        finish(call, out, sums);
    }
}

void cuda_matmul(step *step, activation *out, const activation *in, const weight *matrix, const weight *bias,
                 epilogue epilogue) {
    bucket bucket = step->buckets[in->extent];
    if (bucket.rows == 0 || step->gpu->dry_run) {
        return;
    }
    assert(out->width == matrix->outputs && in->width == matrix->inputs * matrix->view.heads);
    matmul_call call = {
        step, in, matrix, bucket.rows, gemm_method(matrix, out, bucket), has_short_sums(matrix, out)};
    destination to = {out->data, out->type, out->stride, epilogue, bias ? (const float *)bias->data : NULL};
    if (!matrix->loras || !step->gemm_state->lora.wanted) {
        multiply(&call, to);
        return;
    }
    destination sums = sums_for(&call, to);
    multiply(&call, sums);
    deferred_flush(step);
    lora_add(step, &step->gemm_state->lora, sums, in, matrix);
    finish(&call, to, sums);
}
