#include "kernels/cuda/lookup.cuh"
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

    DEVICE_FUNCTION void run() const {
        int index = blockIdx.x;
        int pair = blockIdx.y * THREADS + threadIdx.x;
        if (index >= batch->row_count || pair >= pairs) {
            return;
        }
        device_row row = batch->rows[index];
        float2 value = table_pair<OPERAND, TYPE>(table, row_token(row, samples), pair);
        value = {value.x * scale, value.y * scale};
        if (positions.data) {
            float2 added = table_pair<OPERAND, OPERAND>(positions, row.position, pair);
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
