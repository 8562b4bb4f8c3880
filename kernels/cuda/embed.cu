#include "kernels/cuda/operations.cuh"

/* A thread for each pair of columns. */
struct embed_kernel {
    static constexpr int THREADS = 128;

    float *out;
    const uint32_t *table;
    const uint32_t *positions; /* or NULL */
    const device_batch *batch;
    const sample_result *draws;
    dtype operand;
    int pairs;
    int stride;
    float scale;

    DEVICE_FUNCTION float2 pair_of(const uint32_t *matrix, int row, int pair) const {
        uint32_t both = matrix[(size_t)row * pairs + pair];
        return {widen(operand, (uint16_t)both), widen(operand, both >> 16)};
    }

    DEVICE_FUNCTION void run() const {
        int index = blockIdx.x;
        int pair = blockIdx.y * THREADS + threadIdx.x;
        if (index >= batch->row_count || pair >= pairs) {
            return;
        }
        device_row row = batch->rows[index];
        /* A failed draw is -1. The host drops that row's result once it has seen so. */
        int token = row.draw < 0 ? row.token : MAX(draws[row.draw].drawn.token, 0);
        float2 value = pair_of(table, token, pair);
        value = {value.x * scale, value.y * scale};
        if (positions) {
            float2 added = pair_of(positions, row.position, pair);
            value = {value.x + added.x, value.y + added.y};
        }
        ((float2 *)(out + (size_t)index * stride))[pair] = value;
    }
};

void cuda_embed(step *step, activation *out, const embedding *embedding) {
    const weight *table = embedding->tokens;
    const void *positions = embedding->positions ? embedding->positions->data : NULL;
    int pairs = table->inputs / 2;
    launch(step->gpu, dim3(step_rows(step, out), howmany(pairs, embed_kernel::THREADS)),
           embed_kernel{(float *)out->data, (const uint32_t *)table->data, (const uint32_t *)positions,
                        step->batch, step->draws, step->gpu->operand, pairs, out->stride, embedding->scale});
}
