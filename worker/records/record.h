/* The records of a job's stream, as JSON. schemas/stream-record.schema.json describes them. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/tokens.h"
#include "job/output.h"
#include "job/saved_scores.h"
#include "records/fingerprints.h"
#include "tokenizer/tokenizer.h"

/* What a choice has told of the prompt. The lists are JSON entries with commas between them, one for each of
 * `tokens`, or empty. */
struct prompt_delta {
    struct buffer text;
    struct tokens tokens;
    struct buffer logprobs;      /* as vLLM's prompt_logprobs */
    struct buffer echo_logprobs; /* as those of an answer */
};

/* What a choice has made since its last record. A zeroed one is empty. */
struct delta {
    struct tokens tokens;
    struct buffer text;
    struct buffer reasoning;
    int64_t reasoning_tokens; /* among `tokens` */
    struct tool_calls calls;
    struct buffer logprobs; /* the JSON of each token's entry, with commas between */
    enum finish_reason finish;
    struct buffer stop_reason; /* JSON, or empty */
    struct buffer scores;      /* likewise */
    struct buffer settings;    /* likewise */
    struct prompt_delta prompt;
};

void delta_add(struct delta *delta, const struct output *output, const struct tokenizer *tokenizer);

/* Adds what came later. */
void delta_append(struct delta *delta, const struct delta *later);

/* Appends `,"reasoning_content":...`, `,"tool_calls":[...]` and `,"scores":[...]`, each if there is any. */
void delta_write_parts(struct buffer *out, const struct delta *delta, bool is_piece);

/* Appends `,"name":[entries]`, if there are any. */
void delta_write_list(struct buffer *out, const char *name, const struct buffer *entries);

/* Appends the members of a record that tell of the prompt, and `settings`, each if there is any. */
void delta_write_prompt(struct buffer *out, const struct delta *delta);

/* At most this many bytes of a record are the delta's. */
size_t delta_record_bytes(const struct delta *delta);

/* The same, of its part about the prompt. */
size_t delta_prompt_bytes(const struct delta *delta);

/* What it adds to choice_progress_size. */
size_t delta_progress(const struct delta *delta);

/* Leaves the delta empty and usable. */
void delta_free(struct delta *delta);

/* As records spell it; NULL for FINISH_NONE. */
const char *finish_reason_name(enum finish_reason finish);

/* What the last record says of the whole job. */
struct summary {
    const char *model;
    const char *worker;
    int prompt_tokens;
    int completion_tokens;
    int cached_tokens;
    int64_t seed;
    int64_t queue_ms;
    int64_t first_token_ms; /* negative when there was no token */
    int64_t total_ms;
    bool is_inexact;        /* its tokens came from more than one arithmetic */
    const json_t *warnings; /* an array, perhaps empty */
    const char *metadata;   /* JSON text, or NULL */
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
    const struct fingerprints *fingerprints; /* each of these may be NULL */
    const struct saved_scores *saved_scores; /* which also have `fingerprints` */
    const struct error *error;
    const struct summary *prompt_usage; /* only its counts of the prompt */
    const struct summary *summary;
};

void record_write(struct buffer *out, const struct record *record);
