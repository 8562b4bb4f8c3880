#include "fleet/prefill/provider.h"

#include "base/map.h"
#include "base/memory.h"
#include "fleet/prefill/sender.h"
#include "redis/redis.h"

enum {
    HEARTBEAT_MS = 500,
    LIFETIME_MS = 3000,
    STOP_TIMEOUT_MS = 800,
    MAX_SENDERS = 32 /* each may have a piece in memory */
};

/* Short, since heartbeats and the departure wait behind it. */
static const char POP_TIMEOUT_S[] = "0.2";

static const char HEARTBEAT_SCRIPT[] = "enter(workers, ARGV[1], tonumber(ARGV[2]))";
static const char DEPARTURE_SCRIPT[] = "redis.call('ZREM', workers, ARGV[1])";

struct provider {
    struct prefill_pool *pool;
    void *context;
    void (*on_settled)(void *context); /* NULL once called */
    void (*on_stopped)(void *context); /* NULL until it stops */

    struct redis *redis;
    struct watch *heartbeat;
    struct watch *stop_timer;
    bool popping;
    struct map senders; /* by handle */
};

static void on_popped(void *context, const redisReply *reply);
static void on_polled(void *context, const redisReply *reply);

/* `loads` has, for each priority, the tokens that a new prefill of it would wait behind. */
static void add_load(void *loads, const void *key, size_t size, void *sender) {
    (void)key;
    (void)size;
    for (enum priority priority = sender_priority(sender); priority < PRIORITY_COUNT; priority++) {
        ((int64_t *)loads)[priority] += sender_load(sender);
    }
}

/* It takes only what keeps its next step full. The rest stays where other workers can take it, and where
 * decode workers can see how much waits. */
static bool has_room(const struct provider *provider, enum priority priority) {
    int64_t loads[PRIORITY_COUNT] = {0};
    map_each(&provider->senders, add_load, loads);
    return loads[priority] < provider->pool->info->limits.rows && provider->senders.count < MAX_SENDERS;
}

static void wait_for_any(struct provider *provider) {
    struct redis_command command = {0};
    redis_command_add(&command, "BZPOPMIN");
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        prefill_pool_add_queue(&command, provider->pool, priority);
    }
    redis_command_add(&command, POP_TIMEOUT_S);
    provider->popping = redis_send(provider->redis, &command, on_popped, provider);
}

/* Blocking here would delay the next batch prefill. The progress of each step brings another poll. */
static void poll_interactive(struct provider *provider) {
    struct redis_command command = {0};
    redis_command_add(&command, "ZPOPMIN");
    prefill_pool_add_queue(&command, provider->pool, PRIORITY_INTERACTIVE);
    provider->popping = redis_send(provider->redis, &command, on_polled, provider);
}

static void pop(void *context) {
    struct provider *provider = context;
    if (provider->popping || provider->on_stopped) {
        return;
    }
    if (has_room(provider, PRIORITY_BATCH)) {
        wait_for_any(provider);
    } else if (has_room(provider, PRIORITY_INTERACTIVE)) {
        poll_interactive(provider);
    }
}

static void on_sender_ended(void *context, uint64_t handle) {
    struct provider *provider = context;
    sender_free(map_remove(&provider->senders, &handle, sizeof handle));
    pop(provider);
}

static void start_sender(struct provider *provider, const char *entry) {
    static const struct sender_listener listener = {pop, on_sender_ended};
    uint64_t handle = service_new_handle(provider->pool->service);
    struct sender *sender = sender_new(provider->pool, entry, handle, &listener, provider);
    if (sender) {
        map_put(&provider->senders, &handle, sizeof handle, sender);
    }
}

/* A pop's reply ends with the entry and its score. Returns whether it had one. */
static bool take_popped(struct provider *provider, const redisReply *reply) {
    provider->popping = false;
    const char *entry = reply && reply->elements > 1 ? reply->element[reply->elements - 2]->str : NULL;
    if (entry && !provider->on_stopped) {
        start_sender(provider, entry);
    }
    return entry != NULL;
}

static void on_popped(void *context, const redisReply *reply) {
    take_popped(context, reply);
    pop(context);
}

static void on_polled(void *context, const redisReply *reply) {
    if (take_popped(context, reply) || has_room(context, PRIORITY_BATCH)) {
        pop(context);
    }
}

static void on_prefix_reply(void *context, struct prefix_reply *reply) {
    struct provider *provider = context;
    struct sender *sender = map_get(&provider->senders, &reply->handle, sizeof reply->handle);
    if (sender) {
        sender_take_reply(sender, reply);
    }
}

static void settle(void *context, const redisReply *reply) {
    (void)reply;
    struct provider *provider = context;
    void (*on_settled)(void *) = provider->on_settled;
    provider->on_settled = NULL;
    if (on_settled && !provider->on_stopped) {
        on_settled(provider->context);
    }
}

static void beat(void *context) {
    struct provider *provider = context;
    if (provider->on_stopped) {
        return;
    }
    struct redis_command command = {0};
    prefill_pool_begin_script(&command, provider->pool, HEARTBEAT_SCRIPT);
    redis_command_add(&command, provider->pool->worker);
    redis_command_format(&command, "%d", LIFETIME_MS);
    redis_send(provider->redis, &command, settle, provider);
    pop(provider);
}

static void on_connection_change(void *provider, bool is_up) {
    if (is_up) {
        beat(provider);
    } else {
        settle(provider, NULL);
    }
}

struct provider *provider_new(struct prefill_pool *pool, void (*on_settled)(void *context), void *context,
                              struct error *error) {
    struct provider *provider = memory_new(1, sizeof *provider);
    *provider = (struct provider){pool, context, on_settled};
    provider->redis = redis_new(pool->loop, pool->redis, on_connection_change, provider, error);
    if (!provider->redis) {
        free(provider);
        return NULL;
    }
    provider->heartbeat = watch_interval(pool->loop, HEARTBEAT_MS, beat, provider);
    service_set_connector(pool->service, &(struct kv_connector){provider, on_prefix_reply});
    return provider;
}

static void drop_sender(void *sender) {
    sender_free(sender);
}

static void announce_stopped(void *context) {
    struct provider *provider = context;
    watch_free(provider->stop_timer);
    provider->stop_timer = NULL;
    provider->on_stopped(provider->context);
}

static void on_departed(void *context, const redisReply *reply) {
    (void)reply;
    struct provider *provider = context;
    if (provider->stop_timer) {
        watch_schedule(provider->stop_timer, 0);
    }
}

void provider_stop(struct provider *provider, void (*on_stopped)(void *context)) {
    provider->on_stopped = on_stopped;
    map_free(&provider->senders, drop_sender);
    struct redis_command command = {0};
    prefill_pool_begin_script(&command, provider->pool, DEPARTURE_SCRIPT);
    redis_command_add(&command, provider->pool->worker);
    bool sent = redis_send(provider->redis, &command, on_departed, provider);
    provider->stop_timer = watch_timer(provider->pool->loop, announce_stopped, provider);
    watch_schedule(provider->stop_timer, sent ? STOP_TIMEOUT_MS : 0);
}

void provider_free(struct provider *provider) {
    if (!provider) {
        return;
    }
    map_free(&provider->senders, drop_sender);
    redis_free(provider->redis);
    watch_free(provider->heartbeat);
    watch_free(provider->stop_timer);
    free(provider);
}
