#include "engine/prefixes.h"

#include "base/map.h"
#include "base/memory.h"

struct prefix {
    struct hold hold;
    struct tokens tokens;
};

struct prefixes {
    struct kv_cache_manager *manager;
    struct scheduler *scheduler;
    bool prefix_caching;
    struct map held; /* by handle */
    STAILQ_HEAD(, prefix_call) copies;
};

struct prefixes *prefixes_new(struct kv_cache_manager *manager, struct scheduler *scheduler,
                              bool prefix_caching) {
    struct prefixes *prefixes = memory_new(1, sizeof *prefixes);
    prefixes->manager = manager;
    prefixes->scheduler = scheduler;
    prefixes->prefix_caching = prefix_caching;
    STAILQ_INIT(&prefixes->copies);
    return prefixes;
}

static void free_call(struct prefix_call *call) {
    block_table_free(&call->hold.table);
    tokens_free(&call->tokens);
    buffer_free(&call->bytes);
    free(call);
}

static struct prefix_call *take_copy(struct prefixes *prefixes) {
    struct prefix_call *call = STAILQ_FIRST(&prefixes->copies);
    if (call) {
        STAILQ_REMOVE_HEAD(&prefixes->copies, link);
    }
    return call;
}

static void free_prefix(struct prefixes *prefixes, struct prefix *prefix) {
    scheduler_remove_hold(prefixes->scheduler, &prefix->hold);
    tokens_free(&prefix->tokens);
    free(prefix);
}

static void free_visited_prefix(void *prefixes, const void *key, size_t size, void *prefix) {
    (void)key;
    (void)size;
    free_prefix(prefixes, prefix);
}

void prefixes_free(struct prefixes *prefixes) {
    for (struct prefix_call *call = take_copy(prefixes); call; call = take_copy(prefixes)) {
        free_call(call);
    }
    map_each(&prefixes->held, free_visited_prefix, prefixes);
    map_free(&prefixes->held, NULL);
    free(prefixes);
}

void prefixes_release(struct prefixes *prefixes, uint64_t handle) {
    struct prefix *prefix = map_remove(&prefixes->held, &handle, sizeof handle);
    if (prefix) {
        free_prefix(prefixes, prefix);
    }
}

static int end_of(const struct prefixes *prefixes, const struct prefix *prefix) {
    return (int)prefix->tokens.count / block_pool_block_size(prefixes->manager->pool);
}

/* Returns how many of its leading blocks the prefix now holds, in each group that it needs them in. */
static int gather(struct prefixes *prefixes, struct prefix *prefix) {
    return block_table_gather(&prefix->hold.table, prefixes->manager->pool, prefix->tokens.ids,
                              end_of(prefixes, prefix));
}

/* After `gather`: the same count, with the blocks that could not be swapped in. */
static int count_cached(const struct prefixes *prefixes, const struct prefix *prefix) {
    const struct block_pool *pool = prefixes->manager->pool;
    const struct block_table *table = &prefix->hold.table;
    int least = end_of(prefixes, prefix);
    for (int group = 0; group < block_pool_groups(pool)->count; group++) {
        int count = table->groups[group].cached_count;
        while (count < least &&
               block_pool_locate(pool, (struct block_key){table->hashes[count], group}) != RESIDENCY_NONE) {
            count++;
        }
        least = MIN(least, count);
    }
    return least;
}

static void describe(struct prefix_reply *reply, struct prefixes *prefixes, struct prefix *prefix) {
    gather(prefixes, prefix);
    reply->cached_blocks = count_cached(prefixes, prefix);
    reply->hit_blocks = block_table_find_hit(&prefix->hold.table, prefixes->manager->pool, prefix->tokens.ids,
                                             prefix->tokens.count, RESIDENCY_HOST);
}

static struct prefix *hold_prefix(struct prefixes *prefixes, struct prefix_call *call) {
    struct prefix *prefix = memory_new(1, sizeof *prefix);
    *prefix = (struct prefix){call->hold, call->tokens};
    call->hold = (struct hold){0};
    call->tokens = (struct tokens){0};
    scheduler_add_hold(prefixes->scheduler, &prefix->hold);
    prefixes_release(prefixes, call->handle);
    map_put(&prefixes->held, &call->handle, sizeof call->handle, prefix);
    return prefix;
}

void prefixes_call(struct prefixes *prefixes, struct prefix_call *call) {
    struct prefix_reply reply = {.handle = call->handle};
    if (!prefixes->prefix_caching) {
        reply.status = PREFIX_REFUSED;
    } else if (call->kind == PREFIX_CALL_HOLD) {
        describe(&reply, prefixes, hold_prefix(prefixes, call));
    } else {
        STAILQ_INSERT_TAIL(&prefixes->copies, call, link);
        return;
    }
    report_add_reply(prefixes->manager->outbox, &reply);
    free_call(call);
}

static bool is_piece(const struct prefixes *prefixes, const struct prefix *prefix, int first, int64_t count) {
    return first >= 0 && count > 0 && count <= runner_piece_blocks(prefixes->manager->runner) &&
           first + count <= end_of(prefixes, prefix);
}

/* Makes sure that the prefix holds its first `count` blocks: they may be on the host, or have been let go. */
static enum prefix_status hold_first(struct prefixes *prefixes, struct prefix *prefix, int count) {
    if (gather(prefixes, prefix) >= count) {
        return PREFIX_OK;
    }
    return count_cached(prefixes, prefix) >= count ? PREFIX_NO_ROOM : PREFIX_MISSING;
}

static enum prefix_status export_piece(struct prefixes *prefixes, struct buffer *out, struct prefix *prefix,
                                       const struct prefix_call *call, struct error *failure) {
    struct kv_cache_manager *manager = prefixes->manager;
    if (!is_piece(prefixes, prefix, call->first, call->count)) {
        return PREFIX_REFUSED;
    }
    int end = call->first + call->count;
    enum prefix_status status = hold_first(prefixes, prefix, end);
    for (int group = 0; status == PREFIX_OK && group < block_pool_groups(manager->pool)->count; group++) {
        const struct group_table *own = &prefix->hold.table.groups[group];
        int first = MAX(call->first, own->first);
        if (first < end &&
            !runner_read_blocks(manager->runner, out, own->blocks + first, end - first, failure)) {
            return PREFIX_MISSING;
        }
    }
    return status;
}

/* The `count` of the export that gave the call's bytes; 0 if none can have. */
static int count_imported(const struct prefixes *prefixes, const struct prefix *prefix,
                          const struct prefix_call *call) {
    const struct cache_groups *groups = block_pool_groups(prefixes->manager->pool);
    size_t bytes = 0;
    int count = 0;
    for (; bytes < call->bytes.length && is_piece(prefixes, prefix, call->first, count + 1); count++) {
        for (int group = 0; group < groups->count; group++) {
            bool is_sent =
                call->first + count >= cache_groups_first_read(groups, group, end_of(prefixes, prefix));
            bytes += is_sent ? runner_block_bytes(prefixes->manager->runner) : 0;
        }
    }
    return bytes == call->bytes.length ? count : 0;
}

static enum prefix_status import_piece(struct prefixes *prefixes, struct prefix *prefix,
                                       const struct prefix_call *call, struct error *failure) {
    struct kv_cache_manager *manager = prefixes->manager;
    struct block_table *table = &prefix->hold.table;
    int end = call->first + call->count;
    enum prefix_status status = call->count > 0 ? hold_first(prefixes, prefix, call->first) : PREFIX_REFUSED;
    if (status != PREFIX_OK || gather(prefixes, prefix) >= end) {
        return status;
    }
    int positions = end * block_pool_block_size(manager->pool);
    if (!block_table_allocate(table, manager->pool, positions,
                              scheduler_counts(prefixes->scheduler).running)) {
        return PREFIX_NO_ROOM;
    }
    size_t block_bytes = runner_block_bytes(manager->runner);
    const char *sent_end = call->bytes.data; /* of each group's blocks, the last of which it lacks */
    for (int group = 0; group < block_pool_groups(manager->pool)->count; group++) {
        const struct group_table *own = &table->groups[group];
        int lacking = end - own->cached_count;
        sent_end += MAX(end - MAX(call->first, own->first), 0) * block_bytes;
        if (lacking > 0 && !runner_write_blocks(manager->runner, own->blocks + own->cached_count, lacking,
                                                sent_end - lacking * block_bytes, failure)) {
            return PREFIX_MISSING;
        }
    }
    block_table_cache_full_blocks(table, manager->pool, prefix->tokens.ids, positions, true);
    return PREFIX_OK;
}

static enum prefix_status serve_copy(struct prefixes *prefixes, struct prefix_call *call,
                                     struct error *failure) {
    struct prefix_reply reply = {.handle = call->handle, .status = PREFIX_MISSING};
    struct prefix *prefix = map_get(&prefixes->held, &call->handle, sizeof call->handle);
    if (prefix && call->kind == PREFIX_CALL_EXPORT) {
        reply.status = export_piece(prefixes, &reply.bytes, prefix, call, failure);
        reply.cached_blocks = count_cached(prefixes, prefix);
    } else if (prefix) {
        call->count = count_imported(prefixes, prefix, call);
        reply.status = import_piece(prefixes, prefix, call, failure);
        describe(&reply, prefixes, prefix);
    }
    reply.copied_blocks = call->count;
    report_add_reply(prefixes->manager->outbox, &reply);
    free_call(call);
    return reply.status;
}

bool prefixes_copy_piece(struct prefixes *prefixes, struct error *failure) {
    bool has_calls = !STAILQ_EMPTY(&prefixes->copies);
    bool copied = false;
    while (!copied && failure->code == ERROR_NONE && !STAILQ_EMPTY(&prefixes->copies)) {
        copied = serve_copy(prefixes, take_copy(prefixes), failure) == PREFIX_OK;
    }
    return has_calls;
}
