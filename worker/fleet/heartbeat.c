#include "fleet/heartbeat.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "fleet/block_index.h"

enum {
    HEARTBEAT_MS = 1000,
    LEAVE_TIMEOUT_MS = 800
};

struct token_counter {
    int64_t measured;
    double per_s;
};

struct heartbeat {
    struct heartbeat_settings settings;
    struct redis *redis;
    struct block_index *blocks;
    struct watch *timer;
    int64_t started_at_s;

    /* The callbacks run from timers, outside the Redis client, so that they may free the heartbeat. */
    struct watch *first_attempt_timer;
    struct watch *left_timer;
    bool has_attempted;
    void (*on_left)(void *context); /* NULL until it leaves */

    int64_t measured_at_ms;
    struct token_counter prompt;
    struct token_counter cached;
    struct token_counter output;
};

static void add_text(struct redis_command *command, const char *field, const char *value) {
    redis_command_add(command, field);
    redis_command_add(command, value);
}

static void add_integer(struct redis_command *command, const char *field, int64_t value) {
    redis_command_add(command, field);
    redis_command_format(command, "%" PRId64, value);
}

static void add_quotient(struct redis_command *command, const char *field, double dividend, double divisor) {
    redis_command_add(command, field);
    redis_command_format(command, "%.3f", divisor > 0 ? dividend / divisor : 0);
}

static void add_fixed_fields(struct redis_command *command, const struct heartbeat *heartbeat) {
    const struct model_info *info = heartbeat->settings.info;
    char weights[DIGEST_TEXT_SIZE];
    digest_format(weights, &info->fingerprint);
    add_text(command, "model", heartbeat->settings.model);
    add_text(command, "weights", weights);
    struct buffer adapters = {0};
    named_adapters_join(&adapters, info, UINT64_MAX);
    add_text(command, "adapters", buffer_text(&adapters));
    buffer_free(&adapters);
    add_text(command, "version", SLUICE_VERSION);
    add_text(command, "device", heartbeat->settings.device);
    add_text(command, "role", heartbeat->settings.role);
    add_integer(command, "started_at", heartbeat->started_at_s);
    add_integer(command, "context_length", info->limits.positions);
    add_integer(command, "block_size", info->block_size);
    add_integer(command, "request_total_slots", info->limits.spans);
    add_integer(command, "kv_total_blocks", info->block_count);
}

static void add_status_fields(struct redis_command *command, const struct heartbeat *heartbeat,
                              const struct worker_status *status) {
    const struct engine_stats *engine = &status->engine;
    add_text(command, "state", status->state);
    add_integer(command, "jobs_done", status->jobs_done);
    add_integer(command, "jobs_failed", status->jobs_failed);
    add_integer(command, "remote_prefills", status->remote_prefills);
    add_integer(command, "remote_prefills_failed", status->remote_prefills_failed);
    add_integer(command, "remote_blocks", status->remote_blocks);
    add_integer(command, "prompt_tokens", engine->prompt_tokens);
    add_integer(command, "cached_tokens", engine->cached_tokens);
    add_integer(command, "output_tokens", engine->output_tokens);
    add_integer(command, "preemptions", engine->preemptions);
    add_quotient(command, "prompt_tokens_per_s", heartbeat->prompt.per_s, 1);
    add_quotient(command, "cached_tokens_per_s", heartbeat->cached.per_s, 1);
    add_quotient(command, "output_tokens_per_s", heartbeat->output.per_s, 1);
    add_integer(command, "request_active_slots", engine->running_sequences);
    add_integer(command, "num_requests_waiting", engine->waiting_sequences);
    add_integer(command, "kv_active_blocks", engine->active_blocks);
    add_quotient(command, "gpu_cache_usage_perc", engine->active_blocks,
                 heartbeat->settings.info->block_count);
    add_quotient(command, "gpu_prefix_cache_hit_rate", engine->cached_tokens, engine->prompt_tokens);
    add_integer(command, "queued_jobs", status->queued_jobs);
    add_integer(command, "queued_batch_jobs", status->queued_batch_jobs);
    add_quotient(command, "oldest_queued_at", status->oldest_queued_ms, 1000);
}

static void measure_counter(struct token_counter *counter, int64_t tokens, int64_t elapsed_ms) {
    counter->per_s = 1000.0 * (tokens - counter->measured) / elapsed_ms;
    counter->measured = tokens;
}

static void measure_speed(struct heartbeat *heartbeat, const struct engine_stats *engine) {
    int64_t now_ms = clock_monotonic_ms();
    int64_t elapsed_ms = now_ms - heartbeat->measured_at_ms;
    if (elapsed_ms >= HEARTBEAT_MS / 2) {
        measure_counter(&heartbeat->prompt, engine->prompt_tokens, elapsed_ms);
        measure_counter(&heartbeat->cached, engine->cached_tokens, elapsed_ms);
        measure_counter(&heartbeat->output, engine->output_tokens, elapsed_ms);
        heartbeat->measured_at_ms = now_ms;
    }
}

static void note_attempt(struct heartbeat *heartbeat) {
    if (!heartbeat->has_attempted) {
        heartbeat->has_attempted = true;
        watch_schedule(heartbeat->first_attempt_timer, 0);
    }
}

static void on_status_written(void *heartbeat, const redisReply *reply) {
    (void)reply;
    note_attempt(heartbeat);
}

void heartbeat_refresh(struct heartbeat *heartbeat) {
    if (heartbeat->on_left) {
        return;
    }
    const struct heartbeat_settings *settings = &heartbeat->settings;
    struct worker_status status = {0};
    settings->read_status(settings->context, &status);
    measure_speed(heartbeat, &status.engine);

    struct redis_command command = {0};
    heartbeat_script_begin(&command, settings->namespace, settings->worker, status.measured);
    add_fixed_fields(&command, heartbeat);
    add_status_fields(&command, heartbeat, &status);
    redis_send(heartbeat->redis, &command, on_status_written, heartbeat);
}

static void beat(void *context) {
    struct heartbeat *heartbeat = context;
    heartbeat_refresh(heartbeat);
    block_index_renew(heartbeat->blocks);
}

static void on_connection_change(void *context, bool is_up) {
    struct heartbeat *heartbeat = context;
    block_index_distrust(heartbeat->blocks);
    if (is_up) {
        beat(heartbeat);
    } else {
        note_attempt(heartbeat);
    }
}

static void announce_first_attempt(void *context) {
    struct heartbeat *heartbeat = context;
    heartbeat->settings.on_first_attempt(heartbeat->settings.context);
}

static void announce_left(void *context) {
    struct heartbeat *heartbeat = context;
    watch_free(heartbeat->left_timer);
    heartbeat->left_timer = NULL;
    heartbeat->on_left(heartbeat->settings.context);
}

struct heartbeat *heartbeat_new(struct event_base *loop, const struct heartbeat_settings *settings,
                                struct error *error) {
    struct heartbeat *heartbeat = memory_new(1, sizeof *heartbeat);
    heartbeat->redis = redis_new(loop, settings->url, on_connection_change, heartbeat, error);
    if (!heartbeat->redis) {
        free(heartbeat);
        return NULL;
    }
    heartbeat->settings = *settings;
    char *blocks_key = memory_format("%s:worker:%s:blocks", settings->namespace, settings->worker);
    heartbeat->blocks = block_index_new(loop, heartbeat->redis, blocks_key);
    free(blocks_key);
    heartbeat->timer = watch_interval(loop, HEARTBEAT_MS, beat, heartbeat);
    heartbeat->first_attempt_timer = watch_timer(loop, announce_first_attempt, heartbeat);
    heartbeat->left_timer = watch_timer(loop, announce_left, heartbeat);
    heartbeat->started_at_s = clock_unix_ms() / 1000;
    heartbeat->measured_at_ms = clock_monotonic_ms();
    return heartbeat;
}

void heartbeat_note_cache_events(struct heartbeat *heartbeat, const struct cache_event *events,
                                 size_t count) {
    block_index_note(heartbeat->blocks, events, count);
}

static void on_departure_written(void *context, const redisReply *reply) {
    (void)reply;
    struct heartbeat *heartbeat = context;
    if (heartbeat->left_timer) {
        watch_schedule(heartbeat->left_timer, 0);
    }
}

void heartbeat_leave(struct heartbeat *heartbeat, void (*on_left)(void *context)) {
    if (heartbeat->on_left) {
        return;
    }
    heartbeat->on_left = on_left;
    block_index_withdraw(heartbeat->blocks);
    struct redis_command command = {0};
    heartbeat_script_leave(&command, heartbeat->settings.namespace, heartbeat->settings.worker);
    bool sent = redis_send(heartbeat->redis, &command, on_departure_written, heartbeat);
    watch_schedule(heartbeat->left_timer, sent ? LEAVE_TIMEOUT_MS : 0);
}

void heartbeat_free(struct heartbeat *heartbeat) {
    if (!heartbeat) {
        return;
    }
    redis_free(heartbeat->redis);
    block_index_free(heartbeat->blocks);
    watch_free(heartbeat->timer);
    watch_free(heartbeat->first_attempt_timer);
    watch_free(heartbeat->left_timer);
    free(heartbeat);
}
