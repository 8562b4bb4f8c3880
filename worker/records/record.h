/* The records of a job's stream, as JSON. schemas/stream-record.schema.json describes them. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "job/output.h"
#include "protocol/stream_decoder.h"
#include "records/fingerprints.h"
#include "tokenizer/tokenizer.h"

void delta_add(struct delta *delta, const struct output *output, const struct tokenizer *tokenizer);

/* What the last record says of the whole job. */
struct summary {
    const char *model;
    const char *worker;
    const struct outcome *outcome;
    int64_t seed;
    int64_t queue_ms;
    int64_t first_token_ms; /* negative when there was no token */
    int64_t total_ms;
    const char *metadata; /* JSON text, or NULL */
};

/* What a record tells the job's next worker. It is written as a member that is true. */
enum record_note {
    NOTE_NONE,
    NOTE_ALONE,    /* the job is about to run alone */
    NOTE_UNPROVEN, /* it has made progress, but may yet kill this worker as it did the last */
    NOTE_RESTART,  /* its earlier tokens are void. Only in the journal, as is the one above */
    NOTE_COUNT,
};

/* NULL for NOTE_NONE. */
const char *record_note_name(enum record_note note);

/* Stored streams have partial results of every task under this name. */
#define PARTIAL_RESULTS_MEMBER "saved_scores"

struct record {
    const char *id;
    const char *origin;
    int64_t attempt;
    bool resumed;    /* if set, only the next field counts */
    bool is_orderly; /* the last worker handed the job over, and did not die */

    int64_t seq;
    int choice;
    const struct delta *delta;
    enum record_note note;
    const struct fingerprints *fingerprints;       /* each of these may be NULL */
    const struct partial_results *partial_results; /* which also have `fingerprints` */
    const struct error *error;
    const struct usage *prompt_usage; /* only its counts of the prompt */
    const struct summary *summary;
};

void record_write(struct buffer *out, const struct record *record);
