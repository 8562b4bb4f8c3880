/* The lines that have been taken from the input and have no row in the output yet. */
#pragma once

#include <sys/queue.h>

#include "base/map.h"
#include "producer-tools/batch/batch_state.h"
#include "producer-tools/batch/row.h"

enum {
    PROBE_LINES = 100 /* a run whose first so many lines all fail is stopped */
};

struct pending_job {
    bool has_ended;
    bool is_lost; /* it is to be published again */
};

struct pending_line {
    TAILQ_ENTRY(pending_line) link;
    struct line_info line_info;
    int64_t since_ms; /* its timestamp in Kafka is not before this; 0 while the brokers' time is unknown */
    bool is_probe;
    struct buffer row; /* once it has ended */
    bool failed;
    struct result *results; /* [job_count]; NULL before its first record and after its last */
    size_t running_count;
    size_t job_count;
    struct pending_job jobs[];
};

struct window {
    struct output_file *output;
    struct row_style style;
    bool ordered;

    TAILQ_HEAD(, pending_line) pending_lines; /* in the input's order */
    struct map unanswered;                    /* by line */
    int64_t count;
    size_t line_info_bytes;
    int64_t running_count; /* of jobs, as is the next */
    int64_t lost_count;
    int probes_left;
    int failed_probes;
    struct error first_failure;
};

/* The first group of members is set, and the rest zeroed. */
void window_start(struct window *window);
void window_free(struct window *window);

/* Takes ownership of `line_info`. */
struct pending_line *window_add(struct window *window, struct line_info line_info, size_t job_count,
                                int64_t since_ms);

/* NULL unless the job of this number waits for its answer. */
struct pending_job *window_find(const struct window *window, int64_t number);

/* For such a job. A lost one drops what has come of its stream. */
void window_set_lost(struct window *window, int64_t number, bool is_lost);

/* The answer of such a job, as far as it has come. */
struct result *window_result(struct window *window, int64_t number);

/* Each writes the rows that are then due, and fails only if that does. The first is for a line of no jobs,
 * and the second for a job whose result is final. */
bool window_refuse(struct window *window, struct pending_line *pending_line, const struct error *cause,
                   struct error *error);
bool window_end_job(struct window *window, int64_t number, struct error *error);

/* Writes the rows that wait for an earlier one. */
bool window_write_ended(struct window *window, struct error *error);
