#include "service/job_meter.h"

#include "base/clock.h"
#include "base/memory.h"

const double HISTOGRAM_BOUNDS_S[] = {0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.025, 0.04, 0.05,
                                     0.075, 0.1,    0.15,  0.25,   0.5,  0.75,  1,    2.5,   5,    7.5,
                                     10,    20,     40,    60,     120,  240,   480,  1920,  7680};

/* A negative duration, which another machine's clock can cause, counts as 0. */
static void histogram_add(struct histogram *histogram, int64_t duration_us) {
    double seconds = (double)MAX(duration_us, 0) / 1e6;
    int bucket = 0;
    while (bucket < HISTOGRAM_BOUND_COUNT && seconds > HISTOGRAM_BOUNDS_S[bucket]) {
        bucket++;
    }
    histogram->buckets[bucket]++;
    histogram->sum_s += seconds;
}

static bool has_tokens(const struct job *job) {
    for (int i = 0; job->progress && i < job->choice_count; i++) {
        if (job->progress[i].tokens.count > 0) {
            return true;
        }
    }
    return false;
}

void job_meter_accept(struct job_meter *meter, const struct job *job) {
    meter->prompt_tokens = has_tokens(job) || job->report.result_format ? 0 : job_input_tokens(job);
    for (int i = 0; job->texts && job->progress && i < job->choice_count; i++) {
        meter->prompt_tokens -= job->progress[i].finished ? (int)job->texts[i].tokens.count : 0;
    }
}

static int64_t age_us(const struct job_meter *meter) {
    return clock_unix_us() - meter->arrived_ms * 1000;
}

static void count_start(struct job_meter *meter, const struct output *output) {
    struct job_totals *totals = meter->totals;
    totals->prompt_tokens += meter->prompt_tokens;
    totals->cached_tokens += output->cached_tokens;
    histogram_add(&totals->queue_time, (output->started_ms - meter->arrived_ms) * 1000);
    histogram_add(&totals->first_token, age_us(meter));
    meter->prompt_tokens = 0;
}

void job_meter_add(struct job_meter *meter, const struct output *output) {
    struct job_totals *totals = meter->totals;
    if (!totals || output_is_of_prompt(output) ||
        (output->result_format && !output->result_format->is_computed)) {
        return;
    }
    totals->output_tokens += output_has_token(output);
    if (meter->prompt_tokens > 0) {
        count_start(meter, output);
    }
    if (output->choice == 0) {
        int64_t now_us = clock_monotonic_us();
        if (meter->last_token_us > 0) {
            histogram_add(&totals->between_tokens, now_us - meter->last_token_us);
        }
        meter->last_token_us = now_us;
    }
    if (output->last) {
        totals->finished[output->finish]++;
        histogram_add(&totals->whole_time, age_us(meter));
    }
}

void job_meter_add_text(struct job_meter *meter, int token_count) {
    if (meter->totals) {
        meter->totals->prompt_tokens += token_count;
        meter->prompt_tokens -= token_count;
    }
}

void job_meter_fail(const struct job_meter *meter) {
    if (meter->totals) {
        meter->totals->finished[FINISH_ERROR]++;
    }
}
