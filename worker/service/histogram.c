#include "service/histogram.h"

#include "base/memory.h"

const double HISTOGRAM_BOUNDS_S[] = {0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.025, 0.04, 0.05,
                                     0.075, 0.1,    0.15,  0.25,   0.5,  0.75,  1,    2.5,   5,    7.5,
                                     10,    20,     40,    60,     120,  240,   480,  1920,  7680};

void histogram_add(struct histogram *histogram, int64_t duration_us) {
    double seconds = (double)MAX(duration_us, 0) / 1e6;
    int bucket = 0;
    while (bucket < HISTOGRAM_BOUND_COUNT && seconds > HISTOGRAM_BOUNDS_S[bucket]) {
        bucket++;
    }
    histogram->buckets[bucket]++;
    histogram->sum_s += seconds;
}
