/* What steps cost on this device: how many rows a second it runs, judged by the steps that are large enough
 * to be bound by arithmetic; and what a drafted row adds to a small step. */
#pragma once

#include "kernels/backend.h"

struct speed {
    int least_rows;
    int64_t last_finish_us;
    int64_t steps; /* that were large enough */
    double row_s;
    double rows_per_s; /* 0 until known */

    double cheapest_row_s; /* in a step of any size */
    int plain_rows;        /* of the latest small step without drafts */
    double plain_s;        /* what such steps take */
    double drafted_rows;   /* that were lately added to such steps, with older ones counting less */
    double drafted_s;      /* what those rows added */
};

struct speed speed_unknown(const struct step_limits *limits, const struct step_limits *suggested);

/* Call it for every step, in order. `drafted_rows` are among `row_count`. */
void speed_note_step(struct speed *speed, int row_count, int drafted_rows, int64_t submitted_us,
                     int64_t finished_us);

/* The fixed cost of a step, in drafted rows. */
float speed_free_rows(const struct speed *speed);
