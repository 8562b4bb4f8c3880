/* What steps cost on this device, as measured: for load reports, and for deciding whether drafts pay. */
#pragma once

#include <stdint.h>

/* Zeroed at first, but for `large_rows`. */
struct step_costs {
    int large_rows; /* a step with this many is bound by arithmetic */
    int64_t large_steps;
    double large_row_s;
    int64_t last_ended_us;

    double cheapest_row_s; /* in a step of any size */
    int plain_rows;        /* of the latest small step without drafts */
    double plain_s;        /* what such steps take */
    double drafted_rows;   /* that were lately added to such steps, with older ones counting less */
    double drafted_s;      /* what those rows added */
};

/* How long a step took. Call it for every step, in order: one that was submitted early began only when the
 * one before it ended. */
double step_costs_time(struct step_costs *costs, int64_t submitted_us, int64_t ended_us);

/* `drafted_rows` are among `row_count`. */
void step_costs_add(struct step_costs *costs, int row_count, int drafted_rows, double step_s);

/* The speed of large steps; 0 until known. */
int step_costs_rows_per_s(const struct step_costs *costs);

/* The fixed cost of a small step, in drafted rows. */
float step_costs_free_rows(const struct step_costs *costs);
