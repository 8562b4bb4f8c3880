/* The engine thread: it takes jobs, runs steps, and reports what each step made.
 * It shares nothing with other threads but the messages that these calls carry. */
#pragma once

#include "base/error.h"
#include "base/mailbox.h"
#include "cache/cache_event.h"
#include "job/job.h"
#include "job/output.h"
#include "runner/runner.h"
#include "tokenizer/tokenizer.h"

struct engine_settings {
    bool prefix_caching;
    size_t swap_bytes;      /* of host memory, for blocks that leave the KV pool; needs prefix caching */
    int speculative_tokens; /* the most that are drafted for a sequence in a step */
};

struct engine_stats {
    int running_sequences;
    int waiting_sequences;
    int unstarted_jobs[PRIORITY_COUNT]; /* submitted, and in no step yet */
    int active_blocks; /* held by sequences or prefixes; cached blocks that none holds are not active */
    int rows_per_s;    /* the device's speed in large steps, smoothed; 0 until there has been one */
    uint64_t waiting_adapters; /* those of the unstarted jobs, as a set of engine/named_adapters.h */
    uint64_t running_adapters; /* those of the others */

    /* Since the start: */
    int64_t received_jobs[PRIORITY_COUNT]; /* later submissions are in none of these figures yet */
    int64_t prompt_tokens;                 /* of the jobs that have started */
    int64_t cached_tokens;                 /* those of them that came from the cache */
    int64_t output_tokens;
    int64_t preemptions;
    int64_t drafted_tokens;
    int64_t kept_tokens; /* those of them that saved a step */
};

static inline int engine_stats_unstarted(const struct engine_stats *stats) {
    return stats->unstarted_jobs[PRIORITY_INTERACTIVE] + stats->unstarted_jobs[PRIORITY_BATCH];
}

struct engine_output {
    uint64_t handle;
    struct output output;
    const struct error *error; /* if set, the whole job has failed, and `output` means nothing */
};

enum prefix_status {
    PREFIX_OK,
    PREFIX_MISSING, /* a block that the call needs is not cached, or no such prefix is held */
    PREFIX_NO_ROOM, /* running sequences need the pool */
    PREFIX_REFUSED, /* the range is no piece of the prefix, its size is wrong, or prefix caching is off */
};

/* The answer to one call about a prefix. */
struct prefix_reply {
    uint64_t handle;
    enum prefix_status status;
    int cached_blocks;   /* how many of the prefix's leading blocks are now cached, in any tier */
    int hit_blocks;      /* after a hold or import: how many a job could skip; perhaps fewer */
    int copied_blocks;   /* how many an export or import covered, if it succeeded */
    struct buffer bytes; /* what an export asked for; the reader may take it and leave it zeroed */
};

/* Posted whenever something has changed, also when the engine falls idle. Owns all that it points to. */
struct engine_report {
    struct message message;
    struct engine_output *outputs;
    size_t output_count;
    struct cache_event *events;
    size_t event_count;
    struct prefix_reply *replies;
    size_t reply_count;
    struct engine_stats stats;
    struct error failure; /* unless ERROR_NONE, the device has failed and the engine runs no more steps */
};

void engine_report_free(struct engine_report *report);

struct engine;

/* The runner is the engine's to use until engine_stop. Reports go to `reports`.
 * Fails if the settings cannot be met. */
struct engine *engine_start(struct runner *runner, const struct tokenizer *tokenizer,
                            const struct engine_settings *settings, struct mailbox *reports,
                            struct error *error);

/* Drops every job, and waits for the step in progress. */
void engine_stop(struct engine *engine);

/* Fills the `hashes` of the job and its texts, unless it has them. Any thread may call. */
void engine_hash_prompt(const struct engine *engine, struct job *job);

/* Hashes the job's prompt, and takes ownership of it. `handle` names it in reports, and is never used twice.
 * It has texts only if the model has a pooling head. Jobs of one priority start in about this order. Tokens
 * in the job's `progress` are replayed without being reported. */
void engine_submit(struct engine *engine, uint64_t handle, struct job *job);

/* Drops the job and the prefix of this handle, if they are still there. Outputs that were reported before the
 * engine saw this still arrive. */
void engine_withdraw(struct engine *engine, uint64_t handle);

/* For how long the step in progress has been running; 0 when idle. */
int64_t engine_step_age_ms(const struct engine *engine);

/* Moving cached blocks between workers whose model fingerprint, block size and medium are equal.
 *
 * A prefix is the first whole blocks of a job's prompt; of a windowed cache group, only those of the window
 * before its end. With recurrent state, the blocks of its snapshot count as further blocks after those
 * (cache_groups_prefix_parts). A piece has its blocks of group 0, then any of group 1, and so on, then any of
 * the snapshot. Each call below gets one prefix_reply under its handle, unless the device has failed. Exports
 * and imports are served in order, and at most one that succeeds between two steps. */

/* The size of a block in all groups, and the most blocks in one export or import: at least 1, and about 16
 * MiB. */
size_t engine_block_bytes(const struct engine *engine);
int engine_piece_blocks(const struct engine *engine);

/* How many blocks of a prompt are worth bringing from another worker. */
int engine_prefix_blocks(const struct engine *engine, int prompt_length);

/* Asks how much of a prefix is cached, and names it by `handle`, in place of any that had it. Copies what it
 * needs of the job, which has its hashes. The cached blocks, and those that are imported, are kept from
 * eviction until a job with the same handle starts, or until engine_withdraw. They are let go sooner only for
 * a more urgent job, if a running sequence would be preempted for them, or if nothing else could run. */
void engine_hold_prefix(struct engine *engine, uint64_t handle, const struct job *job, int block_count);

/* Asks for the bytes of `count` blocks of a held prefix, from block `first` on. */
void engine_export_blocks(struct engine *engine, uint64_t handle, int first, int count);

/* Caches blocks of a held prefix, from block `first` on: all that it lacks of them, or none. Takes over
 * `bytes`, which an export gave, and leaves it empty. */
void engine_import_blocks(struct engine *engine, uint64_t handle, int first, struct buffer *bytes);
