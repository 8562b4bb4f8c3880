/* kernels/ngrams.h. */

#include "kernels/cuda/lookup.cuh"
#include "kernels/cuda/operations.cuh"

struct token_history {
    pool_state state;
    const sample_result *samples;

    /* The token of a span's row, or for a negative `offset` one from before the span. */
    DEVICE_FUNCTION int at(int span, int offset) const {
        return offset < 0
                   ? ngram_earlier_token(state.in(span, 0), -offset)
                   : row_token(state.batch->rows[state.batch->spans[span].first_row + offset], samples);
    }
};

/* A block for each head of each row. */
template <dtype OPERAND, dtype TYPE> struct embed_ngrams_kernel {
    static constexpr int THREADS = 128;

    activation out;
    matrix_view table;
    token_history history;
    ngram_hash hash;

    DEVICE_FUNCTION void run() const {
        const device_batch *batch = history.state.batch;
        int row = blockIdx.x;
        if (row >= batch->row_count) {
            return;
        }
        int span = batch->rows[row].span;
        int tokens[MAX_NGRAM_SIZE];
        UNROLLED
        for (int back = 0; back < MAX_NGRAM_SIZE; back++) {
            tokens[back] = history.at(span, row - batch->spans[span].first_row - back);
        }
        int index = ngram_table_row(&hash, tokens, blockIdx.y);
        float2 *to = (float2 *)((float *)out.data + (size_t)row * out.stride + blockIdx.y * table.inputs);
        for (int pair = threadIdx.x; pair < table.inputs / 2; pair += THREADS) {
            to[pair] = table_pair<OPERAND, TYPE>(table, index, pair);
        }
    }
};

/* A thread for each span. It is a kernel of its own, since it may overwrite what the one above reads. */
struct store_tokens_kernel {
    static constexpr int THREADS = 32;

    token_history history;

    DEVICE_FUNCTION void run() const {
        const device_batch *batch = history.state.batch;
        int span = blockIdx.x * THREADS + threadIdx.x;
        if (span < batch->span_count) {
            /* The oldest first, so that none is overwritten before it is read. */
            for (int back = NGRAM_STATE_SIZE; back > 0; back--) {
                float token = (float)history.at(span, batch->spans[span].state_rows - back);
                history.state.out(span, 0)[back - 1] = token + 1;
            }
        }
    }
};

void cuda_embed_ngrams(step *step, activation *out, const ngram_embedding *args) {
    const token_history history = {pool_state_of(step, args->pool, args->state), step->samples};
    with_types(step->gpu, args->table->view.type, [&]<dtype OPERAND, dtype TYPE>() {
        launch(step->gpu, dim3(step_rows(step, out), args->hash.heads),
               embed_ngrams_kernel<OPERAND, TYPE>{*out, args->table->view, history, args->hash});
    });
    launch(step->gpu, howmany(step_spans(step), store_tokens_kernel::THREADS), store_tokens_kernel{history});
}
