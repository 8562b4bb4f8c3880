/* The KV cache manager. It has the block pool that keeps the books of the runner's KV pool and swap space,
 * and serves engine.h's calls about prefixes. It belongs to the engine's thread, between steps. */
#pragma once

#include "base/map.h"
#include "engine/report_builder.h"
#include "scheduler/scheduler.h"

enum prefix_call_kind {
    PREFIX_CALL_HOLD,
    PREFIX_CALL_EXPORT,
    PREFIX_CALL_IMPORT,
};

struct prefix_call {
    enum prefix_call_kind kind;
    uint64_t handle;
    struct hold hold;     /* to hold: with no block yet */
    struct tokens tokens; /* likewise */
    int first;            /* to export or import */
    int count;            /* likewise; an import works it out */
    struct buffer bytes;  /* to import */
    STAILQ_ENTRY(prefix_call) link;
};

struct kv_cache_manager {
    struct block_pool *pool;
    struct scheduler *scheduler; /* of that pool: the owner sets it, and it outlives the manager */
    struct runner *runner;
    struct report_builder *next_report;
    bool prefix_caching;
    struct map held; /* by handle: each prefix is the call that asked to hold it */
    STAILQ_HEAD(, prefix_call) copies;
};

/* Events and replies go to `next_report`. A manager must not move. On failure there is nothing to close. */
bool kv_cache_manager_open(struct kv_cache_manager *manager, struct runner *runner,
                           const struct engine_settings *settings, struct report_builder *next_report,
                           struct error *error);
void kv_cache_manager_close(struct kv_cache_manager *manager);

/* Takes ownership of the call. An export or import waits its turn; others are answered at once. */
void kv_cache_manager_call(struct kv_cache_manager *manager, struct prefix_call *call);

/* Serves exports and imports in order, up to the first that succeeds: the others copy nothing. Returns
 * whether there was any. Sets `failure` if the device fails. */
bool kv_cache_manager_copy_piece(struct kv_cache_manager *manager, struct error *failure);

/* Forgets the prefix of this handle, if there is one. */
void kv_cache_manager_release(struct kv_cache_manager *manager, uint64_t handle);
