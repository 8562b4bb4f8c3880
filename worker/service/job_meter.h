/* Measures jobs as the service delivers their outputs, whichever way they came in. A job that is withdrawn
 * and submitted again counts once: its prompt counts with its first token, and replayed tokens are no
 * outputs. */
#pragma once

#include "job/job.h"
#include "job/output.h"

enum {
    HISTOGRAM_BOUND_COUNT = 29
};

/* Rising; each is the most that its bucket takes. */
extern const double HISTOGRAM_BOUNDS_S[HISTOGRAM_BOUND_COUNT];

/* Counts of durations. A zeroed one is empty. */
struct histogram {
    int64_t buckets[HISTOGRAM_BOUND_COUNT + 1]; /* not cumulative; the last has no bound */
    double sum_s;
};

/* Since the start. */
struct job_totals {
    int64_t prompt_tokens;
    int64_t cached_tokens;
    int64_t output_tokens;
    int64_t finished[FINISH_ERROR + 1]; /* by the reason of the last choice to end */
    struct histogram queue_time;
    struct histogram first_token;
    struct histogram between_tokens; /* of each job's first choice */
    struct histogram whole_time;
};

/* One submission of one job. A zeroed meter measures nothing. */
struct job_meter {
    struct job_totals *totals;
    int64_t arrived_ms; /* Unix time, by this worker's clock */
    int prompt_tokens;  /* 0 once they are counted, here or earlier */
    int64_t last_token_us;
};

void job_meter_accept(struct job_meter *meter, const struct job *job);
void job_meter_add(struct job_meter *meter, const struct output *output);

/* Counts one of the job's `texts`, ahead of its output. A job that starts again counts it again. */
void job_meter_add_text(struct job_meter *meter, int token_count);

void job_meter_fail(const struct job_meter *meter);
