#include "engine/speed.h"

#include "base/memory.h"

enum {
    SMOOTHING_STEPS = 16,
    FEWEST_STEPS = 3, /* the first may be several times slower, as it touches fresh memory */
};

struct speed speed_unknown(const struct step_limits *limits, const struct step_limits *suggested) {
    return (struct speed){.least_rows = MIN(limits->rows, suggested->rows) / 4};
}

void speed_note_step(struct speed *speed, int row_count, int64_t submitted_us, int64_t finished_us) {
    /* A step that was submitted early began only when the one before it ended. */
    int64_t duration_us = finished_us - MAX(submitted_us, speed->last_finish_us);
    speed->last_finish_us = finished_us;
    if (row_count < speed->least_rows || duration_us <= 0) {
        return;
    }
    /* Noise only slows a step, and a worker that seems slow gets no jobs by which to prove otherwise. So a
     * faster step is believed at once, and a slower one little by little. */
    double row_s = (double)duration_us / 1e6 / row_count;
    if (speed->steps++ == 0 || row_s < speed->row_s) {
        speed->row_s = row_s;
    }
    speed->row_s += (row_s - speed->row_s) / SMOOTHING_STEPS;
    speed->rows_per_s = speed->steps < FEWEST_STEPS ? 0 : 1 / speed->row_s;
}
