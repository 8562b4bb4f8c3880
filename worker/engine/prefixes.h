/* Serves engine.h's calls about prefixes. It belongs to the engine's thread, between steps. */
#pragma once

#include "engine/kv_cache_manager.h"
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

struct prefixes;

/* Replies go to the manager's outbox. The manager and the scheduler outlive the prefixes. */
struct prefixes *prefixes_new(struct kv_cache_manager *manager, struct scheduler *scheduler,
                              bool prefix_caching);
void prefixes_free(struct prefixes *prefixes);

/* Takes ownership of the call. An export or import waits for prefixes_copy_piece; others are answered at
 * once. */
void prefixes_call(struct prefixes *prefixes, struct prefix_call *call);

/* Serves exports and imports in order, up to the first that succeeds: the others copy nothing. Returns
 * whether there was any. Sets `failure` if the device fails. */
bool prefixes_copy_piece(struct prefixes *prefixes, struct error *failure);

/* Forgets the prefix of this handle, if there is one. */
void prefixes_release(struct prefixes *prefixes, uint64_t handle);
