#include "engine/speed.h"

#include "base/memory.h"

enum {
    SMOOTHING_STEPS = 16,
    FEWEST_STEPS = 3, /* the first may be several times slower, as it touches fresh memory */
    FEW_ROWS = 16,
    FEWEST_FREE_ROWS = 2, /* on any device, reading the weights takes longer than a row's arithmetic */
};

struct speed speed_unknown(const struct step_limits *limits, const struct step_limits *suggested) {
    return (struct speed){.least_rows = MIN(limits->rows, suggested->rows) / 4};
}

/* Noise only slows a step, and a worker that seems slow gets no jobs by which to prove otherwise. So a faster
 * step is believed at once, and a slower one little by little. */
static void smooth(double *estimate, double seconds) {
    if (*estimate == 0 || seconds < *estimate) {
        *estimate = seconds;
    }
    *estimate += (seconds - *estimate) / SMOOTHING_STEPS;
}

static void note_costs(struct speed *speed, int row_count, int drafted_rows, double step_s) {
    double row_s = step_s / row_count;
    if (row_count > FEW_ROWS || row_s < speed->cheapest_row_s || speed->cheapest_row_s == 0) {
        smooth(&speed->cheapest_row_s, row_s);
    }
    if (drafted_rows == 0 && row_count <= FEW_ROWS) {
        speed->plain_s = row_count == speed->plain_rows ? speed->plain_s : 0;
        speed->plain_rows = row_count;
        smooth(&speed->plain_s, step_s);
    } else if (row_count - drafted_rows == speed->plain_rows) {
        /* A step that was held up for some other reason counts for no more than a step for each row. */
        double added_s = MIN(step_s - speed->plain_s, drafted_rows * speed->plain_s);
        speed->drafted_rows += drafted_rows - speed->drafted_rows / SMOOTHING_STEPS;
        speed->drafted_s += added_s - speed->drafted_s / SMOOTHING_STEPS;
    }
}

void speed_note_step(struct speed *speed, int row_count, int drafted_rows, int64_t submitted_us,
                     int64_t finished_us) {
    /* A step that was submitted early began only when the one before it ended. */
    int64_t duration_us = finished_us - MAX(submitted_us, speed->last_finish_us);
    speed->last_finish_us = finished_us;
    if (duration_us <= 0) {
        return;
    }
    double step_s = (double)duration_us / 1e6;
    note_costs(speed, row_count, drafted_rows, step_s);
    if (row_count >= speed->least_rows) {
        smooth(&speed->row_s, step_s / row_count);
        speed->steps++;
        speed->rows_per_s = speed->steps < FEWEST_STEPS ? 0 : 1 / speed->row_s;
    }
}

/* A drafted row may cost more than one of a prompt: it reads experts of its own, and stalls a GPU's pipeline.
 */
float speed_free_rows(const struct speed *speed) {
    double measured_s = speed->drafted_rows > 0 ? speed->drafted_s / speed->drafted_rows : 0;
    double row_s = MAX(speed->cheapest_row_s, measured_s);
    double rows = row_s > 0 ? speed->plain_s / row_s - speed->plain_rows : 0;
    return (float)MAX(rows, FEWEST_FREE_ROWS);
}
