#include "fleet/prefill/provider.h"

#include <string.h>

#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/tcp.h"
#include "fleet/prefill/kv_link.h"
#include "fleet/prefill/prefill_request.h"
#include "redis/redis.h"

enum {
    HEARTBEAT_MS = 500,
    LIFETIME_MS = 3000,
    STOP_TIMEOUT_MS = 800,
    LOOK_AGAIN_MS = 2,
    ASSUMED_REQUESTS_PER_STEP = 2,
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

enum sender_state {
    SENDER_AWAITING_CHALLENGE,
    SENDER_AWAITING_WELCOME,
    SENDER_AWAITING_REQUEST,
    SENDER_COUNTING, /* the engine looks up what is cached */
    SENDER_SENDING,
};

/* The KV sender of one remote prefill: it dials the decode worker, reads the request, runs it, and sends the
 * blocks as they are computed. */
struct sender {
    struct provider *provider;
    struct prefill_pool *pool;
    struct engine *engine;
    uint64_t handle; /* of its prefix */
    char *entry;
    enum sender_state state;
    struct kv_link *kv_link;
    struct handshake handshake;
    struct watch *timer; /* for the request to come, and then for the next look at the cache */

    struct prefill_request prefill_request;
    struct job *unsubmitted_job;
    uint64_t job; /* 0 unless it is running */
    bool asked_after_job;
    int block_count;
    int part_count; /* with the blocks of its snapshot, if the model has recurrent state */
    int computed_blocks;
    int next_block;
};

static void pop(struct provider *provider);

static void sender_free(void *context) {
    struct sender *sender = context;
    service_withdraw(sender->pool->service, sender->job);
    engine_withdraw(sender->engine, sender->handle);
    kv_link_free(sender->kv_link);
    watch_free(sender->timer);
    job_free(sender->unsubmitted_job);
    prefill_request_free(&sender->prefill_request);
    free(sender->entry);
    free(sender);
}

static void sender_end(struct sender *sender) {
    struct provider *provider = sender->provider;
    sender_free(map_remove(&provider->senders, &sender->handle, sizeof sender->handle));
    pop(provider);
}

static void warn(const char *address, const char *reason) {
    log_warning("gave up a prefill for %s: %s", address, reason);
}

static void give_up(void *context, const char *reason) {
    struct sender *sender = context;
    warn(sender->handshake.address, reason);
    sender->pool->failed_prefills++;
    sender_end(sender);
}

/* With nothing known to be computed it asks for one block, and the reply tells how far the job is. */
static void ask_for_piece(struct sender *sender) {
    int most = MIN(sender->prefill_request.piece_blocks, engine_piece_blocks(sender->engine));
    int count = MIN(sender->computed_blocks - sender->next_block, most);
    sender->asked_after_job = sender->job == 0;
    engine_export_blocks(sender->engine, sender->handle, sender->next_block, MAX(count, 1));
}

static void on_timer(void *context) {
    struct sender *sender = context;
    if (sender->state == SENDER_SENDING) {
        ask_for_piece(sender);
    } else {
        give_up(sender, "it does not answer");
    }
}

static void on_flushed(void *context) {
    struct sender *sender = context;
    if (sender->state != SENDER_SENDING) {
        return;
    }
    if (sender->next_block < sender->part_count) {
        ask_for_piece(sender);
    } else {
        sender->pool->prefills++;
        sender_end(sender);
    }
}

static void on_job_output(void *context, const struct output *output) {
    (void)output;
    struct sender *sender = context;
    sender->job = 0;
}

static void on_job_error(void *sender, const struct error *error) {
    give_up(sender, error->message);
}

static void start_sending(struct sender *sender) {
    static const struct job_callbacks listener = {.on_output = on_job_output, .on_error = on_job_error};
    if (sender->computed_blocks < sender->part_count) {
        sender->job = service_submit_job(sender->pool->service, sender->unsubmitted_job, &listener, sender);
        sender->unsubmitted_job = NULL;
    }
    sender->state = SENDER_SENDING;
    ask_for_piece(sender);
}

static void on_prefix_reply(void *context, struct prefix_reply *reply) {
    struct provider *provider = context;
    struct sender *sender = map_get(&provider->senders, &reply->handle, sizeof reply->handle);
    if (!sender) {
        return;
    }
    sender->computed_blocks = reply->cached_blocks;
    if (sender->state == SENDER_COUNTING) {
        start_sending(sender);
    } else if (reply->status == PREFIX_OK) {
        sender->next_block += reply->copied_blocks;
        sender->pool->blocks += reply->copied_blocks;
        kv_link_send(sender->kv_link, FRAME_BLOCKS, &reply->bytes);
    } else if (!sender->asked_after_job) {
        watch_schedule(sender->timer, LOOK_AGAIN_MS);
    } else {
        give_up(sender, "its blocks have been evicted (--kv-cache-mib)");
        return;
    }
    pop(sender->provider);
}

static bool take_challenge(struct sender *sender, const struct buffer *challenge, struct error *error) {
    struct buffer hello = {0};
    if (!handshake_hello(&sender->handshake, &hello, challenge, sender->entry, error)) {
        return false;
    }
    kv_link_send(sender->kv_link, FRAME_HELLO, &hello);
    kv_link_expect(sender->kv_link, FRAME_WELCOME, HANDSHAKE_MAX_BYTES);
    return true;
}

static bool take_welcome(struct sender *sender, const struct buffer *welcome, struct error *error) {
    kv_link_expect(sender->kv_link, FRAME_REQUEST, prefill_request_max_bytes(sender->pool->info));
    return handshake_finish(&sender->handshake, welcome, error);
}

static bool take_request(struct sender *sender, const struct buffer *bytes, struct error *error) {
    struct prefill_request *prefill_request = &sender->prefill_request;
    if (!prefill_request_read(prefill_request, bytes, sender->pool->info, error)) {
        return false;
    }
    sender->block_count = (int)prefill_request->tokens.count / sender->pool->info->block_size;
    sender->part_count = cache_groups_prefix_parts(&sender->pool->info->cache_groups, sender->block_count);
    sender->next_block = prefill_request->first_block;
    watch_free(sender->timer);
    sender->timer = watch_timer(sender->pool->loop, on_timer, sender);
    kv_link_expect(sender->kv_link, FRAME_NONE, 0); /* to see it hang up */
    sender->unsubmitted_job = prefill_request_job(prefill_request);
    engine_hash_prompt(sender->engine, sender->unsubmitted_job);
    engine_hold_prefix(sender->engine, sender->handle, sender->unsubmitted_job, sender->block_count);
    return true;
}

static void on_frame(void *context, struct buffer *payload) {
    static bool (*const steps[])(struct sender *, const struct buffer *, struct error *) = {
        [SENDER_AWAITING_CHALLENGE] = take_challenge,
        [SENDER_AWAITING_WELCOME] = take_welcome,
        [SENDER_AWAITING_REQUEST] = take_request,
    };
    struct sender *sender = context;
    struct error error;
    if (steps[sender->state](sender, payload, &error)) {
        sender->state++;
    } else {
        give_up(sender, error.message);
    }
}

static void start_sender(struct provider *provider, const char *entry) {
    static const struct kv_link_listener kv_link_listener = {on_frame, on_flushed, give_up};
    struct prefill_pool *pool = provider->pool;
    const size_t address_at = PREFILL_NAME_LENGTH + 1;
    size_t length = strlen(entry);
    if (length <= address_at || length >= address_at + TCP_ADDRESS_SIZE) {
        log_warning("passed over a malformed entry in the prefill queue");
        return;
    }
    struct error error;
    int descriptor = tcp_dial(entry + address_at, &error);
    if (descriptor < 0) {
        warn(entry + address_at, error.message);
        return;
    }
    struct sender *sender = memory_new(1, sizeof *sender);
    *sender =
        (struct sender){provider, pool, service_engine(pool->service), service_new_handle(pool->service)};
    sender->entry = memory_copy_text(entry);
    sender->handshake = (struct handshake){&pool->credentials, sender->entry + address_at};
    sender->kv_link = kv_link_new(pool->loop, descriptor, &kv_link_listener, sender);
    sender->timer = watch_timer(pool->loop, on_timer, sender);
    kv_link_expect(sender->kv_link, FRAME_CHALLENGE, HANDSHAKE_MAX_BYTES);
    watch_schedule(sender->timer, HANDSHAKE_TIMEOUT_MS);
    map_put(&provider->senders, &sender->handle, sizeof sender->handle, sender);
}

static void on_popped(void *context, const redisReply *reply);
static void on_polled(void *context, const redisReply *reply);

/* How many tokens are left to compute; an estimate, until the request has come. */
static int sender_load(const struct sender *sender) {
    const struct model_info *info = sender->pool->info;
    if (sender->state < SENDER_COUNTING) {
        return MAX(info->limits.rows / ASSUMED_REQUESTS_PER_STEP, 1);
    }
    bool is_computed = sender->state == SENDER_SENDING && sender->job == 0;
    return is_computed ? 0 : MAX(sender->block_count - sender->computed_blocks, 0) * info->block_size;
}

/* `loads` has, for each priority, the tokens that a new prefill of it would wait behind. */
static void add_load(void *loads, const void *key, size_t size, void *value) {
    (void)key;
    (void)size;
    const struct sender *sender = value;
    enum priority own =
        sender->state < SENDER_COUNTING ? PRIORITY_INTERACTIVE : sender->prefill_request.priority;
    for (enum priority priority = own; priority < PRIORITY_COUNT; priority++) {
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

static void pop(struct provider *provider) {
    if (provider->popping || provider->on_stopped) {
        return;
    }
    if (has_room(provider, PRIORITY_BATCH)) {
        wait_for_any(provider);
    } else if (has_room(provider, PRIORITY_INTERACTIVE)) {
        poll_interactive(provider);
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
    map_free(&provider->senders, sender_free);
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
    map_free(&provider->senders, sender_free);
    redis_free(provider->redis);
    watch_free(provider->heartbeat);
    watch_free(provider->stop_timer);
    free(provider);
}
