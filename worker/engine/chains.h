/* Serves engine.h's calls about chains. It belongs to the engine's thread, between steps. */
#pragma once

#include "engine/store.h"
#include "scheduler/scheduler.h"

enum chain_call_kind {
    CHAIN_CALL_HOLD,
    CHAIN_CALL_EXPORT,
    CHAIN_CALL_IMPORT,
};

struct chain_call {
    enum chain_call_kind kind;
    uint64_t ticket;
    struct hold hold;     /* to hold: with no block yet */
    struct tokens tokens; /* likewise */
    int first;            /* to export or import */
    int count;            /* to export */
    struct buffer bytes;  /* to import */
    STAILQ_ENTRY(chain_call) link;
};

struct chains;

/* Replies go to the store's `news`. The store and the scheduler outlive the chains. */
struct chains *chains_new(struct kv_store *store, struct scheduler *scheduler, bool prefix_caching);
void chains_free(struct chains *chains);

/* Takes the call over. An export or import waits for chains_copy_piece; others are answered at once. */
void chains_call(struct chains *chains, struct chain_call *call);

/* Serves exports and imports in order, up to the first that succeeds: the others copy nothing. Returns
 * whether there was any. Sets `failure` if the device fails. */
bool chains_copy_piece(struct chains *chains, struct error *failure);

/* Forgets the chain of this ticket, if there is one. */
void chains_release(struct chains *chains, uint64_t ticket);
