#include "engine/draft_price.h"

#include <sys/param.h>

#include "engine/timing.h"

enum {
    FEW_ROWS = 16,
    FEWEST_FREE_ROWS = 2, /* on any device, reading the weights takes longer than a row's arithmetic */
};

void draft_price_note_step(struct draft_price *price, int row_count, int drafted_rows, double step_s) {
    double row_s = step_s / row_count;
    if (row_count > FEW_ROWS || row_s < price->cheapest_row_s || price->cheapest_row_s == 0) {
        timing_smooth(&price->cheapest_row_s, row_s);
    }
    if (drafted_rows == 0 && row_count <= FEW_ROWS) {
        price->plain_s = row_count == price->plain_rows ? price->plain_s : 0;
        price->plain_rows = row_count;
        timing_smooth(&price->plain_s, step_s);
    } else if (row_count - drafted_rows == price->plain_rows) {
        /* A step that was held up for some other reason counts for no more than a step for each row. */
        double added_s = MIN(step_s - price->plain_s, drafted_rows * price->plain_s);
        price->drafted_rows += drafted_rows - price->drafted_rows / SMOOTHING_STEPS;
        price->drafted_s += added_s - price->drafted_s / SMOOTHING_STEPS;
    }
}

/* A drafted row may cost more than a prompt's: it reads experts of its own, and stalls a GPU's pipeline. */
float draft_price_free_rows(const struct draft_price *price) {
    double measured_s = price->drafted_rows > 0 ? price->drafted_s / price->drafted_rows : 0;
    double row_s = MAX(price->cheapest_row_s, measured_s);
    double rows = row_s > 0 ? price->plain_s / row_s - price->plain_rows : 0;
    return (float)MAX(rows, FEWEST_FREE_ROWS);
}
