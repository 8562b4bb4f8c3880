/* The blocks of one sequence's recurrent state.
 *
 * A snapshot is the state after a whole number of KV blocks, cached under the hash of the last. It is read
 * only, so a sequence whose state is a snapshot writes its next step to other blocks. That is all that it
 * costs to take a snapshot or to start from one: nothing is copied.
 *
 * Each block of a snapshot is cached, evicted and swapped by itself, and a hit needs them all.
 *
 * A zeroed table is empty. In a model without state it stays so. */
#pragma once

#include "cache/block_pool.h"

struct state_table {
    int position;     /* that the state has reached, or will have by the planned steps */
    int32_t *blocks;  /* [count] the state before the next step; none at position 0 */
    int count;        /* only a prefix's hold may have part of a state */
    int cached_count; /* unless 0, they are a snapshot */
    bool is_passed;   /* that snapshot is to be released as passed */
    int32_t *next;    /* [next_count] where the next step writes, unless it writes in place */
    int next_count;
    bool has_moved; /* a planned step writes `next` */
};

/* How many leading blocks of the snapshot under `hash` are at least as near as `residency`. */
int snapshot_count(const struct block_pool *pool, const struct digest *hash, enum residency residency);

/* block_pool_renew and block_pool_forget_passed, for each of its blocks. */
void snapshot_renew(struct block_pool *pool, const struct digest *hash);
void snapshot_forget_passed(struct block_pool *pool, const struct digest *hash);

/* Takes more of a snapshot's blocks, up to the first that is not as near as `residency`. */
void state_table_gather(struct state_table *table, struct block_pool *pool, const struct digest *hash,
                        enum residency residency);

/* Allocates blocks until it has `count`, for a snapshot that comes from elsewhere. They must be available. */
void state_table_extend(struct state_table *table, struct block_pool *pool, int count);

/* Makes the blocks a snapshot, or the start of one. Whatever writes them must have been submitted. */
void state_table_cache(struct state_table *table, struct block_pool *pool, const struct digest *hash);

/* Finds the next step somewhere to write. Rather than leave fewer than `spare` blocks available, it gives up
 * its snapshot if no one else holds that. False, with no change, if it cannot. */
bool state_table_allocate(struct state_table *table, struct block_pool *pool, int spare);

/* A step has been planned that leaves the state at `position`. */
void state_table_advance(struct state_table *table, int position);

/* Once the planned steps have been submitted: releases the blocks that the state has moved from. */
void state_table_settle(struct state_table *table, struct block_pool *pool);

/* Gives every block back. Returns whether there was any. */
bool state_table_release(struct state_table *table, struct block_pool *pool);

/* The table must hold no block. */
void state_table_free(struct state_table *table);
