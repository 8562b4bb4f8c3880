/* A scheduler that drives a simulated device, with every promise between the two checked at every step.
 *
 * The device has two layers. The first stores each token with its position; the second stores a hash of all
 * that its row reads of the first; a sample comes from a hash of all that its row reads of the second. So a
 * sample is right only if every row before it read the right blocks, and each is compared with the hash that
 * its sequence's own tokens give.
 *
 * Each of the settings' `windows` puts two sliding layers before those, in a cache group of their own. With
 * `state_blocks`, a recurrent layer comes first: each block of its state is a hash of all the rows so far. */
#pragma once

#include "scheduler/scheduler.h"
#include "tests/support/cache_mirror.h"

enum {
    SIMULATED_BLOCK_SIZE = 4,
    SIMULATED_LAYERS = 2, /* in a block */
    MAX_SIMULATED_WINDOWS = 2,
    MAX_SIMULATED_STATE_BLOCKS = 8,
    SIMULATED_VOCABULARY = 2, /* so that sequences often agree by chance */
    MAX_SIMULATED_SEQUENCES = 256,
    MAX_SIMULATED_ROWS = 64,
    SIMULATED_HOLDS = 3
};

struct simulation_settings {
    int block_count;
    int rows;
    int spans;
    bool overlaps_steps;
    bool prefix_caching;
    int host_slots;
    struct speculation speculation;
    int windows[MAX_SIMULATED_WINDOWS]; /* the longest first, up to the first 0 */
    int state_blocks;
};

struct simulated_sequence {
    struct sequence sequence;
    int stop_length; /* where it ends, which the scheduler foresees only if that is max_length */
    uint64_t seed;   /* sequences with equal tokens and seeds sample alike */
    bool live;
};

struct simulation {
    struct simulation_settings settings;
    struct cache_groups groups;
    struct cache_mirror mirror;
    struct block_pool *pool;
    struct scheduler *scheduler;
    struct simulated_sequence sequences[MAX_SIMULATED_SEQUENCES];
    struct hold holds[SIMULATED_HOLDS];
    enum priority priority; /* of the sequences and holds that are added next */
    int sequence_count;
    int live_count;
    int step_count;
    int row_count; /* of all steps */
    int kept_drafts;
    int exports;
    int imports;

    uint64_t *slots[SIMULATED_LAYERS]; /* [block_count * block size] */
    int *written_in_step;              /* likewise */
    uint64_t *host[SIMULATED_LAYERS];  /* [host_slots * block size] */
    struct plan *in_flight;
    uint64_t outputs[MAX_SIMULATED_ROWS];       /* the hashes of the latest step's output rows */
    uint64_t sample_hashes[MAX_SIMULATED_ROWS]; /* the hashes behind the latest samples */
    int32_t sampled[MAX_SIMULATED_ROWS];
};

/* The groups that a simulation with these settings has. */
struct cache_groups simulation_groups(const struct simulation_settings *settings);

struct simulation *simulation_new(const struct simulation_settings *settings);

/* Also checks that no block is left held, and that the events describe exactly what is cached. */
void simulation_free(struct simulation *simulation);

struct simulated_sequence *simulation_add(struct simulation *simulation, const int32_t *prompt,
                                          int prompt_length, int max_tokens);
/* With a prompt that shares nothing with any other. */
struct simulated_sequence *simulation_add_unique(struct simulation *simulation, int prompt_length,
                                                 int max_tokens);
/* Prompts with the same `start` have their first `shared` tokens in common. */
struct sequence *simulation_add_branch(struct simulation *simulation, int start, int shared, int length,
                                       int max_tokens);
/* Adds one of those for a single token, and finishes. Returns how many of its tokens came from the cache. */
int simulation_run_branch(struct simulation *simulation, int start, int shared, int length);
/* Adds a batch sequence, after `steps` a long interactive one that must preempt it, and finishes. Returns how
 * many positions the first had computed by then. */
int simulation_preempt_after(struct simulation *simulation, int steps);
void simulation_remove(struct simulation *simulation, struct simulated_sequence *simulated);

/* Makes a hold give up what it has, and take what is cached of `tokens`. */
void simulation_hold(struct simulation *simulation, struct hold *hold, const struct tokens *tokens);

/* Returns the plan that it ran, or NULL. */
const struct plan *simulation_step(struct simulation *simulation);

/* Steps until every sequence has ended. */
void simulation_finish(struct simulation *simulation);
