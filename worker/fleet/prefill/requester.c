#include "fleet/prefill/requester.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random_id.h"
#include "fleet/prefill/receiver.h"

static struct receiver *find_receiver(const struct requester *requester, uint64_t handle) {
    return map_get(&requester->by_handle, &handle, sizeof handle);
}

static struct receiver *find_queued(const struct requester *requester, const char *name) {
    return map_get(&requester->queued, name, PREFILL_NAME_LENGTH);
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
        while (end < MIN(receiver->block_count, leader->block_count) &&
               memcmp(&receiver->job->hashes.items[end], &leader->job->hashes.items[end], DIGEST_BYTES) ==
                   0) {
            end++;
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
    bool is_long = reply->cached_blocks < receiver->block_count &&
                   prefill_queue_would_take(requester->prefill_queue, uncached_tokens);
    if (!is_long || !(follow(receiver) || enqueue(receiver))) {
        receiver_release(receiver);
    }
}

static bool hold_back(void *context, uint64_t handle, const struct job *job) {
    struct requester *requester = context;
    size_t block_size = requester->pool->info->block_size;
    size_t block_count = job->texts ? 0 : (job->prompt.count - 1) / block_size;
    if (block_count == 0 || !prefill_queue_would_take(requester->prefill_queue, (int)job->prompt.count)) {
        return false;
    }
    struct receiver *receiver = memory_new(1, sizeof *receiver);
    receiver->requester = requester;
    receiver->handle = handle;
    receiver->job = job;
    receiver->prefix = (struct tokens){.ids = job->prompt.ids, .count = block_count * block_size};
    receiver->block_count = (int)block_count;
    TAILQ_INSERT_TAIL(&requester->receivers, receiver, in_requester);
    map_put(&requester->by_handle, &handle, sizeof handle, receiver);
    receiver_count_cached(receiver);
    return true;
}

static void on_withdrawn(void *requester, uint64_t handle) {
    struct receiver *receiver = find_receiver(requester, handle);
    receiver_wake_followers(receiver, receiver->block_count);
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
