#include "engine/speed.h"

#include <math.h>
#include <sys/param.h>

#include "engine/timing.h"

enum {
    FEWEST_STEPS = 3 /* the first may be several times slower, as it touches fresh memory */
};

struct speed speed_unknown(const struct step_limits *limits, const struct step_limits *suggested) {
    return (struct speed){.least_rows = MIN(limits->rows, suggested->rows) / 4};
}

void speed_note_step(struct speed *speed, int row_count, double step_s) {
    if (row_count >= speed->least_rows) {
        timing_smooth(&speed->row_s, step_s / row_count);
        speed->steps++;
    }
}

int speed_rows_per_s(const struct speed *speed) {
    return speed->steps < FEWEST_STEPS ? 0 : (int)ceil(1 / speed->row_s);
}
