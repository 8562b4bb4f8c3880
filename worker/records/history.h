/* What a job's stream says so far, read back under the exact reader's rule so that the job can go on. */
#pragma once

#include "job/job.h"
#include "protocol/stream_record.h"
#include "records/record.h"

/* A zeroed history is that of a stream with no records. */
struct history {
    struct reader_rule rule;
    struct choice_progress *choices; /* [choice_count] as far as the highest choice that has a record */
    size_t choice_count;
    int64_t first_token_ms; /* Unix time; 0 when there is no token */
    int isolations;         /* how often it was ever run alone */

    /* Since the job last made progress, or had an orderly handover: */
    int takeovers; /* from workers that died */
    int runs_alone;

    bool has_bad_choice; /* a record named a choice that no job can have */

    bool has_fingerprints;
    struct fingerprints fingerprints; /* the latest */
    struct partial_results partial_results;
    struct fingerprints partials_source;
    bool is_inexact; /* its tokens came from more than one arithmetic */
};

/* Adds a record of the stream, and returns whether it counts. */
bool history_add(struct history *history, const struct stream_record *record, int64_t timestamp_ms);

/* Later tokens are made by `fingerprints`. */
void history_add_fingerprints(struct history *history, const struct fingerprints *fingerprints);

/* Later partial results are made by `fingerprints`. Any that are not are dropped, to be computed again. */
void history_set_partials_source(struct history *history, const struct fingerprints *fingerprints);

/* Forgets the tokens and what made them. */
void history_restart(struct history *history);

/* Whether some choice has a token, has reported some of the prompt, or has finished. */
bool history_has_output(const struct history *history);

/* The progress of a choice below MAX_CHOICES, made if need be. Valid until the next call. */
struct choice_progress *history_choice(struct history *history, size_t choice);

/* Leaves the history zeroed. */
void history_free(struct history *history);
