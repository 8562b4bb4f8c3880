/* An engine on the CPU back end with a tiny random model, and a record of all that it reports. */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>

#include "engine/engine.h"
#include "tests/support/cache_mirror.h"
#include "tests/support/folder.h"

enum {
    RIG_BLOCK_SIZE = 16,
    RIG_CONTEXT_LENGTH = 4096,
    RIG_WINDOW_BLOCKS = 2,
    RIG_STATE_BLOCKS = 5,
    MAX_RIG_CHOICES = 8,
    MAX_RIG_REPLIES = 8
};

/* A number left at 0 takes the default beside it. */
struct rig_settings {
    struct backend *backend; /* a new CPU one; the rig owns it */
    int rows;                /* 256 */
    int spans;               /* 16 */
    int positions;           /* RIG_CONTEXT_LENGTH */
    int block_count;         /* 256 */
    int threads;             /* 1 */
    int host_blocks;         /* none */
    int speculative_tokens;  /* none */
    bool overlaps_steps;
    bool packs_later;
    bool no_prefix_caching;
    bool gated;       /* a step ends only when the test lets it */
    int failing_step; /* the device fails in this one, counting from 1 */
};

/* What was reported of one choice. */
struct answer {
    struct tokens tokens;
    struct buffer text;
    struct buffer transcript; /* a line for each output, with all that must not depend on how it was run */
    enum finish_reason finish;
    int32_t stop_token;
    struct buffer stop_string;
};

/* What was reported of one job. */
struct outcome {
    uint64_t handle;
    struct answer answers[MAX_RIG_CHOICES];
    int cached_tokens;
    struct error error;
    bool ended;
};

/* Stands between the engine and the back end's `wait`. */
struct gate {
    struct backend_ops ops;
    const struct backend_ops *real_ops;
    sem_t permits;
    atomic_bool closed;
    int failing_step;
    int step_count;
};

struct rig {
    struct gate gate;
    struct backend *backend;
    struct runner *runner;
    struct tokenizer *tokenizer;
    struct mailbox *reports;
    struct engine *engine;

    struct outcome **outcomes; /* by handle */
    size_t outcome_count;
    size_t outcome_capacity;
    struct engine_stats stats;
    struct error failure;
    struct cache_mirror mirror;
    struct prefix_reply replies[MAX_RIG_REPLIES]; /* read, and not yet taken */
    int reply_count;
};

/* A group's set-up, for folder_tear_down: the state is the folder of the tiny model. */
int rig_write_model(void **state);
/* The same for a Gemma 3 with three cache groups, whose two windows reach RIG_WINDOW_BLOCKS back. */
int rig_write_windowed_model(void **state);
/* The same for a Qwen3.5 whose first and last layers are recurrent, with a state of RIG_STATE_BLOCKS. */
int rig_write_hybrid_model(void **state);

struct rig *rig_start(const char *directory, struct rig_settings settings);
void rig_stop(struct rig *rig);

/* For a gated rig: lets `count` more steps end, or all. */
void rig_allow_steps(struct rig *rig, int count);
void rig_open_gate(struct rig *rig);

/* A greedy job of one choice that nothing stops early. Equal seeds give prompts that start alike. */
struct job *rig_job(unsigned prompt_seed, int prompt_length, int max_tokens);
/* It samples one token over and over, until a penalty lets others in. */
struct job *rig_repetitive_job(void);
void rig_add_stop_string(struct job *job, const char *text);
void rig_add_bias(struct job *job, int32_t token, float bias);

/* The outcome fills as reports are read, and lasts as long as the rig. */
struct outcome *rig_submit(struct rig *rig, struct job *job);

/* Waits for one report, and checks and records it. */
void rig_read_report(struct rig *rig);

/* Reads reports until the job has ended. */
struct outcome *rig_await(struct rig *rig, struct outcome *outcome);
struct outcome *rig_run(struct rig *rig, struct job *job);

/* Reads reports until there is a reply. The caller frees its bytes. */
struct prefix_reply rig_take_reply(struct rig *rig);

/* Reads reports until no job is left, and checks that no block is held. */
void rig_await_idle(struct rig *rig);

void assert_same_answers(const struct outcome *actual, const struct outcome *expected);
