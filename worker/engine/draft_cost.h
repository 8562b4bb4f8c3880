/* What a drafted row adds to a small step on this device, beside that step's fixed cost. */
#pragma once

/* Zeroed at first. */
struct draft_cost {
    double cheapest_row_s; /* in a step of any size */
    int plain_rows;        /* of the latest small step without drafts */
    double plain_s;        /* what such steps take */
    double drafted_rows;   /* that were lately added to such steps, with older ones counting less */
    double drafted_s;      /* what those rows added */
};

/* Call it for every step, in order. `drafted_rows` are among `row_count`. */
void draft_cost_note_step(struct draft_cost *cost, int row_count, int drafted_rows, double step_s);

/* The fixed cost of a step, in drafted rows. */
float draft_cost_free_rows(const struct draft_cost *cost);
