#include "kernels/cpu/plain_ops.h"
#include "kernels/scalar_math.h"

struct rope_table_task {
    const struct row *rows;
    struct activation *out;
    const struct weight *frequencies;
    float magnitude;
};

static void fill_row(const void *task, int row) {
    const struct rope_table_task *rope_table_task = task;
    int count = rope_table_task->frequencies->outputs;
    float position = (float)rope_table_task->rows[row].position;
    float *cosines = activation_row(rope_table_task->out, row);
    float *sines = cosines + count;
    for (int i = 0; i < count; i++) {
        math_sincos(&sines[i], &cosines[i], position * rope_table_task->frequencies->values[i]);
        sines[i] *= rope_table_task->magnitude;
        cosines[i] *= rope_table_task->magnitude;
    }
}

void cpu_rope_table(struct step *step, struct activation *out, const struct weight *frequencies,
                    float magnitude) {
    struct rope_table_task rope_table_task = {step->rows, out, frequencies, magnitude};
    step_each_row(step, fill_row, &rope_table_task, step->batch->row_count);
}
