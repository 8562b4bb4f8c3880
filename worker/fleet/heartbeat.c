#include "fleet/heartbeat.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "fleet/block_index.h"
#include "protocol/json_text.h"

enum {
    HEARTBEAT_MS = 1000,
    LEAVE_TIMEOUT_MS = 800
};

/* Updates or removes a worker's hash, and the keys that aggregate over all workers. It is one script so that
 * readers never see half of a change, and all times are Redis's. ARGV: the namespace, the worker, the TTL,
 * the measured queues or '', and then the worker's fields. With no fields, the worker is removed.
 *
 * Only tally() reads every worker. It runs when one joins or leaves, and otherwise for whichever heartbeat
 * finds the `tally` key expired: about once a second, however many workers there are. */
static const char SCRIPT[] =
    "local prefix, worker, lifetime = ARGV[1] .. ':', ARGV[2], tonumber(ARGV[3])\n"
    "local workers, names, depths = prefix .. 'workers', prefix .. 'models', prefix .. 'queue-depth'\n"
    "local measured = prefix .. 'measured-queues'\n"
    "local time = redis.call('TIME')\n"
    "local now = time[1] + time[2] / 1e6\n"
    "\n"
    "local function write(command, key, ...)\n"
    "  local added = redis.call(command, key, ...)\n"
    "  redis.call('EXPIRE', key, lifetime)\n"
    "  return added\n"
    "end\n"
    "\n"
    "local function entry(models, name)\n"
    "  models[name] = models[name] or\n"
    "    {workers = 0, queued = 0, batch = 0, age = 0, weights = {}, adapters = {}}\n"
    "  return models[name]\n"
    "end\n"
    "\n"
    "local function add_queue(model, queued, batch, oldest)\n"
    "  model.queued = model.queued + queued\n"
    "  model.batch = model.batch + batch\n"
    "  if tonumber(oldest) > 0 then\n"
    "    model.age = math.max(model.age, now - oldest)\n"
    "  end\n"
    "end\n"
    "\n"
    "local function count(models, id)\n"
    "  local name, role, state, weights, context, block_size, queued, batch, oldest, adapters = unpack(\n"
    "    redis.call('HMGET', prefix .. 'worker:' .. id, 'model', 'role', 'state', 'weights',\n"
    "      'context_length', 'block_size', 'queued_jobs', 'queued_batch_jobs', 'oldest_queued_at',\n"
    "      'adapters'))\n"
    "  if role == 'prefill' or\n"
    "      not (name and weights and context and block_size and queued and batch and oldest) then\n"
    "    return\n"
    "  end\n"
    "  local model = entry(models, name)\n"
    "  model.workers = model.workers + 1\n"
    "  model.served = model.served or state == 'ready'\n"
    "  model.context = math.min(model.context or context, context)\n"
    "  model.block_size = math.min(model.block_size or block_size, block_size)\n"
    "  model.weights[weights] = true\n"
    "  for adapter in string.gmatch(adapters or '', '[^,]+') do\n"
    "    model.adapters[adapter] = true\n"
    "  end\n"
    "  add_queue(model, queued, batch, oldest)\n"
    "end\n"
    "\n"
    "local function count_unserved(models)\n"
    "  for name, queue in pairs(cjson.decode(redis.call('GET', measured) or '{}')) do\n"
    "    local model = entry(models, name)\n"
    "    if not model.served then\n"
    "      model.queued, model.batch = 0, 0\n"
    "      add_queue(model, unpack(queue))\n"
    "    end\n"
    "  end\n"
    "end\n"
    "\n"
    "local function listed(set)\n"
    "  local members = {}\n"
    "  for member in pairs(set) do\n"
    "    table.insert(members, member)\n"
    "  end\n"
    "  table.sort(members)\n"
    "  return table.concat(members, ',')\n"
    "end\n"
    "\n"
    "local function publish(name, model)\n"
    "  write('SADD', names, name)\n"
    "  local summary = prefix .. 'model:' .. name\n"
    "  write('HSET', summary, 'fingerprints', listed(model.weights), 'adapters', listed(model.adapters),\n"
    "    'workers', model.workers)\n"
    "  if model.workers > 0 then\n"
    "    write('HSET', summary, 'context_length', model.context, 'block_size', model.block_size)\n"
    "  end\n"
    "  write('HSET', depths, name, model.queued)\n"
    "  write('HSET', prefix .. 'queue:' .. name, 'interactive', model.queued - model.batch,\n"
    "    'batch', model.batch, 'oldest_age_s', string.format('%.1f', model.age))\n"
    "end\n"
    "\n"
    "local function tally()\n"
    "  redis.call('ZREMRANGEBYSCORE', workers, '-inf', '(' .. time[1] - lifetime)\n"
    "  local models = {}\n"
    "  for _, id in ipairs(redis.call('ZRANGE', workers, 0, -1)) do\n"
    "    count(models, id)\n"
    "  end\n"
    "  if next(models) then\n"
    "    count_unserved(models)\n"
    "  else\n"
    "    redis.call('DEL', measured)\n"
    "  end\n"
    "  for _, name in ipairs(redis.call('SMEMBERS', names)) do\n"
    "    redis.call('DEL', prefix .. 'model:' .. name, prefix .. 'queue:' .. name)\n"
    "  end\n"
    "  redis.call('DEL', names, depths)\n"
    "  for name, model in pairs(models) do\n"
    "    publish(name, model)\n"
    "  end\n"
    "end\n"
    "\n"
    "local own = prefix .. 'worker:' .. worker\n"
    "if #ARGV == 4 then\n"
    "  redis.call('ZREM', workers, worker)\n"
    "  redis.call('DEL', own, prefix .. 'tally')\n"
    "  tally()\n"
    "else\n"
    "  write('HSET', own, unpack(ARGV, 5))\n"
    "  if ARGV[4] ~= '' then\n"
    "    write('SET', measured, ARGV[4])\n"
    "  end\n"
    "  local joined = write('ZADD', workers, time[1], worker) == 1\n"
    "  if redis.call('SET', prefix .. 'tally', worker, 'NX', 'PX', 900) or joined then\n"
    "    tally()\n"
    "  end\n"
    "end\n";

static void write_queues(struct buffer *out, const struct measured_queues *measured) {
    json_t *queues = json_object();
    for (size_t i = 0; i < measured->count; i++) {
        const struct measured_queue *queue = &measured->items[i];
        json_object_set_new(queues, queue->model,
                            json_pack("[IIf]", (json_int_t)queue->jobs, (json_int_t)queue->batch_jobs,
                                      (double)queue->oldest_ms / 1000));
    }
    json_text_append(out, queues);
    json_decref(queues);
}

/* The caller adds the worker's fields, each a name and a value, or none to leave. `measured` may be NULL. */
static void begin_script(struct redis_command *command, const char *namespace, const char *worker,
                         const struct measured_queues *measured) {
    redis_command_add(command, "EVAL");
    redis_command_add(command, SCRIPT);
    redis_command_add(command, "0");
    redis_command_add(command, namespace);
    redis_command_add(command, worker);
    redis_command_format(command, "%d", HEARTBEAT_TTL_S);
    struct buffer queues = {0};
    if (measured) {
        write_queues(&queues, measured);
    }
    redis_command_add(command, buffer_text(&queues));
    buffer_free(&queues);
}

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
    begin_script(&command, settings->namespace, settings->worker, status.measured);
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
    begin_script(&command, heartbeat->settings.namespace, heartbeat->settings.worker, NULL);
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
