#include "fleet/routing/routing_table.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

/* Every script has the namespace and the model first in ARGV. Load reports (the `cards` hash) and promised
 * prefixes carry their expiry time, in seconds on Redis's clock. A job's prefix keys are one string, with 16
 * hex digits for each. */
#define PREAMBLE                                                                                             \
    "local reports, charges = ARGV[1] .. ':cards:' .. ARGV[2], ARGV[1] .. ':charges:' .. ARGV[2]\n"          \
    "local workers, now = ARGV[1] .. ':worker:', tonumber(redis.call('TIME')[1])\n"                          \
    "local report_s, promise_s = 4, 10\n"                                                                    \
    "local function remove(id)\n"                                                                            \
    "  redis.call('HDEL', reports, id)\n"                                                                    \
    "  redis.call('HDEL', charges, id .. ' 0', id .. ' 1')\n"                                                \
    "end\n"                                                                                                  \
    "local function live_report(id, entry)\n"                                                                \
    "  local expires, report = entry:match('^(%d+) (.*)')\n"                                                 \
    "  if tonumber(expires or 0) >= now then\n"                                                              \
    "    return report\n"                                                                                    \
    "  end\n"                                                                                                \
    "  remove(id)\n"                                                                                         \
    "end\n"

/* Further ARGV: the worker, and its load report or ''. A promised prefix that is now cached is dropped from
 * the promises, so that it cannot outlast its eviction. Each call also samples a few reports, and removes
 * those that have expired. */
static const char REPORT_SCRIPT[] =
    PREAMBLE "local id, promised = ARGV[3], workers .. ARGV[3] .. ':promised'\n"
             "if ARGV[4] == '' then\n"
             "  remove(id)\n"
             "  redis.call('DEL', promised)\n"
             "  return\n"
             "end\n"
             "redis.call('HDEL', charges, id .. ' 0', id .. ' 1')\n"
             "redis.call('HSET', reports, id, now + report_s .. ' ' .. ARGV[4])\n"
             "redis.call('EXPIRE', reports, report_s)\n"
             "redis.call('ZREMRANGEBYSCORE', promised, '-inf', now - 1)\n"
             "redis.call('ZDIFFSTORE', promised, 2, promised, workers .. id .. ':prefixes')\n"
             "redis.call('EXPIRE', promised, promise_s)\n"
             "local some = redis.call('HRANDFIELD', reports, 4, 'WITHVALUES')\n"
             "for i = 1, #some, 2 do\n"
             "  live_report(some[i], some[i + 1])\n"
             "end\n";

/* Further ARGV: each job's keys. Returns for each worker its id, its load report, its charge for each
 * priority, and a byte for each job: the length of the matching prefix, in keys. Most workers have none of a
 * job's keys, which the first probe shows; otherwise it is a binary search. */
static const char LOOKUP_SCRIPT[] =
    PREAMBLE "local function depth(held, promised, keys)\n"
             "  local low, high, probe = 0, #keys / 16, 1\n"
             "  while low < high do\n"
             "    local key = keys:sub(probe * 16 - 15, probe * 16)\n"
             "    if redis.call('SISMEMBER', held, key) == 1 or\n"
             "        tonumber(redis.call('ZSCORE', promised, key) or 0) >= now then\n"
             "      low = probe\n"
             "    else\n"
             "      high = probe - 1\n"
             "    end\n"
             "    probe = math.ceil((low + high) / 2)\n"
             "  end\n"
             "  return low\n"
             "end\n"
             "local entries, found = redis.call('HGETALL', reports), {}\n"
             "for i = 1, #entries, 2 do\n"
             "  local id, report = entries[i], live_report(entries[i], entries[i + 1])\n"
             "  if report then\n"
             "    local held, promised = workers .. id .. ':prefixes', workers .. id .. ':promised'\n"
             "    local charged, depths = redis.call('HMGET', charges, id .. ' 0', id .. ' 1'), {}\n"
             "    for job = 3, #ARGV do\n"
             "      depths[job - 2] = depth(held, promised, ARGV[job])\n"
             "    end\n"
             "    found[#found + 1] = {id, report, tonumber(charged[1] or 0), tonumber(charged[2] or 0),\n"
             "      string.char(unpack(depths))}\n"
             "  end\n"
             "end\n"
             "return found\n";

/* Further ARGV: for each job its worker, priority, load and promised keys. */
static const char CHARGE_SCRIPT[] =
    PREAMBLE "for i = 3, #ARGV, 4 do\n"
             "  local promised, keys = workers .. ARGV[i] .. ':promised', ARGV[i + 3]\n"
             "  redis.call('HINCRBY', charges, ARGV[i] .. ' ' .. ARGV[i + 1], ARGV[i + 2])\n"
             "  if keys ~= '' then\n"
             "    for at = 1, #keys, 16 do\n"
             "      redis.call('ZADD', promised, now + promise_s, keys:sub(at, at + 15))\n"
             "    end\n"
             "    redis.call('EXPIRE', promised, promise_s)\n"
             "  end\n"
             "end\n"
             "redis.call('EXPIRE', charges, report_s)\n";

/* Further ARGV: the worker, and a job's keys. */
static const char RETRACT_SCRIPT[] =
    PREAMBLE "for at = 1, #ARGV[4], 16 do\n"
             "  redis.call('ZREM', workers .. ARGV[3] .. ':promised', ARGV[4]:sub(at, at + 15))\n"
             "end\n";

enum {
    REPLY_ID,
    REPLY_REPORT,
    REPLY_CHARGES,
    REPLY_DEPTHS = REPLY_CHARGES + PRIORITY_COUNT,
    REPLY_COUNT
};

char *routing_table_prefixes_key(const char *namespace, const char *worker) {
    return memory_format("%s:worker:%s:prefixes", namespace, worker);
}

static void begin_script(struct redis_command *command, const char *script, struct routing_table table) {
    redis_command_add(command, "EVAL");
    redis_command_add(command, script);
    redis_command_add(command, "0");
    redis_command_add(command, table.namespace);
    redis_command_add(command, table.model);
}

void routing_table_write_report(struct redis_command *command, struct routing_table table, const char *worker,
                                const struct load_report *report) {
    struct buffer text = {0};
    if (report) {
        load_report_write(&text, report);
    }
    begin_script(command, REPORT_SCRIPT, table);
    redis_command_add(command, worker);
    redis_command_add(command, buffer_text(&text));
    buffer_free(&text);
}

void routing_table_begin_lookup(struct redis_command *command, struct routing_table table) {
    begin_script(command, LOOKUP_SCRIPT, table);
}

void routing_table_add_keys(struct redis_command *command, const struct prefix_keys *keys, int first) {
    char text[2 * sizeof keys->keys + 1];
    text_hex(text, keys->keys + first, (keys->count - first) * sizeof keys->keys[0]);
    redis_command_add(command, text);
}

static bool read_candidate(struct candidate *candidate, const redisReply *entry, size_t job_count) {
    if (entry->elements != REPLY_COUNT || entry->element[REPLY_DEPTHS]->len != job_count ||
        !load_report_read(&candidate->report, entry->element[REPLY_REPORT]->str)) {
        load_report_free(&candidate->report);
        return false;
    }
    candidate->id = entry->element[REPLY_ID]->str;
    candidate->depths = (uint8_t *)entry->element[REPLY_DEPTHS]->str;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        load_report_charge(&candidate->report, priority, entry->element[REPLY_CHARGES + priority]->integer);
    }
    return true;
}

struct candidate *routing_table_read_lookup(int *count, const redisReply *reply, size_t job_count) {
    struct candidate *candidates = memory_new(reply->elements, sizeof *candidates);
    *count = 0;
    for (size_t i = 0; i < reply->elements; i++) {
        *count += read_candidate(&candidates[*count], reply->element[i], job_count);
    }
    return candidates;
}

void routing_table_free_candidates(struct candidate *candidates, int count) {
    for (int i = 0; i < count; i++) {
        load_report_free(&candidates[i].report);
    }
    free(candidates);
}

void routing_table_begin_charges(struct redis_command *command, struct routing_table table) {
    begin_script(command, CHARGE_SCRIPT, table);
}

void routing_table_add_charge(struct redis_command *command, const struct query *query,
                              const struct candidate *candidate) {
    redis_command_add(command, candidate->id);
    redis_command_format(command, "%d", (int)query->priority);
    redis_command_format(command, "%" PRId64, policy_load(query, candidate));
    routing_table_add_keys(command, query->keys, candidate->depths[query->index]);
}

void routing_table_retract_promise(struct redis_command *command, struct routing_table table,
                                   const char *worker, const struct prefix_keys *keys) {
    begin_script(command, RETRACT_SCRIPT, table);
    redis_command_add(command, worker);
    routing_table_add_keys(command, keys, 0);
}
