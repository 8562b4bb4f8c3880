#include "fleet/prefill/errand.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "fleet/prefill/order.h"

static void leave_queue(struct errand *errand) {
    if (map_remove(&errand->requester->queued, errand->name, ERRAND_NAME_LENGTH)) {
        offers_remove(errand->requester->offers, errand->name, errand->job->priority);
    }
}

static void stop_timeout(struct errand *errand) {
    watch_free(errand->timeout);
    errand->timeout = NULL;
}

void errand_free(struct errand *errand) {
    TAILQ_REMOVE(&errand->requester->errands, errand, in_requester);
    map_remove(&errand->requester->by_ticket, &errand->ticket, sizeof errand->ticket);
    leave_queue(errand);
    stop_timeout(errand);
    link_free(errand->link);
    free(errand);
}

void errand_count_cached(struct errand *errand) {
    errand->state = ERRAND_COUNTING;
    errand->leader = NULL;
    engine_hold_chain(errand->requester->engine, errand->ticket, errand->job, errand->block_count);
}

void errand_wake_followers(const struct errand *leader, int blocks) {
    struct errand *errand;
    TAILQ_FOREACH (errand, &leader->requester->errands, in_requester) {
        if (errand->leader == leader && errand->shared_blocks <= blocks) {
            errand_count_cached(errand);
        }
    }
}

void errand_release(struct errand *errand) {
    const struct prefill_pool *pool = errand->requester->pool;
    uint64_t ticket = errand->ticket;
    int fetched_tokens = errand->fetched_blocks * pool->facts->block_size;
    errand_free(errand);
    service_release(pool->service, ticket, fetched_tokens);
}

void errand_run_here(struct errand *leader) {
    struct errand *next;
    for (struct errand *errand = TAILQ_FIRST(&leader->requester->errands); errand; errand = next) {
        next = TAILQ_NEXT(errand, in_requester);
        if (errand->leader == leader) {
            errand_release(errand);
        }
    }
    errand_release(leader);
}

void errand_give_up(void *context, const char *reason) {
    struct errand *errand = context;
    errand->requester->pool->failed_prefills++;
    log_warning("a remote prefill ends after %d blocks, and the other %d are computed here: %s",
                errand->fetched_blocks, errand->block_count - errand->cached_blocks, reason);
    errand_run_here(errand);
}

static void on_timeout(void *context) {
    struct errand *errand = context;
    errand_give_up(errand, errand->link ? "the next blocks are late (--remote-prefill-timeout-ms)"
                                        : "no prefill worker has connected in time");
}

void errand_start_waiting(struct errand *errand, enum errand_state state) {
    errand->state = state;
    stop_timeout(errand);
    errand->timeout = watch_timer(errand->requester->pool->loop, on_timeout, errand);
    watch_schedule(errand->timeout, errand->requester->timeout_ms);
}

static void expect_piece(struct errand *errand) {
    const struct engine *engine = errand->requester->engine;
    int most_blocks = MIN(engine_piece_blocks(engine), errand->block_count - errand->next_block);
    link_expect(errand->link, FRAME_BLOCKS, most_blocks * engine_block_bytes(engine));
    errand_start_waiting(errand, ERRAND_RECEIVING);
}

/* The engine checks the piece's size. */
static void on_piece(void *context, struct buffer *piece) {
    struct errand *errand = context;
    struct engine *engine = errand->requester->engine;
    int first = errand->next_block;
    errand->next_block += (int)(piece->length / engine_block_bytes(engine));
    errand->state = ERRAND_IMPORTING;
    stop_timeout(errand);
    engine_import_blocks(engine, errand->ticket, first, piece);
}

void errand_receive(struct errand *errand, struct link *link) {
    static const struct link_listener listener = {.on_frame = on_piece, .on_broken = errand_give_up};
    leave_queue(errand);
    errand->link = link;
    errand->next_block = errand->cached_blocks;
    link_hand_over(link, &listener, errand);

    struct order order = {errand->next_block, engine_piece_blocks(errand->requester->engine),
                          errand->job->priority, errand->job->cache_salt, errand->chain};
    if (errand->job->adapter > 0) {
        order.adapter_digest = *named_adapter_digest(errand->requester->pool->facts, errand->job->adapter);
    }
    struct buffer bytes = {0};
    order_write(&bytes, &order);
    link_send(link, FRAME_ORDER, &bytes);
    expect_piece(errand);
}

void errand_take_import(struct errand *errand, const struct chain_reply *reply) {
    struct prefill_pool *pool = errand->requester->pool;
    if (reply->status != CHAIN_OK) {
        errand_give_up(errand,
                       reply->status == CHAIN_REFUSED ? "a piece has a wrong size" : "the KV pool is full");
        return;
    }
    int arrived = errand->next_block - errand->cached_blocks;
    pool->blocks += arrived;
    errand->fetched_blocks += arrived;
    errand->cached_blocks = errand->next_block;
    errand_wake_followers(errand, errand->cached_blocks);
    if (errand->cached_blocks < errand->block_count) {
        expect_piece(errand);
        return;
    }
    pool->prefills++;
    log_debug("a remote prefill brought %d blocks in %ld ms", errand->fetched_blocks,
              clock_monotonic_ms() - errand->queued_ms);
    errand_release(errand);
}
