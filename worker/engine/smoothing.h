/* Estimates of how long something takes, from noisy timings. */
#pragma once

enum {
    SMOOTHING_STEPS = 16
};

/* Noise only slows a step, and a worker that seems slow gets no jobs by which to prove otherwise. So a faster
 * step is believed at once, and a slower one little by little. An estimate of 0 is none. */
static inline void smoothing_add(double *estimate_s, double seconds) {
    if (*estimate_s == 0 || seconds < *estimate_s) {
        *estimate_s = seconds;
    }
    *estimate_s += (seconds - *estimate_s) / SMOOTHING_STEPS;
}
