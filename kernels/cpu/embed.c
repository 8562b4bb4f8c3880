#include "kernels/cpu/plain_ops.h"
#include "kernels/scalar_math.h"

struct lookup {
    const struct row *rows;
    struct activation *out;
    const struct embedding *embedding;
};

/* Reads the packed matrix, so that a model whose last product shares the table holds it once. */
static inline float table_element(const struct weight *table, int row, int column) {
    const bf16_pair *pairs = table->panels + row / PANEL_WIDTH * panel_pairs(table) + row % PANEL_WIDTH;
    return math_from_bf16((uint16_t)(pairs[column / 2 * PANEL_WIDTH] >> column % 2 * 16));
}

static void embed_row(const void *task, int index) {
    const struct lookup *lookup = task;
    const struct embedding *embedding = lookup->embedding;
    const struct row *row = &lookup->rows[index];
    int width = embedding->tokens->inputs;
    float *out = activation_row(lookup->out, index);
    for (int i = 0; i < width; i++) {
        out[i] = table_element(embedding->tokens, row->token, i) * embedding->scale;
    }
    if (embedding->positions) {
        for (int i = 0; i < width; i++) {
            out[i] += table_element(embedding->positions, row->position, i);
        }
    }
}

void cpu_embed(struct step *step, struct activation *out, const struct embedding *embedding) {
    struct lookup lookup = {step->rows, out, embedding};
    step_each_row(step, embed_row, &lookup, step->batch->row_count);
}
