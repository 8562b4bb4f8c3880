/* The engine thread: it takes jobs, runs steps, and reports what each step made.
 * It shares nothing with other threads but the messages that these calls carry. */
#pragma once

#include "base/error.h"
#include "base/mailbox.h"
#include "cache/event.h"
#include "job/job.h"
#include "job/output.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

struct engine_settings {
    bool prefix_caching;
};

struct engine_stats {
    int running_sequences;
    int waiting_sequences;
    int unstarted_jobs; /* submitted, and in no step yet */
    int active_blocks;  /* held by sequences; cached blocks that none holds are not active */

    /* Since the start: */
    int64_t received_jobs; /* later submissions are in none of these figures yet */
    int64_t prompt_tokens; /* of the jobs that have started */
    int64_t cached_tokens; /* those of them that came from the cache */
    int64_t output_tokens;
    int64_t preemptions;
};

struct engine_output {
    uint64_t ticket;
    struct output output;
    const struct error *error; /* if set, the whole job has failed, and `output` means nothing */
};

/* Posted whenever there is news, also when the engine falls idle. Owns all that it points to. */
struct engine_report {
    struct letter letter;
    struct engine_output *outputs;
    size_t output_count;
    struct cache_event *events;
    size_t event_count;
    struct engine_stats stats;
    struct error failure; /* unless ERROR_NONE, the device has failed and the engine runs no more steps */
};

void engine_report_free(struct engine_report *report);

struct engine;

/* The model is the engine's to use until engine_stop. Reports go to `reports`. */
struct engine *engine_start(struct model *model, const struct tokenizer *tokenizer,
                            const struct engine_settings *settings, struct mailbox *reports);

/* Drops every job, and waits for the step in progress. */
void engine_stop(struct engine *engine);

/* Takes the job over. `ticket` names it in reports, and is never used twice. Jobs start in this order.
 * Tokens in the job's `progress` are replayed without being reported. */
void engine_submit(struct engine *engine, uint64_t ticket, struct job *job);

/* Drops the job, if it is still there. Outputs that were reported before the engine saw this still arrive. */
void engine_withdraw(struct engine *engine, uint64_t ticket);

/* For how long the step in progress has been running; 0 when idle. */
int64_t engine_step_age_ms(const struct engine *engine);
