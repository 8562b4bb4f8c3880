/* Norms and rotates heads, and stores a key as an entry. */
#include "kernels/cuda/sparse.cuh"

/* A warp for each head of a row. The activations have no padding. */
struct rope_heads_kernel {
    static constexpr int THREADS = 256;

    struct shared {
        float2 turns[MAX_ENTRY_SIZE / 2]; /* cosine and sine */
    };

    uint32_t *out;
    const void *in;
    const float *scale;
    const float *bias;
    const float *frequencies;
    const device_batch *batch;
    keyed_layer entries;
    dtype operand;
    dtype in_type;
    int heads;
    int head_size;
    int first_rotated;
    int pairs;
    float epsilon;
    float magnitude;
    bool interleaved;
    bool inverse;

    struct head {
        size_t first; /* element */
        float mean;
        float factor;
    };

    template <class Term> DEVICE_FUNCTION float average(size_t first, Term term) const {
        float sum = 0;
        for (int i = threadIdx.x % WARP; i < head_size; i += WARP) {
            sum += term(element_at(in, in_type, first + i));
        }
        return warp_sum(sum, WARP) / (float)head_size;
    }

    DEVICE_FUNCTION head measure(size_t first) const {
        if (epsilon == 0) {
            return {first, 0, 1};
        }
        float mean = bias ? average(first, [](float x) { return x; }) : 0;
        return {first, mean,
                1 / sqrtf(average(first, [&](float x) { return (x - mean) * (x - mean); }) + epsilon)};
    }

    DEVICE_FUNCTION float normed(const head &head, int i) const {
        float value = (element_at(in, in_type, head.first + i) - head.mean) * head.factor;
        return value * (scale ? scale[i] : 1) + (bias ? bias[i] : 0);
    }

    DEVICE_FUNCTION float rotated(const head &head, int i) const {
        int place = i - first_rotated;
        if (place < 0 || place >= 2 * pairs) {
            return normed(head, i);
        }
        bool is_second = interleaved ? place % 2 == 1 : place >= pairs;
        int distance = interleaved ? 1 : pairs;
        float2 turn = shared_memory<shared>().turns[interleaved ? place / 2 : place - is_second * pairs];
        float other = is_second ? normed(head, i - distance) : -normed(head, i + distance);
        return normed(head, i) * turn.x + other * turn.y;
    }

    DEVICE_FUNCTION void run() const {
        int row = blockIdx.x;
        if (row >= batch->row_count) {
            return;
        }
        int position = batch->rows[row].position;
        int run_start = position & -MAX(entries.stride, 1);
        if ((int)threadIdx.x < pairs) {
            float sine;
            float cosine;
            math_sincos(&sine, &cosine, (float)run_start * frequencies[threadIdx.x]);
            shared_memory<shared>().turns[threadIdx.x] = {cosine * magnitude,
                                                          (inverse ? -sine : sine) * magnitude};
        }
        __syncthreads();
        int index = (blockIdx.y * THREADS + threadIdx.x) / WARP;
        if (index >= heads) {
            return;
        }
        head head = measure(((size_t)row * heads + index) * head_size);
        uint32_t *entry = position + 1 == run_start + entries.stride
                              ? (uint32_t *)entries.at(entries.table_of(row), 0, position / entries.stride)
                              : NULL;
        for (int pair = threadIdx.x % WARP; pair < head_size / 2; pair += WARP) {
            uint32_t rounded = round_pair(operand, rotated(head, 2 * pair), rotated(head, 2 * pair + 1));
            out[head.first / 2 + pair] = rounded;
            if (entry) {
                entry[pair] = rounded;
            }
        }
    }
};

void cuda_rope_heads(step *step, activation *out, const rope_heads_args *args) {
    static_assert(rope_heads_kernel::THREADS >= MAX_ENTRY_SIZE / 2);
    int heads = out->width / args->head_size;
    int pairs = args->frequencies->outputs;
    launch(step->gpu, dim3(step_rows(step, out), howmany(heads * WARP, rope_heads_kernel::THREADS)),
           rope_heads_kernel{.out = (uint32_t *)out->data,
                             .in = args->in->data,
                             .scale = args->scale ? (const float *)args->scale->data : NULL,
                             .bias = args->bias ? (const float *)args->bias->data : NULL,
                             .frequencies = (const float *)args->frequencies->data,
                             .batch = step->batch,
                             .entries = keyed_layer_of(step, args->pool, args->pool ? args->layer : NO_LAYER),
                             .operand = out->type,
                             .in_type = args->in->type,
                             .heads = heads,
                             .head_size = args->head_size,
                             .first_rotated = args->trailing ? args->head_size - 2 * pairs : 0,
                             .pairs = pairs,
                             .epsilon = args->epsilon,
                             .magnitude = args->magnitude,
                             .interleaved = args->interleaved,
                             .inverse = args->inverse});
}
