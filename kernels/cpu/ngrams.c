#include "kernels/cpu/ngrams.h"

struct lookup {
    const struct step *step;
    struct activation *out;
    const struct ngram_embedding *args;
    const struct span *span;
};

/* The token of the span's row, or for a negative `offset` one from before the span. */
static int token_at(const struct lookup *lookup, int offset) {
    if (offset >= 0) {
        return lookup->step->rows[lookup->span->first_row + offset].token;
    }
    return ngram_earlier_token(
        state_in(lookup->args->pool, lookup->step->batch, lookup->span, lookup->args->state, 0), -offset);
}

static void embed_row(const void *task, int offset) {
    const struct lookup *lookup = task;
    const struct ngram_embedding *args = lookup->args;
    int tokens[MAX_NGRAM_SIZE];
    for (int back = 0; back < MAX_NGRAM_SIZE; back++) {
        tokens[back] = token_at(lookup, offset - back);
    }
    float *out = activation_row(lookup->out, lookup->span->first_row + offset);
    for (int head = 0; head < args->hash.heads; head++, out += args->table->inputs) {
        matrix_read_row(out, args->table, ngram_table_row(&args->hash, tokens, head));
    }
}

void cpu_embed_ngrams(struct step *step, struct activation *out, const struct ngram_embedding *args) {
    const struct batch *batch = step->batch;
    for (const struct span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        const struct lookup lookup = {step, out, args, span};
        step_each_row(step, embed_row, &lookup, span->row_count);
        /* The oldest first, so that none is overwritten before it is read. */
        float *state = state_out(args->pool, batch, span, args->state, 0);
        for (int back = NGRAM_STATE_SIZE; back > 0; back--) {
            state[back - 1] = (float)(token_at(&lookup, span->state_rows - back) + 1);
        }
    }
}
