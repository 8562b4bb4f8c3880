#include "fleet/prefill/prefill_pool.h"

#include <string.h>

#include "fleet/prefill/frame.h"

static const char PRELUDE[] = "local workers, interactive, batch, limits = unpack(KEYS)\n"
                              "local time = redis.call('TIME')\n"
                              "local now = time[1] + time[2] / 1e6\n"
                              "for _, key in ipairs({workers, interactive, batch}) do\n"
                              "  redis.call('ZREMRANGEBYSCORE', key, '-inf', now)\n"
                              "end\n"
                              "local function enter(key, member, lifetime_ms)\n"
                              "  redis.call('ZADD', key, now + lifetime_ms / 1000, member)\n"
                              "  redis.call('PEXPIRE', key, math.max(lifetime_ms, redis.call('PTTL', key)))\n"
                              "end\n";

static void add_text(struct digester *digester, const char *tag, const char *text) {
    digester_add_field(digester, tag, text, strlen(text));
}

/* The version is there because a back end may change how it lays a block out. */
void prefill_pool_join(struct prefill_pool *pool, const struct digest *fleet_key) {
    const int64_t sizes[] = {FRAME_VERSION, pool->info->block_size,
                             (int64_t)engine_block_bytes(service_engine(pool->service))};
    struct digester *digester = digester_new();
    add_text(digester, "model", pool->model);
    add_text(digester, "medium", pool->medium);
    add_text(digester, "version", SLUICE_VERSION);
    digester_add_field(digester, "weights", &pool->info->fingerprint, sizeof pool->info->fingerprint);
    digester_add_field(digester, "arithmetic", &pool->info->arithmetic, sizeof pool->info->arithmetic);
    digester_add_field(digester, "sizes", sizes, sizeof sizes);
    const struct cache_groups *groups = &pool->info->cache_groups;
    for (int group = 1; group < groups->count; group++) {
        digester_add_field(digester, "window", &groups->window_blocks[group], sizeof(int));
    }
    pool->credentials.pool = digester_finish(digester);

    digester_add_field(digester, "prefill key", fleet_key, sizeof *fleet_key);
    pool->credentials.key = digester_finish(digester);
    digester_free(digester);
}

static void add_key(struct redis_command *command, const struct prefill_pool *pool, const char *name) {
    char id[DIGEST_TEXT_SIZE];
    digest_format(id, &pool->credentials.pool);
    redis_command_format(command, "%s:prefill:%s:%s", pool->namespace, id, name);
}

void prefill_pool_add_queue(struct redis_command *command, const struct prefill_pool *pool,
                            enum priority priority) {
    add_key(command, pool, priority == PRIORITY_BATCH ? "batch" : "interactive");
}

void prefill_pool_begin_script(struct redis_command *command, const struct prefill_pool *pool,
                               const char *body) {
    redis_command_add(command, "EVAL");
    redis_command_format(command, "%s%s", PRELUDE, body);
    redis_command_add(command, "4");
    add_key(command, pool, "workers");
    prefill_pool_add_queue(command, pool, PRIORITY_INTERACTIVE);
    prefill_pool_add_queue(command, pool, PRIORITY_BATCH);
    redis_command_format(command, "%s:prefill-limits:%s", pool->namespace, pool->model);
}
