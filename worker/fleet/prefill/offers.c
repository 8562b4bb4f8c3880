#include "fleet/prefill/offers.h"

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

struct offers {
    const struct prefill_pool *pool;
    struct offer_settings settings;
    const struct offer_listener *listener;
    void *context;

    struct redis *redis;
    struct watch *poll;
    struct map open; /* a set of names */
    struct limit limits[LIMIT_COUNT];
    long long workers;
    bool is_ready;
};

static void add_entry(struct redis_command *command, const struct offers *offers, const char *name) {
    redis_command_format(command, "%.*s %s", ERRAND_NAME_LENGTH, name, offers->settings.address);
}

static bool is_entry(const redisReply *reply) {
    return reply && reply->type == REDIS_REPLY_STRING && reply->len > ERRAND_NAME_LENGTH;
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
static void take_limit(struct offers *offers, enum limit_id id, const char *text) {
    struct limit *limit = &offers->limits[id];
    if (text && limit->seen ? strcmp(text, limit->seen) == 0 : text == limit->seen) {
        return;
    }
    free(limit->seen);
    limit->seen = memory_copy_text(text);
    if (!text) {
        limit->value = limit->given;
    } else if (!read_number(&limit->value, text)) {
        log_warning("ignoring %s in the hash %s:prefill-limits:%s: give a whole number from 0 to %d",
                    LIMIT_FIELDS[id], offers->pool->namespace, offers->pool->model, MAX_PREFILL_LIMIT);
        return;
    }
    log_info("%s is now %d", LIMIT_FIELDS[id], limit->value);
}

static void take_workers(struct offers *offers, long long workers, const char *reason_for_none) {
    if (workers != offers->workers) {
        log_info("prefill workers: %lld", workers);
    }
    offers->workers = workers;
    if (workers == 0) {
        offers->listener->on_deserted(offers->context, reason_for_none);
    }
    if (!offers->is_ready) {
        offers->is_ready = true;
        offers->settings.on_ready(offers->settings.ready_context);
    }
}

static void on_polled(void *context, const redisReply *reply) {
    struct offers *offers = context;
    if (!reply || reply->type != REDIS_REPLY_ARRAY || reply->elements < 1 + LIMIT_COUNT) {
        return;
    }
    for (int id = 0; id < LIMIT_COUNT; id++) {
        take_limit(offers, id, reply->element[1 + id]->str);
    }
    take_workers(offers, reply->element[0]->integer, "no prefill worker is left");
    for (size_t i = 1 + LIMIT_COUNT; i < reply->elements; i++) {
        if (is_entry(reply->element[i])) {
            offers->listener->on_gone(offers->context, reply->element[i]->str);
        }
    }
}

static void add_open_entry(void *command, const void *name, size_t size, void *offers) {
    (void)size;
    add_entry(command, offers, name);
}

static void poll_redis(void *context) {
    struct offers *offers = context;
    struct redis_command command = {0};
    prefill_pool_begin_script(&command, offers->pool, POLL_SCRIPT);
    for (int id = 0; id < LIMIT_COUNT; id++) {
        redis_command_add(&command, LIMIT_FIELDS[id]);
    }
    map_each(&offers->open, add_open_entry, &command);
    redis_send(offers->redis, &command, on_polled, offers);
}

static void on_connection_change(void *offers, bool is_up) {
    if (is_up) {
        poll_redis(offers);
    } else {
        take_workers(offers, 0, "Redis is down");
    }
}

struct offers *offers_new(const struct prefill_pool *pool, const struct offer_settings *settings,
                          const struct offer_listener *listener, void *context, struct error *error) {
    struct offers *offers = memory_new(1, sizeof *offers);
    *offers = (struct offers){pool, *settings, listener, context};
    offers->redis = redis_new(pool->loop, pool->redis, on_connection_change, offers, error);
    if (!offers->redis) {
        free(offers);
        return NULL;
    }
    offers->limits[LIMIT_LENGTH] = (struct limit){settings->max_local_length, settings->max_local_length};
    offers->limits[LIMIT_QUEUE] = (struct limit){settings->max_queue_size, settings->max_queue_size};
    offers->poll = watch_interval(pool->loop, POLL_MS, poll_redis, offers);
    return offers;
}

void offers_free(struct offers *offers) {
    redis_free(offers->redis);
    watch_free(offers->poll);
    map_free(&offers->open, NULL);
    for (int id = 0; id < LIMIT_COUNT; id++) {
        free(offers->limits[id].seen);
    }
    free(offers);
}

bool offers_would_take(const struct offers *offers, int tokens) {
    return offers->workers > 0 && offers->limits[LIMIT_QUEUE].value > 0 &&
           tokens > offers->limits[LIMIT_LENGTH].value;
}

static void on_added(void *context, const redisReply *reply) {
    struct offers *offers = context;
    if (is_entry(reply)) {
        offers->listener->on_declined(offers->context, reply->str);
    }
}

bool offers_add(struct offers *offers, const char *name, enum priority priority) {
    bool sends_all = offers->limits[LIMIT_LENGTH].value == 0;
    struct redis_command command = {0};
    prefill_pool_begin_script(&command, offers->pool, ADD_SCRIPT);
    add_entry(&command, offers, name);
    redis_command_format(&command, "%d", offers->settings.timeout_ms);
    redis_command_format(&command, "%d", sends_all ? 0 : offers->limits[LIMIT_QUEUE].value);
    redis_command_format(&command, "%d", priority);
    if (!redis_send(offers->redis, &command, on_added, offers)) {
        return false;
    }
    map_put(&offers->open, name, ERRAND_NAME_LENGTH, offers);
    return true;
}

void offers_remove(struct offers *offers, const char *name, enum priority priority) {
    map_remove(&offers->open, name, ERRAND_NAME_LENGTH);
    struct redis_command command = {0};
    redis_command_add(&command, "ZREM");
    prefill_pool_add_queue(&command, offers->pool, priority);
    add_entry(&command, offers, name);
    redis_send(offers->redis, &command, NULL, NULL);
}
