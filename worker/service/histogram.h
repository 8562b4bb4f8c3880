/* Counts of durations, by size. A zeroed histogram is empty. */
#pragma once

#include <stdint.h>

enum {
    HISTOGRAM_BOUND_COUNT = 29
};

/* Rising; each is the most that its bucket takes. */
extern const double HISTOGRAM_BOUNDS_S[HISTOGRAM_BOUND_COUNT];

struct histogram {
    int64_t buckets[HISTOGRAM_BOUND_COUNT + 1]; /* not cumulative; the last has no bound */
    double sum_s;
};

/* A negative duration, which another machine's clock can cause, counts as 0. */
void histogram_add(struct histogram *histogram, int64_t duration_us);
