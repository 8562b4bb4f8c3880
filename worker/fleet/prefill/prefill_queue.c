#include "fleet/prefill/prefill_queue.h"

#include <string.h>

#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "redis/redis.h"

enum {
    POLL_MS = 500
};

enum limit_id {
    LIMIT_LENGTH,
    LIMIT_QUEUE,
    LIMIT_COUNT
};

static const char *const LIMIT_FIELDS[] = {"max_local_prefill_length", "max_prefill_queue_size"};

/* ARGV: the entry, its lifetime, how many may wait (0 for any number), and its priority.
 * Returns the entry if it is declined. Batch prefills keep no interactive one out. */
static const char ADD_SCRIPT[] =
    "local entry, lifetime_ms, room = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])\n"
    "local queue, waiting = interactive, redis.call('ZCARD', interactive)\n"
    "if ARGV[4] ~= '0' then\n"
    "  queue, waiting = batch, waiting + redis.call('ZCARD', batch)\n"
    "end\n"
    "if redis.call('ZCARD', workers) == 0 or (room > 0 and waiting >= room) then\n"
    "  return entry\n"
    "end\n"
    "enter(queue, entry, lifetime_ms)\n";

/* ARGV: the two fields of the limits, then entries. Returns the number of workers, the two values, and the
 * entries that are gone. */
static const char POLL_SCRIPT[] =
    "local values = redis.pcall('HMGET', limits, ARGV[1], ARGV[2])\n"
    "local reply = {redis.call('ZCARD', workers), values.err or values[1], values.err or values[2]}\n"
    "for i = 3, #ARGV do\n"
    "  if not (redis.call('ZSCORE', interactive, ARGV[i]) or redis.call('ZSCORE', batch, ARGV[i])) then\n"
    "    table.insert(reply, ARGV[i])\n"
    "  end\n"
    "end\n"
    "return reply\n";

struct limit {
    int given; /* by the options */
    int value;
    char *seen; /* in Redis, or NULL */
};

struct prefill_queue {
    const struct prefill_pool *pool;
    struct prefill_queue_settings settings;
    const struct prefill_queue_listener *listener;
    void *context;

    struct redis *redis;
    struct watch *poll;
    struct map open; /* a set of names */
    struct limit limits[LIMIT_COUNT];
    long long workers;
    bool is_ready;
};

static void add_entry(struct redis_command *command, const struct prefill_queue *prefill_queue,
                      const char *name) {
    redis_command_format(command, "%.*s %s", PREFILL_NAME_LENGTH, name, prefill_queue->settings.address);
}

static bool is_entry(const redisReply *reply) {
    return reply && reply->type == REDIS_REPLY_STRING && reply->len > PREFILL_NAME_LENGTH;
}

static bool read_number(int *number, const char *text) {
    long value = strtol(text, NULL, 10);
    if (!text[0] || text[strspn(text, "0123456789")] || value > MAX_PREFILL_LIMIT) {
        return false;
    }
    *number = (int)value;
    return true;
}

/* `text` is NULL when Redis has no value. */
static void take_limit(struct prefill_queue *prefill_queue, enum limit_id id, const char *text) {
    struct limit *limit = &prefill_queue->limits[id];
    if (text && limit->seen ? strcmp(text, limit->seen) == 0 : text == limit->seen) {
        return;
    }
    free(limit->seen);
    limit->seen = memory_copy_text(text);
    if (!text) {
        limit->value = limit->given;
    } else if (!read_number(&limit->value, text)) {
        log_warning("ignoring %s in the hash %s:prefill-limits:%s: give a whole number from 0 to %d",
                    LIMIT_FIELDS[id], prefill_queue->pool->namespace, prefill_queue->pool->model,
                    MAX_PREFILL_LIMIT);
        return;
    }
    log_info("%s is now %d", LIMIT_FIELDS[id], limit->value);
}

static void take_workers(struct prefill_queue *prefill_queue, long long workers,
                         const char *reason_for_none) {
    if (workers != prefill_queue->workers) {
        log_info("prefill workers: %lld", workers);
    }
    prefill_queue->workers = workers;
    if (workers == 0) {
        prefill_queue->listener->on_no_workers(prefill_queue->context, reason_for_none);
    }
    if (!prefill_queue->is_ready) {
        prefill_queue->is_ready = true;
        prefill_queue->settings.on_ready(prefill_queue->settings.ready_context);
    }
}

static void on_polled(void *context, const redisReply *reply) {
    struct prefill_queue *prefill_queue = context;
    if (!reply || reply->type != REDIS_REPLY_ARRAY || reply->elements < 1 + LIMIT_COUNT) {
        return;
    }
    for (int id = 0; id < LIMIT_COUNT; id++) {
        take_limit(prefill_queue, id, reply->element[1 + id]->str);
    }
    take_workers(prefill_queue, reply->element[0]->integer, "no prefill worker is left");
    for (size_t i = 1 + LIMIT_COUNT; i < reply->elements; i++) {
        if (is_entry(reply->element[i])) {
            prefill_queue->listener->on_gone(prefill_queue->context, reply->element[i]->str);
        }
    }
}

static void add_open_entry(void *command, const void *name, size_t size, void *prefill_queue) {
    (void)size;
    add_entry(command, prefill_queue, name);
}

static void poll_redis(void *context) {
    struct prefill_queue *prefill_queue = context;
    struct redis_command command = {0};
    prefill_pool_begin_script(&command, prefill_queue->pool, POLL_SCRIPT);
    for (int id = 0; id < LIMIT_COUNT; id++) {
        redis_command_add(&command, LIMIT_FIELDS[id]);
    }
    map_each(&prefill_queue->open, add_open_entry, &command);
    redis_send(prefill_queue->redis, &command, on_polled, prefill_queue);
}

static void on_connection_change(void *prefill_queue, bool is_up) {
    if (is_up) {
        poll_redis(prefill_queue);
    } else {
        take_workers(prefill_queue, 0, "Redis is down");
    }
}

struct prefill_queue *prefill_queue_new(const struct prefill_pool *pool,
                                        const struct prefill_queue_settings *settings,
                                        const struct prefill_queue_listener *listener, void *context,
                                        struct error *error) {
    struct prefill_queue *prefill_queue = memory_new(1, sizeof *prefill_queue);
    *prefill_queue = (struct prefill_queue){pool, *settings, listener, context};
    prefill_queue->redis = redis_new(pool->loop, pool->redis, on_connection_change, prefill_queue, error);
    if (!prefill_queue->redis) {
        free(prefill_queue);
        return NULL;
    }
    prefill_queue->limits[LIMIT_LENGTH] =
        (struct limit){settings->max_local_length, settings->max_local_length};
    prefill_queue->limits[LIMIT_QUEUE] = (struct limit){settings->max_queue_size, settings->max_queue_size};
    prefill_queue->poll = watch_interval(pool->loop, POLL_MS, poll_redis, prefill_queue);
    return prefill_queue;
}

void prefill_queue_free(struct prefill_queue *prefill_queue) {
    redis_free(prefill_queue->redis);
    watch_free(prefill_queue->poll);
    map_free(&prefill_queue->open, NULL);
    for (int id = 0; id < LIMIT_COUNT; id++) {
        free(prefill_queue->limits[id].seen);
    }
    free(prefill_queue);
}

bool prefill_queue_would_take(const struct prefill_queue *prefill_queue, int tokens) {
    return prefill_queue->workers > 0 && prefill_queue->limits[LIMIT_QUEUE].value > 0 &&
           tokens > prefill_queue->limits[LIMIT_LENGTH].value;
}

static void on_added(void *context, const redisReply *reply) {
    struct prefill_queue *prefill_queue = context;
    if (is_entry(reply)) {
        prefill_queue->listener->on_declined(prefill_queue->context, reply->str);
    }
}

bool prefill_queue_add(struct prefill_queue *prefill_queue, const char *name, enum priority priority) {
    bool sends_all = prefill_queue->limits[LIMIT_LENGTH].value == 0;
    struct redis_command command = {0};
    prefill_pool_begin_script(&command, prefill_queue->pool, ADD_SCRIPT);
    add_entry(&command, prefill_queue, name);
    redis_command_format(&command, "%d", prefill_queue->settings.timeout_ms);
    redis_command_format(&command, "%d", sends_all ? 0 : prefill_queue->limits[LIMIT_QUEUE].value);
    redis_command_format(&command, "%d", priority);
    if (!redis_send(prefill_queue->redis, &command, on_added, prefill_queue)) {
        return false;
    }
    map_put(&prefill_queue->open, name, PREFILL_NAME_LENGTH, prefill_queue);
    return true;
}

void prefill_queue_remove(struct prefill_queue *prefill_queue, const char *name, enum priority priority) {
    map_remove(&prefill_queue->open, name, PREFILL_NAME_LENGTH);
    struct redis_command command = {0};
    redis_command_add(&command, "ZREM");
    prefill_pool_add_queue(&command, prefill_queue->pool, priority);
    add_entry(&command, prefill_queue, name);
    redis_send(prefill_queue->redis, &command, NULL, NULL);
}
