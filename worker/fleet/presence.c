#include "fleet/presence.h"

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

struct presence {
    struct presence_settings settings;
    struct redis *redis;
    struct block_index *blocks;
    struct watch *heartbeat;
    int64_t started_at_s;

    /* The owner is called from timers, outside hiredis, so that it may free the presence there. */
    struct watch *settled_timer;
    struct watch *left_timer;
    bool settled;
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

static void add_fixed_fields(struct redis_command *command, const struct presence *presence) {
    const struct model_info *info = presence->settings.info;
    char weights[DIGEST_TEXT_SIZE];
    digest_format(weights, &info->fingerprint);
    add_text(command, "model", presence->settings.model);
    add_text(command, "weights", weights);
    struct buffer adapters = {0};
    named_adapters_join(&adapters, info, UINT64_MAX);
    add_text(command, "adapters", buffer_text(&adapters));
    buffer_free(&adapters);
    add_text(command, "version", SLUICE_VERSION);
    add_text(command, "device", presence->settings.device);
    add_text(command, "role", presence->settings.role);
    add_integer(command, "started_at", presence->started_at_s);
    add_integer(command, "context_length", info->limits.positions);
    add_integer(command, "block_size", info->block_size);
    add_integer(command, "request_total_slots", info->limits.spans);
    add_integer(command, "kv_total_blocks", info->block_count);
}

static void add_status_fields(struct redis_command *command, const struct presence *presence,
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
    add_quotient(command, "prompt_tokens_per_s", presence->prompt.per_s, 1);
    add_quotient(command, "cached_tokens_per_s", presence->cached.per_s, 1);
    add_quotient(command, "output_tokens_per_s", presence->output.per_s, 1);
    add_integer(command, "request_active_slots", engine->running_sequences);
    add_integer(command, "num_requests_waiting", engine->waiting_sequences);
    add_integer(command, "kv_active_blocks", engine->active_blocks);
    add_quotient(command, "gpu_cache_usage_perc", engine->active_blocks,
                 presence->settings.info->block_count);
    add_quotient(command, "gpu_prefix_cache_hit_rate", engine->cached_tokens, engine->prompt_tokens);
    add_integer(command, "queued_jobs", status->queued_jobs);
    add_integer(command, "queued_batch_jobs", status->queued_batch_jobs);
    add_quotient(command, "oldest_queued_at", status->oldest_queued_ms, 1000);
}

static void measure_counter(struct token_counter *counter, int64_t tokens, int64_t elapsed_ms) {
    counter->per_s = 1000.0 * (tokens - counter->measured) / elapsed_ms;
    counter->measured = tokens;
}

static void measure_speed(struct presence *presence, const struct engine_stats *engine) {
    int64_t now_ms = clock_monotonic_ms();
    int64_t elapsed_ms = now_ms - presence->measured_at_ms;
    if (elapsed_ms >= HEARTBEAT_MS / 2) {
        measure_counter(&presence->prompt, engine->prompt_tokens, elapsed_ms);
        measure_counter(&presence->cached, engine->cached_tokens, elapsed_ms);
        measure_counter(&presence->output, engine->output_tokens, elapsed_ms);
        presence->measured_at_ms = now_ms;
    }
}

static void settle(struct presence *presence) {
    if (!presence->settled) {
        presence->settled = true;
        watch_schedule(presence->settled_timer, 0);
    }
}

static void on_status_written(void *presence, const redisReply *reply) {
    (void)reply;
    settle(presence);
}

void presence_refresh(struct presence *presence) {
    if (presence->on_left) {
        return;
    }
    const struct presence_settings *settings = &presence->settings;
    struct worker_status status = {0};
    settings->read_status(settings->context, &status);
    measure_speed(presence, &status.engine);

    struct redis_command command = {0};
    roster_begin_heartbeat(&command, settings->namespace, settings->worker, status.measured);
    add_fixed_fields(&command, presence);
    add_status_fields(&command, presence, &status);
    redis_send(presence->redis, &command, on_status_written, presence);
}

static void beat(void *context) {
    struct presence *presence = context;
    presence_refresh(presence);
    block_index_renew(presence->blocks);
}

static void on_connection_change(void *context, bool is_up) {
    struct presence *presence = context;
    block_index_distrust(presence->blocks);
    if (is_up) {
        beat(presence);
    } else {
        settle(presence);
    }
}

static void announce_settled(void *context) {
    struct presence *presence = context;
    presence->settings.on_settled(presence->settings.context);
}

static void announce_left(void *context) {
    struct presence *presence = context;
    watch_free(presence->left_timer);
    presence->left_timer = NULL;
    presence->on_left(presence->settings.context);
}

struct presence *presence_new(struct event_base *loop, const struct presence_settings *settings,
                              struct error *error) {
    struct presence *presence = memory_new(1, sizeof *presence);
    presence->redis = redis_new(loop, settings->url, on_connection_change, presence, error);
    if (!presence->redis) {
        free(presence);
        return NULL;
    }
    presence->settings = *settings;
    char *blocks_key = memory_format("%s:worker:%s:blocks", settings->namespace, settings->worker);
    presence->blocks = block_index_new(loop, presence->redis, blocks_key);
    free(blocks_key);
    presence->heartbeat = watch_interval(loop, HEARTBEAT_MS, beat, presence);
    presence->settled_timer = watch_timer(loop, announce_settled, presence);
    presence->left_timer = watch_timer(loop, announce_left, presence);
    presence->started_at_s = clock_unix_ms() / 1000;
    presence->measured_at_ms = clock_monotonic_ms();
    return presence;
}

void presence_note_cache_events(struct presence *presence, const struct cache_event *events, size_t count) {
    block_index_note(presence->blocks, events, count);
}

static void on_departure_written(void *context, const redisReply *reply) {
    (void)reply;
    struct presence *presence = context;
    if (presence->left_timer) {
        watch_schedule(presence->left_timer, 0);
    }
}

void presence_leave(struct presence *presence, void (*on_left)(void *context)) {
    if (presence->on_left) {
        return;
    }
    presence->on_left = on_left;
    block_index_withdraw(presence->blocks);
    struct redis_command command = {0};
    roster_write_departure(&command, presence->settings.namespace, presence->settings.worker);
    bool sent = redis_send(presence->redis, &command, on_departure_written, presence);
    watch_schedule(presence->left_timer, sent ? LEAVE_TIMEOUT_MS : 0);
}

void presence_free(struct presence *presence) {
    if (!presence) {
        return;
    }
    redis_free(presence->redis);
    block_index_free(presence->blocks);
    watch_free(presence->heartbeat);
    watch_free(presence->settled_timer);
    watch_free(presence->left_timer);
    free(presence);
}
