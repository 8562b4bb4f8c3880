#include "kernels/cpu/plain_ops.h"

struct lookup {
    const struct row *rows;
    struct activation *out;
    const struct embedding *embedding;
};

/* Reads the packed matrix, so that a model whose last product shares the table holds it once. */
static void embed_row(const void *task, int index) {
    const struct lookup *lookup = task;
    const struct embedding *embedding = lookup->embedding;
    const struct row *row = &lookup->rows[index];
    int width = embedding->tokens->inputs;
    float *out = activation_row(lookup->out, index);
    matrix_read_row(out, embedding->tokens, row->token);
    for (int i = 0; i < width; i++) {
        out[i] *= embedding->scale;
    }
    if (embedding->positions) {
        for (int i = 0; i < width; i++) {
            out[i] += matrix_element(embedding->positions, row->position, i);
        }
    }
}

void cpu_embed(struct step *step, struct activation *out, const struct embedding *embedding) {
    struct lookup lookup = {step->rows, out, embedding};
    step_each_row(step, embed_row, &lookup, step->batch->row_count);
}
