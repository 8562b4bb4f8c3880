#include "engine/speed.h"

#include "base/memory.h"

enum {
    SMOOTHING_STEPS = 8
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
    /* Times are averaged, not rates, so that one step that seemed to take no time cannot swamp the rest. */
    double row_s = (double)duration_us / 1e6 / row_count;
    double usual_row_s = speed->rows_per_s > 0 ? 1 / speed->rows_per_s : row_s;
    speed->rows_per_s = 1 / (usual_row_s + (row_s - usual_row_s) / SMOOTHING_STEPS);
}
