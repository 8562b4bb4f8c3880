#include "fleet/prefill/requester.h"

#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "engine/named_adapters.h"
#include "fleet/prefill/kv_listener.h"
#include "fleet/prefill/prefill_request.h"

enum receiver_state {
    RECEIVER_COUNTING,  /* the engine looks up what is cached */
    RECEIVER_FOLLOWING, /* another receiver fetches its next blocks */
    RECEIVER_QUEUED,
    RECEIVER_RECEIVING,
    RECEIVER_IMPORTING, /* the engine has a piece */
};

/* The KV receiver of one job that is held back. */
struct receiver {
    struct requester *requester;
    uint64_t handle;
    enum receiver_state state;
    const struct job *job;
    struct tokens prefix; /* borrowed: engine_prefix_blocks of the prompt */
    int block_count;
    int part_count;    /* with the blocks of its snapshot, if the model has recurrent state */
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

static void leave_queue(struct receiver *receiver) {
    if (map_remove(&receiver->requester->queued, receiver->name, PREFILL_NAME_LENGTH)) {
        prefill_queue_remove(receiver->requester->prefill_queue, receiver->name, receiver->job->priority);
    }
}

static void stop_timeout(struct receiver *receiver) {
    watch_free(receiver->timeout);
    receiver->timeout = NULL;
}

/* Leaves the job to the service. */
static void receiver_free(struct receiver *receiver) {
    TAILQ_REMOVE(&receiver->requester->receivers, receiver, in_requester);
    map_remove(&receiver->requester->by_handle, &receiver->handle, sizeof receiver->handle);
    leave_queue(receiver);
    stop_timeout(receiver);
    kv_link_free(receiver->kv_link);
    free(receiver);
}

/* Asks the engine what is cached, and has it keep that. */
static void receiver_count_cached(struct receiver *receiver) {
    receiver->state = RECEIVER_COUNTING;
    receiver->leader = NULL;
    engine_hold_prefix(receiver->requester->engine, receiver->handle, receiver->job, receiver->block_count);
}

/* Those that share no more than `blocks` with the leader count again, to decide afresh. */
static void receiver_wake_followers(const struct receiver *leader, int blocks) {
    struct receiver *receiver;
    TAILQ_FOREACH (receiver, &leader->requester->receivers, in_requester) {
        if (receiver->leader == leader && receiver->shared_blocks <= blocks) {
            receiver_count_cached(receiver);
        }
    }
}

/* Frees the receiver, which has no followers, and lets its job go on. */
static void receiver_release(struct receiver *receiver) {
    const struct prefill_pool *pool = receiver->requester->pool;
    uint64_t handle = receiver->handle;
    int fetched_tokens = receiver->fetched_blocks * pool->info->block_size;
    receiver_free(receiver);
    service_release(pool->service, handle, fetched_tokens);
}

/* Releases its followers too, since what they wait for will be computed here. */
static void receiver_run_here(struct receiver *leader) {
    struct receiver *next;
    for (struct receiver *receiver = TAILQ_FIRST(&leader->requester->receivers); receiver; receiver = next) {
        next = TAILQ_NEXT(receiver, in_requester);
        if (receiver->leader == leader) {
            receiver_release(receiver);
        }
    }
    receiver_release(leader);
}

/* The same, with a warning. */
static void receiver_give_up(void *context, const char *reason) {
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

/* Enters a state in which the receiver gives up when its time is out. */
static void receiver_start_waiting(struct receiver *receiver, enum receiver_state state) {
    receiver->state = state;
    stop_timeout(receiver);
    receiver->timeout = watch_timer(receiver->requester->pool->loop, on_timeout, receiver);
    watch_schedule(receiver->timeout, receiver->requester->timeout_ms);
}

static void expect_piece(struct receiver *receiver) {
    const struct engine *engine = receiver->requester->engine;
    int most_blocks = MIN(engine_piece_blocks(engine), receiver->part_count - receiver->cached_blocks);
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

/* Takes over the link of the prefill worker that took it, and sends the request. */
static void receiver_receive(struct receiver *receiver, struct kv_link *kv_link) {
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

/* The engine's reply to a piece. May free the receiver. */
static void receiver_take_import(struct receiver *receiver, const struct prefix_reply *reply) {
    struct prefill_pool *pool = receiver->requester->pool;
    if (reply->status != PREFIX_OK) {
        receiver_give_up(receiver, reply->status == PREFIX_REFUSED ? "a piece has a wrong size"
                                                                   : "the KV pool is full");
        return;
    }
    pool->blocks += reply->copied_blocks;
    receiver->cached_blocks += reply->copied_blocks;
    int hit_blocks = MIN(reply->hit_blocks, receiver->cached_blocks);
    /* A snapshot also saves the blocks that were here without one, and until it is whole nothing is saved. */
    bool has_state = receiver->part_count > receiver->block_count;
    receiver->fetched_blocks += has_state ? MAX(hit_blocks - receiver->hit_blocks, 0) : reply->copied_blocks;
    receiver->hit_blocks = hit_blocks;
    receiver_wake_followers(receiver, receiver->cached_blocks);
    if (receiver->cached_blocks < receiver->part_count) {
        expect_piece(receiver);
        return;
    }
    pool->prefills++;
    log_debug("a remote prefill brought %d blocks in %ld ms", receiver->fetched_blocks,
              clock_monotonic_ms() - receiver->queued_ms);
    receiver_release(receiver);
}

static struct receiver *find_receiver(const struct requester *requester, uint64_t handle) {
    return map_get(&requester->by_handle, &handle, sizeof handle);
}

static struct receiver *find_queued(const struct requester *requester, const char *name) {
    return map_get(&requester->queued, name, PREFILL_NAME_LENGTH);
}

static bool shares_block(const struct receiver *left, const struct receiver *right, int index) {
    return memcmp(&left->job->hashes.items[index], &right->job->hashes.items[index], DIGEST_BYTES) == 0;
}

/* Starts to follow a receiver that fetches this one's next block, unless that is less urgent. */
static bool follow(struct receiver *receiver) {
    struct receiver *leader;
    TAILQ_FOREACH (leader, &receiver->requester->receivers, in_requester) {
        if (leader->state < RECEIVER_QUEUED || leader->job->priority > receiver->job->priority) {
            continue;
        }
        int first = MAX(receiver->cached_blocks, leader->cached_blocks);
        int end = first;
        while (end < MIN(receiver->block_count, leader->block_count) && shares_block(receiver, leader, end)) {
            end++;
        }
        if (leader->block_count == receiver->block_count &&
            shares_block(receiver, leader, receiver->block_count - 1)) {
            end = receiver->part_count; /* they share any snapshot too */
        }
        if (end > first) {
            receiver->state = RECEIVER_FOLLOWING;
            receiver->leader = leader;
            receiver->shared_blocks = end;
            return true;
        }
    }
    return false;
}

static bool enqueue(struct receiver *receiver) {
    char *name = random_id_new("", PREFILL_NAME_LENGTH / 2);
    memcpy(receiver->name, name, PREFILL_NAME_LENGTH + 1);
    free(name);
    if (!prefill_queue_add(receiver->requester->prefill_queue, receiver->name, receiver->job->priority)) {
        return false;
    }
    map_put(&receiver->requester->queued, receiver->name, PREFILL_NAME_LENGTH, receiver);
    receiver->queued_ms = clock_monotonic_ms();
    receiver_start_waiting(receiver, RECEIVER_QUEUED);
    return true;
}

static void decide(struct receiver *receiver, const struct prefix_reply *reply) {
    const struct requester *requester = receiver->requester;
    int uncached_tokens =
        (int)receiver->job->prompt.count - reply->hit_blocks * requester->pool->info->block_size;
    receiver->cached_blocks = reply->cached_blocks;
    receiver->hit_blocks = reply->hit_blocks;
    bool is_long = reply->cached_blocks < receiver->part_count &&
                   prefill_queue_would_take(requester->prefill_queue, uncached_tokens);
    if (!is_long || !(follow(receiver) || enqueue(receiver))) {
        receiver_release(receiver);
    }
}

static bool hold_back(void *context, uint64_t handle, const struct job *job) {
    struct requester *requester = context;
    size_t block_size = requester->pool->info->block_size;
    size_t block_count = job->texts ? 0 : engine_prefix_blocks(requester->engine, (int)job->prompt.count);
    if (block_count == 0 || !prefill_queue_would_take(requester->prefill_queue, (int)job->prompt.count)) {
        return false;
    }
    struct receiver *receiver = memory_new(1, sizeof *receiver);
    receiver->requester = requester;
    receiver->handle = handle;
    receiver->job = job;
    receiver->prefix = (struct tokens){.ids = job->prompt.ids, .count = block_count * block_size};
    receiver->block_count = (int)block_count;
    receiver->part_count =
        cache_groups_prefix_parts(&requester->pool->info->cache_groups, receiver->block_count);
    TAILQ_INSERT_TAIL(&requester->receivers, receiver, in_requester);
    map_put(&requester->by_handle, &handle, sizeof handle, receiver);
    receiver_count_cached(receiver);
    return true;
}

static void on_withdrawn(void *requester, uint64_t handle) {
    struct receiver *receiver = find_receiver(requester, handle);
    receiver_wake_followers(receiver, receiver->part_count);
    receiver_free(receiver);
}

static void on_declined(void *requester, const char *name) {
    struct receiver *receiver = find_queued(requester, name);
    if (receiver) {
        receiver_run_here(receiver);
    }
}

static void on_gone(void *requester, const char *name) {
    struct receiver *receiver = find_queued(requester, name);
    if (receiver) {
        watch_schedule(receiver->timeout, HANDSHAKE_TIMEOUT_MS);
    }
}

static struct receiver *first_queued(const struct requester *requester) {
    struct receiver *receiver = TAILQ_FIRST(&requester->receivers);
    while (receiver && receiver->state != RECEIVER_QUEUED) {
        receiver = TAILQ_NEXT(receiver, in_requester);
    }
    return receiver;
}

static void on_no_workers(void *requester, const char *reason) {
    struct receiver *receiver;
    while ((receiver = first_queued(requester))) {
        receiver_give_up(receiver, reason);
    }
}

static void on_authenticated(void *context, struct kv_link *kv_link, const char *name) {
    struct requester *requester = context;
    struct receiver *receiver = find_queued(requester, name);
    if (receiver) {
        receiver_receive(receiver, kv_link);
    } else {
        kv_link_free(kv_link);
    }
}

static void on_prefix_reply(void *requester, struct prefix_reply *reply) {
    struct receiver *receiver = find_receiver(requester, reply->handle);
    if (receiver && receiver->state == RECEIVER_COUNTING) {
        decide(receiver, reply);
    } else if (receiver) {
        receiver_take_import(receiver, reply);
    }
}

struct requester *requester_new(struct prefill_pool *pool, const struct tcp_port *tcp_port,
                                const struct prefill_queue_settings *settings, struct error *error) {
    static const struct prefill_queue_listener listener = {on_declined, on_gone, on_no_workers};
    struct requester *requester = memory_new(1, sizeof *requester);
    *requester = (struct requester){pool, service_engine(pool->service), settings->timeout_ms};
    TAILQ_INIT(&requester->receivers);
    requester->prefill_queue = prefill_queue_new(pool, settings, &listener, requester, error);
    if (!requester->prefill_queue) {
        free(requester);
        return NULL;
    }
    requester->kv_listener =
        kv_listener_new(pool->loop, tcp_port, &pool->credentials, on_authenticated, requester);
    service_set_connector(pool->service,
                          &(struct kv_connector){requester, on_prefix_reply, hold_back, on_withdrawn});
    return requester;
}

void requester_free(struct requester *requester) {
    if (!requester) {
        return;
    }
    for (struct receiver *receiver = TAILQ_FIRST(&requester->receivers), *next; receiver; receiver = next) {
        next = TAILQ_NEXT(receiver, in_requester);
        receiver_free(receiver);
    }
    kv_listener_free(requester->kv_listener);
    prefill_queue_free(requester->prefill_queue);
    map_free(&requester->by_handle, NULL);
    map_free(&requester->queued, NULL);
    free(requester);
}
