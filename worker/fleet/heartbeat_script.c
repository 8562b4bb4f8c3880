#include "fleet/heartbeat_script.h"

#include "protocol/json_text.h"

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
    "  local card = prefix .. 'model:' .. name\n"
    "  write('HSET', card, 'fingerprints', listed(model.weights), 'adapters', listed(model.adapters),\n"
    "    'workers', model.workers)\n"
    "  if model.workers > 0 then\n"
    "    write('HSET', card, 'context_length', model.context, 'block_size', model.block_size)\n"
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

void heartbeat_script_begin(struct redis_command *command, const char *namespace, const char *worker,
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

void heartbeat_script_leave(struct redis_command *command, const char *namespace, const char *worker) {
    heartbeat_script_begin(command, namespace, worker, NULL);
}
