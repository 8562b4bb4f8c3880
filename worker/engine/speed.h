/* How many rows a second the device runs, judged by the steps that are large enough to be bound by
 * arithmetic. */
#pragma once

#include "kernels/backend.h"

struct speed {
    int least_rows;
    int64_t steps; /* that were large enough */
    double row_s;
};

struct speed speed_unknown(const struct step_limits *limits, const struct step_limits *suggested);

void speed_note_step(struct speed *speed, int row_count, double step_s);

/* 0 until known. */
int speed_rows_per_s(const struct speed *speed);
