/* How many rows a second the device runs, judged by the steps that are large enough to be bound by
 * arithmetic; and what a step costs however few rows it has. */
#pragma once

#include "kernels/backend.h"

struct speed {
    int least_rows;
    int64_t last_finish_us;
    int64_t steps; /* that were large enough */
    double row_s;
    double rows_per_s;     /* 0 until known */
    double cheapest_row_s; /* in a step of any size */
    double small_step_s;   /* what steps of a few rows take besides their rows; 0 until known */
};

struct speed speed_unknown(const struct step_limits *limits, const struct step_limits *suggested);

/* Call it for every step, in order. */
void speed_note_step(struct speed *speed, int row_count, int64_t submitted_us, int64_t finished_us);

/* The fixed cost of a step, in rows. */
float speed_free_rows(const struct speed *speed);
