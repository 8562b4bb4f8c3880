#include "fleet/prefill/receiver.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "fleet/prefill/prefill_request.h"

static void leave_queue(struct receiver *receiver) {
    if (map_remove(&receiver->requester->queued, receiver->name, PREFILL_NAME_LENGTH)) {
        prefill_queue_remove(receiver->requester->prefill_queue, receiver->name, receiver->job->priority);
    }
}

static void stop_timeout(struct receiver *receiver) {
    watch_free(receiver->timeout);
    receiver->timeout = NULL;
}

void receiver_free(struct receiver *receiver) {
    TAILQ_REMOVE(&receiver->requester->receivers, receiver, in_requester);
    map_remove(&receiver->requester->by_handle, &receiver->handle, sizeof receiver->handle);
    leave_queue(receiver);
    stop_timeout(receiver);
    kv_link_free(receiver->kv_link);
    free(receiver);
}

void receiver_count_cached(struct receiver *receiver) {
    receiver->state = RECEIVER_COUNTING;
    receiver->leader = NULL;
    engine_hold_prefix(receiver->requester->engine, receiver->handle, receiver->job, receiver->block_count);
}

void receiver_wake_followers(const struct receiver *leader, int blocks) {
    struct receiver *receiver;
    TAILQ_FOREACH (receiver, &leader->requester->receivers, in_requester) {
        if (receiver->leader == leader && receiver->shared_blocks <= blocks) {
            receiver_count_cached(receiver);
        }
    }
}

void receiver_release(struct receiver *receiver) {
    const struct prefill_pool *pool = receiver->requester->pool;
    uint64_t handle = receiver->handle;
    int fetched_tokens = receiver->fetched_blocks * pool->info->block_size;
    receiver_free(receiver);
    service_release(pool->service, handle, fetched_tokens);
}

void receiver_run_here(struct receiver *leader) {
    struct receiver *next;
    for (struct receiver *receiver = TAILQ_FIRST(&leader->requester->receivers); receiver; receiver = next) {
        next = TAILQ_NEXT(receiver, in_requester);
        if (receiver->leader == leader) {
            receiver_release(receiver);
        }
    }
    receiver_release(leader);
}

void receiver_give_up(void *context, const char *reason) {
    struct receiver *receiver = context;
    receiver->requester->pool->failed_prefills++;
    log_warning("a remote prefill ends after %d blocks, and the other %d are computed here: %s",
                receiver->fetched_blocks, receiver->block_count - receiver->hit_blocks, reason);
    receiver_run_here(receiver);
}

static void on_timeout(void *context) {
    struct receiver *receiver = context;
    receiver_give_up(receiver, receiver->kv_link ? "the next blocks are late (--remote-prefill-timeout-ms)"
                                                 : "no prefill worker has connected in time");
}

void receiver_start_waiting(struct receiver *receiver, enum receiver_state state) {
    receiver->state = state;
    stop_timeout(receiver);
    receiver->timeout = watch_timer(receiver->requester->pool->loop, on_timeout, receiver);
    watch_schedule(receiver->timeout, receiver->requester->timeout_ms);
}

static void expect_piece(struct receiver *receiver) {
    const struct engine *engine = receiver->requester->engine;
    int most_blocks = MIN(engine_piece_blocks(engine), receiver->block_count - receiver->cached_blocks);
    kv_link_expect(receiver->kv_link, FRAME_BLOCKS, most_blocks * engine_block_bytes(engine));
    receiver_start_waiting(receiver, RECEIVER_RECEIVING);
}

/* The engine checks the piece's size. */
static void on_piece(void *context, struct buffer *piece) {
    struct receiver *receiver = context;
    receiver->state = RECEIVER_IMPORTING;
    stop_timeout(receiver);
    engine_import_blocks(receiver->requester->engine, receiver->handle, receiver->cached_blocks, piece);
}

void receiver_receive(struct receiver *receiver, struct kv_link *kv_link) {
    static const struct kv_link_listener listener = {.on_frame = on_piece, .on_broken = receiver_give_up};
    leave_queue(receiver);
    receiver->kv_link = kv_link;
    kv_link_hand_over(kv_link, &listener, receiver);

    struct prefill_request prefill_request = {
        receiver->cached_blocks, engine_piece_blocks(receiver->requester->engine), receiver->job->priority,
        receiver->job->cache_salt, receiver->prefix};
    if (receiver->job->adapter > 0) {
        prefill_request.adapter_digest =
            *named_adapter_digest(receiver->requester->pool->info, receiver->job->adapter);
    }
    struct buffer bytes = {0};
    prefill_request_write(&bytes, &prefill_request);
    kv_link_send(kv_link, FRAME_REQUEST, &bytes);
    expect_piece(receiver);
}

void receiver_take_import(struct receiver *receiver, const struct prefix_reply *reply) {
    struct prefill_pool *pool = receiver->requester->pool;
    if (reply->status != PREFIX_OK) {
        receiver_give_up(receiver, reply->status == PREFIX_REFUSED ? "a piece has a wrong size"
                                                                   : "the KV pool is full");
        return;
    }
    pool->blocks += reply->copied_blocks;
    receiver->fetched_blocks += reply->copied_blocks;
    receiver->cached_blocks += reply->copied_blocks;
    receiver->hit_blocks = MIN(reply->hit_blocks, receiver->cached_blocks);
    receiver_wake_followers(receiver, receiver->cached_blocks);
    if (receiver->cached_blocks < receiver->block_count) {
        expect_piece(receiver);
        return;
    }
    pool->prefills++;
    log_debug("a remote prefill brought %d blocks in %ld ms", receiver->fetched_blocks,
              clock_monotonic_ms() - receiver->queued_ms);
    receiver_release(receiver);
}
