/* The requester's state, and the course of one receiver. requester.c decides which course each takes. */
#pragma once

#include <sys/queue.h>

#include "base/map.h"
#include "fleet/prefill/kv_listener.h"
#include "fleet/prefill/prefill_queue.h"

enum receiver_state {
    RECEIVER_COUNTING,  /* the engine looks up what is cached */
    RECEIVER_FOLLOWING, /* another receiver fetches its next blocks */
    RECEIVER_QUEUED,
    RECEIVER_RECEIVING,
    RECEIVER_IMPORTING, /* the engine has a piece */
};

/* One job that is held back. */
struct receiver {
    struct requester *requester;
    uint64_t handle;
    enum receiver_state state;
    const struct job *job;
    struct tokens prefix; /* borrowed: the whole blocks before the prompt's last token */
    int block_count;
    int cached_blocks; /* as in a prefix_reply; the next piece starts there */
    int hit_blocks;
    int fetched_blocks;
    TAILQ_ENTRY(receiver) in_requester;

    struct receiver *leader; /* while following */
    int shared_blocks;

    char name[PREFILL_NAME_LENGTH + 1];
    struct kv_link *kv_link;
    struct watch *timeout;
    int64_t queued_ms;
};

struct requester {
    struct prefill_pool *pool;
    struct engine *engine;
    int timeout_ms;
    struct prefill_queue *prefill_queue;
    struct kv_listener *kv_listener;
    TAILQ_HEAD(, receiver) receivers;
    struct map by_handle;
    struct map queued; /* by name */
};

/* Asks the engine what is cached, and has it keep that. */
void receiver_count_cached(struct receiver *receiver);

/* Those that share no more than `blocks` with the leader count again, to decide afresh. */
void receiver_wake_followers(const struct receiver *leader, int blocks);

/* Enters a state in which the receiver gives up when its time is out. */
void receiver_start_waiting(struct receiver *receiver, enum receiver_state state);

/* Takes over the link of the prefill worker that took it, and sends the request. */
void receiver_receive(struct receiver *receiver, struct kv_link *kv_link);

/* The engine's reply to a piece. May end the receiver. */
void receiver_take_import(struct receiver *receiver, const struct prefix_reply *reply);

/* The ways to end. Each frees the receiver. */

/* Lets the job go on. It has no followers. */
void receiver_release(struct receiver *receiver);

/* Lets its followers go on too, since what they wait for will be computed here. */
void receiver_run_here(struct receiver *leader);

/* The same, with a warning. `context` is the receiver. */
void receiver_give_up(void *context, const char *reason);

/* Leaves the job to the service. */
void receiver_free(struct receiver *receiver);
