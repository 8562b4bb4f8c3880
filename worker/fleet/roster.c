#include "fleet/roster.h"

/* One script does both jobs, so that readers never see half of a change, and all times are Redis's.
 * ARGV: the namespace, the worker, the lifetime, and then its fields; with none, the worker leaves.
 *
 * Only the tally reads every worker. It runs when one joins or leaves, and otherwise for whichever heartbeat
 * finds the `tally` key gone: about once a second, however many workers there are. */
static const char SCRIPT[] =
    "local prefix, worker, lifetime = ARGV[1] .. ':', ARGV[2], tonumber(ARGV[3])\n"
    "local workers, names, depths = prefix .. 'workers', prefix .. 'models', prefix .. 'queue-depth'\n"
    "local time = redis.call('TIME')\n"
    "local now = time[1] + time[2] / 1e6\n"
    "\n"
    "local function write(command, key, ...)\n"
    "  local added = redis.call(command, key, ...)\n"
    "  redis.call('EXPIRE', key, lifetime)\n"
    "  return added\n"
    "end\n"
    "\n"
    "local function count(models, id)\n"
    "  local name, weights, context, block_size, queued, oldest = unpack(redis.call('HMGET',\n"
    "    prefix .. 'worker:' .. id,\n"
    "    'model', 'weights', 'context_length', 'block_size', 'queued_jobs', 'oldest_queued_at'))\n"
    "  if not (name and weights and context and block_size and queued and oldest) then\n"
    "    return\n"
    "  end\n"
    "  local model = models[name] or\n"
    "    {workers = 0, queued = 0, age = 0, context = context, block_size = block_size, weights = {}}\n"
    "  models[name] = model\n"
    "  model.workers = model.workers + 1\n"
    "  model.queued = model.queued + queued\n"
    "  model.context = math.min(model.context, context)\n"
    "  model.block_size = math.min(model.block_size, block_size)\n"
    "  model.weights[weights] = true\n"
    "  if tonumber(oldest) > 0 then\n"
    "    model.age = math.max(model.age, now - oldest)\n"
    "  end\n"
    "end\n"
    "\n"
    "local function publish(name, model)\n"
    "  local fingerprints = {}\n"
    "  for weights in pairs(model.weights) do\n"
    "    table.insert(fingerprints, weights)\n"
    "  end\n"
    "  table.sort(fingerprints)\n"
    "  write('SADD', names, name)\n"
    "  write('HSET', prefix .. 'model:' .. name, 'context_length', model.context,\n"
    "    'block_size', model.block_size, 'fingerprints', table.concat(fingerprints, ','),\n"
    "    'adapters', '', 'workers', model.workers)\n"
    "  write('HSET', depths, name, model.queued)\n"
    "  write('HSET', prefix .. 'queue:' .. name, 'interactive', model.queued, 'batch', 0,\n"
    "    'oldest_age_s', string.format('%.1f', model.age))\n"
    "end\n"
    "\n"
    "local function tally()\n"
    "  redis.call('ZREMRANGEBYSCORE', workers, '-inf', '(' .. time[1] - lifetime)\n"
    "  local models = {}\n"
    "  for _, id in ipairs(redis.call('ZRANGE', workers, 0, -1)) do\n"
    "    count(models, id)\n"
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
    "if #ARGV == 3 then\n"
    "  redis.call('ZREM', workers, worker)\n"
    "  redis.call('DEL', own, prefix .. 'tally')\n"
    "  tally()\n"
    "else\n"
    "  write('HSET', own, unpack(ARGV, 4))\n"
    "  local joined = write('ZADD', workers, time[1], worker) == 1\n"
    "  if redis.call('SET', prefix .. 'tally', worker, 'NX', 'PX', 900) or joined then\n"
    "    tally()\n"
    "  end\n"
    "end\n";

void roster_begin_heartbeat(struct redis_command *command, const char *namespace, const char *worker) {
    redis_command_add(command, "EVAL");
    redis_command_add(command, SCRIPT);
    redis_command_add(command, "0");
    redis_command_add(command, namespace);
    redis_command_add(command, worker);
    redis_command_format(command, "%d", ROSTER_LIFETIME_S);
}

void roster_write_departure(struct redis_command *command, const char *namespace, const char *worker) {
    roster_begin_heartbeat(command, namespace, worker);
}
