#include "runner/step_costs.h"

#include <math.h>
#include <sys/param.h>

enum {
    SMOOTHING_STEPS = 16,
    FEWEST_LARGE_STEPS = 3, /* the first may be several times slower, as it touches fresh memory */
    FEW_ROWS = 16,
    FEWEST_FREE_ROWS = 2, /* on any device, reading the weights takes longer than a row's arithmetic */
};

/* Noise only slows a step, and a worker that seems slow gets no jobs by which to prove otherwise. So a faster
 * step is believed at once, and a slower one little by little. An estimate of 0 is none. */
static void smooth(double *estimate_s, double seconds) {
    if (*estimate_s == 0 || seconds < *estimate_s) {
        *estimate_s = seconds;
    }
    *estimate_s += (seconds - *estimate_s) / SMOOTHING_STEPS;
}

double step_costs_time(struct step_costs *costs, int64_t submitted_us, int64_t ended_us) {
    int64_t began_us = MAX(submitted_us, costs->last_ended_us);
    costs->last_ended_us = ended_us;
    return (double)(ended_us - began_us) / 1e6;
}

void step_costs_add(struct step_costs *costs, int row_count, int drafted_rows, double step_s) {
    double row_s = step_s / row_count;
    if (row_count >= costs->large_rows) {
        smooth(&costs->large_row_s, row_s);
        costs->large_steps++;
    }
    if (row_count > FEW_ROWS || row_s < costs->cheapest_row_s || costs->cheapest_row_s == 0) {
        smooth(&costs->cheapest_row_s, row_s);
    }
    if (drafted_rows == 0 && row_count <= FEW_ROWS) {
        costs->plain_s = row_count == costs->plain_rows ? costs->plain_s : 0;
        costs->plain_rows = row_count;
        smooth(&costs->plain_s, step_s);
    } else if (row_count - drafted_rows == costs->plain_rows) {
        /* A step that was held up for some other reason counts for no more than a step for each row. */
        double added_s = MIN(step_s - costs->plain_s, drafted_rows * costs->plain_s);
        costs->drafted_rows += drafted_rows - costs->drafted_rows / SMOOTHING_STEPS;
        costs->drafted_s += added_s - costs->drafted_s / SMOOTHING_STEPS;
    }
}

int step_costs_rows_per_s(const struct step_costs *costs) {
    return costs->large_steps < FEWEST_LARGE_STEPS ? 0 : (int)ceil(1 / costs->large_row_s);
}

/* A drafted row may cost more than a prompt's: it reads experts of its own, and stalls a GPU's pipeline. */
float step_costs_free_rows(const struct step_costs *costs) {
    double measured_s = costs->drafted_rows > 0 ? costs->drafted_s / costs->drafted_rows : 0;
    double row_s = MAX(costs->cheapest_row_s, measured_s);
    double rows = row_s > 0 ? costs->plain_s / row_s - costs->plain_rows : 0;
    return (float)MAX(rows, FEWEST_FREE_ROWS);
}
