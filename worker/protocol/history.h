/* What a job's stream says so far, read back under the exact reader's rule so that the job can go on. */
#pragma once

#include "job/job.h"
#include "protocol/reader_rule.h"
#include "protocol/record.h"

/* A zeroed history is that of a stream with no records. */
struct history {
    struct reader_rule rule;
    struct choice_progress *choices; /* [choice_count] as far as the highest choice that has a record */
    size_t choice_count;
    int64_t first_token_ms; /* Unix time; 0 when there is no token */
    int trials;             /* how often it was ever run alone */

    /* Since the job last got anywhere, or was handed over in order: */
    int takeovers;
    int runs_alone;

    bool has_bad_choice; /* a record named a choice that no job can have */
    bool other_weights;  /* some of its tokens were made by weights other than the reader's */
    bool other_tokenizer;

    bool has_fingerprints;
    char adapter[DIGEST_TEXT_SIZE]; /* that they name; empty for none */
};

/* Adds a record of the stream. `ours` is what the reader would continue with. */
void history_add(struct history *history, const json_t *record, int64_t timestamp_ms,
                 const struct fingerprints *ours);

/* The progress of a choice below MAX_CHOICES, made if need be. Valid until the next call. */
struct choice_progress *history_choice(struct history *history, size_t choice);

/* Leaves the history zeroed. */
void history_free(struct history *history);
