#include "engine/draft_cost.h"

#include <sys/param.h>

#include "engine/timing.h"

enum {
    FEW_ROWS = 16,
    FEWEST_FREE_ROWS = 2, /* on any device, reading the weights takes longer than a row's arithmetic */
};

void draft_cost_note_step(struct draft_cost *cost, int row_count, int drafted_rows, double step_s) {
    double row_s = step_s / row_count;
    if (row_count > FEW_ROWS || row_s < cost->cheapest_row_s || cost->cheapest_row_s == 0) {
        timing_smooth(&cost->cheapest_row_s, row_s);
    }
    if (drafted_rows == 0 && row_count <= FEW_ROWS) {
        cost->plain_s = row_count == cost->plain_rows ? cost->plain_s : 0;
        cost->plain_rows = row_count;
        timing_smooth(&cost->plain_s, step_s);
    } else if (row_count - drafted_rows == cost->plain_rows) {
        /* A step that was held up for some other reason counts for no more than a step for each row. */
        double added_s = MIN(step_s - cost->plain_s, drafted_rows * cost->plain_s);
        cost->drafted_rows += drafted_rows - cost->drafted_rows / SMOOTHING_STEPS;
        cost->drafted_s += added_s - cost->drafted_s / SMOOTHING_STEPS;
    }
}

/* A drafted row may cost more than a prompt's: it reads experts of its own, and stalls a GPU's pipeline. */
float draft_cost_free_rows(const struct draft_cost *cost) {
    double measured_s = cost->drafted_rows > 0 ? cost->drafted_s / cost->drafted_rows : 0;
    double row_s = MAX(cost->cheapest_row_s, measured_s);
    double rows = row_s > 0 ? cost->plain_s / row_s - cost->plain_rows : 0;
    return (float)MAX(rows, FEWEST_FREE_ROWS);
}
