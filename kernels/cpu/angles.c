#include "kernels/cpu/plain_ops.h"
#include "kernels/scalar_math.h"

struct turning {
    const struct row *rows;
    struct activation *out;
    const struct weight *frequencies;
    float magnitude;
};

static void turn_row(const void *task, int row) {
    const struct turning *turning = task;
    int count = turning->frequencies->outputs;
    float position = (float)turning->rows[row].position;
    float *cosines = activation_row(turning->out, row);
    float *sines = cosines + count;
    for (int i = 0; i < count; i++) {
        math_sincos(&sines[i], &cosines[i], position * turning->frequencies->values[i]);
        sines[i] *= turning->magnitude;
        cosines[i] *= turning->magnitude;
    }
}

void cpu_angles(struct step *step, struct activation *out, const struct weight *frequencies,
                float magnitude) {
    struct turning turning = {step->rows, out, frequencies, magnitude};
    step_each_row(step, turn_row, &turning, step->batch->row_count);
}
