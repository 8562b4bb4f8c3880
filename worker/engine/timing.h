/* How long steps take. */
#pragma once

#include <stdint.h>
#include <sys/param.h>

enum {
    SMOOTHING_STEPS = 16
};

/* Call it for every step, in order: one that was submitted early began only when the one before it ended. */
static inline double timing_step_s(int64_t *last_finish_us, int64_t submitted_us, int64_t finished_us) {
    int64_t began_us = MAX(submitted_us, *last_finish_us);
    *last_finish_us = finished_us;
    return (double)(finished_us - began_us) / 1e6;
}

/* Noise only slows a step, and a worker that seems slow gets no jobs by which to prove otherwise. So a faster
 * step is believed at once, and a slower one little by little. An estimate of 0 is none. */
static inline void timing_smooth(double *estimate_s, double seconds) {
    if (*estimate_s == 0 || seconds < *estimate_s) {
        *estimate_s = seconds;
    }
    *estimate_s += (seconds - *estimate_s) / SMOOTHING_STEPS;
}
