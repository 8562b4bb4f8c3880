/* The requester's state, and the course of one errand. requester.c decides which course each takes. */
#pragma once

#include <sys/queue.h>

#include "base/map.h"
#include "fleet/prefill/offers.h"
#include "fleet/prefill/reception.h"

enum errand_state {
    ERRAND_COUNTING,  /* the engine looks up what is cached */
    ERRAND_FOLLOWING, /* another errand fetches its next blocks */
    ERRAND_QUEUED,
    ERRAND_RECEIVING,
    ERRAND_IMPORTING, /* the engine has a piece */
};

/* One job that is held back. */
struct errand {
    struct requester *requester;
    uint64_t ticket;
    enum errand_state state;
    const struct job *job;
    struct tokens chain; /* borrowed: the whole blocks before the prompt's last token */
    int block_count;
    int cached_blocks;
    int fetched_blocks;
    TAILQ_ENTRY(errand) in_requester;

    struct errand *leader; /* while following */
    int shared_blocks;

    char name[ERRAND_NAME_LENGTH + 1];
    struct link *link;
    int next_block; /* of the link */
    struct watch *timeout;
    int64_t queued_ms;
};

struct requester {
    struct prefill_pool *pool;
    struct engine *engine;
    int timeout_ms;
    struct offers *offers;
    struct reception *reception;
    TAILQ_HEAD(, errand) errands;
    struct map by_ticket;
    struct map queued; /* by name */
};

/* Asks the engine what is cached, and has it keep that. */
void errand_count_cached(struct errand *errand);

/* Those that share no more than `blocks` with the leader count again, to decide afresh. */
void errand_wake_followers(const struct errand *leader, int blocks);

/* Enters a state in which the errand gives up when its time is out. */
void errand_start_waiting(struct errand *errand, enum errand_state state);

/* Takes over the link of the prefill worker that took it, and sends the order. */
void errand_receive(struct errand *errand, struct link *link);

/* The engine's reply to a piece. May end the errand. */
void errand_take_import(struct errand *errand, const struct chain_reply *reply);

/* The ways to end. Each frees the errand. */

/* Lets the job go on. It has no followers. */
void errand_release(struct errand *errand);

/* Lets its followers go on too, since what they wait for will be computed here. */
void errand_run_here(struct errand *leader);

/* The same, with a warning. `context` is the errand. */
void errand_give_up(void *context, const char *reason);

/* Leaves the job to the service. */
void errand_free(struct errand *errand);
