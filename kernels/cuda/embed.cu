#include "kernels/cuda/destination.cuh"
#include "kernels/cuda/operations.cuh"

/* A thread for each pair of columns. */
template <dtype OPERAND, dtype TYPE> struct embed_kernel {
    static constexpr int THREADS = 128;

    float *out;
    matrix_view table;
    matrix_view positions; /* its data may be NULL */
    const device_batch *batch;
    const sample_result *samples;
    int pairs;
    int stride;
    float scale;

    /* FORMAT has no zero points. */
    template <dtype FORMAT>
    static DEVICE_FUNCTION float2 pair_of(const matrix_view &matrix, int row, int pair) {
        if constexpr (FORMAT == OPERAND) {
            auto values = load_floats<2>(matrix.data, OPERAND, (size_t)row * matrix.inputs + 2 * pair);
            return {values.items[0], values.items[1]};
        } else {
            uint32_t bits = matrix_unscaled_pair<DTYPE_BF16, FORMAT>(matrix, row, 2 * pair);
            size_t group = matrix_group_place(matrix, row, 2 * pair);
            float factor = widen(OPERAND, matrix.scales[group]);
            float2 values = {math_from_bf16(bits) * factor, math_from_bf16(bits >> 16) * factor};
            float offset = widen(OPERAND, matrix_offset<FORMAT>(matrix, group));
            return HAS_OFFSETS<FORMAT> ? float2{values.x + offset, values.y + offset} : values;
        }
    }

    DEVICE_FUNCTION void run() const {
        int index = blockIdx.x;
        int pair = blockIdx.y * THREADS + threadIdx.x;
        if (index >= batch->row_count || pair >= pairs) {
            return;
        }
        device_row row = batch->rows[index];
        /* A failed sample is -1. The host drops that row's result once it has seen so. */
        int token = row.sample < 0 ? row.token : MAX(samples[row.sample].sampled.token, 0);
        float2 value = pair_of<TYPE>(table, token, pair);
        value = {value.x * scale, value.y * scale};
        if (positions.data) {
            float2 added = pair_of<OPERAND>(positions, row.position, pair);
            value = {value.x + added.x, value.y + added.y};
        }
        ((float2 *)(out + (size_t)index * stride))[pair] = value;
    }
};

void cuda_embed(step *step, activation *out, const embedding *embedding) {
    const weight *table = embedding->tokens;
    matrix_view positions = embedding->positions ? embedding->positions->view : matrix_view{};
    int pairs = table->inputs / 2;
    with_types(step->gpu, table->view.type, [&]<dtype OPERAND, dtype TYPE>() {
        using kernel = embed_kernel<OPERAND, TYPE>;
        launch(step->gpu, dim3(step_rows(step, out), howmany(pairs, kernel::THREADS)),
               kernel{(float *)out->data, table->view, positions, step->batch, step->samples, pairs,
                      out->stride, embedding->scale});
    });
}
