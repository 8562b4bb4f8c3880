#include "kernels/cpu/plain_ops.h"
#include "kernels/scalar_math.h"

struct embedding {
    const struct row *rows;
    struct activation *out;
    const struct weight *table;
};

/* Reads the packed matrix, so that a model whose last product shares the table holds it once. */
static void embed_row(const void *task, int row) {
    const struct embedding *embedding = task;
    const struct weight *table = embedding->table;
    int token = embedding->rows[row].token;
    const bf16_pair *pair = table->panels + token / PANEL_WIDTH * panel_pairs(table) + token % PANEL_WIDTH;
    float *out = activation_row(embedding->out, row);
    for (int i = 0; i < table->inputs; i += 2) {
        bf16_pair both = pair[i / 2 * PANEL_WIDTH];
        out[i] = math_from_bf16((uint16_t)both);
        out[i + 1] = math_from_bf16(both >> 16);
    }
}

void cpu_embed(struct step *step, struct activation *out, const struct weight *table) {
    struct embedding embedding = {step->rows, out, table};
    step_each_row(step, embed_row, &embedding, step->batch->row_count);
}
