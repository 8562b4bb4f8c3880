#include "kernels/cpu/plain_ops.h"
#include "kernels/scalar_math.h"

struct lookup {
    const struct row *rows;
    struct activation *out;
    const struct weight *table;
};

/* Reads the packed matrix, so that a model whose last product shares the table holds it once. */
static void embed_row(const void *task, int row) {
    const struct lookup *lookup = task;
    const struct weight *table = lookup->table;
    int token = lookup->rows[row].token;
    const bf16_pair *pair = table->panels + token / PANEL_WIDTH * panel_pairs(table) + token % PANEL_WIDTH;
    float *out = activation_row(lookup->out, row);
    for (int i = 0; i < table->inputs; i += 2) {
        bf16_pair both = pair[i / 2 * PANEL_WIDTH];
        out[i] = math_from_bf16((uint16_t)both);
        out[i + 1] = math_from_bf16(both >> 16);
    }
}

void cpu_embed(struct step *step, struct activation *out, const struct embedding *embedding) {
    struct lookup lookup = {step->rows, out, embedding->tokens};
    step_each_row(step, embed_row, &lookup, step->batch->row_count);
}
