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

static int count_cached(const struct prefixes *prefixes, struct prefix *prefix) {
    return block_table_count(&prefix->hold.table, prefixes->manager->pool, prefix->tokens.ids,
                             prefix->tokens.count, RESIDENCY_HOST);
}

static void reuse_cached(struct prefixes *prefixes, struct prefix *prefix) {
    block_table_reuse_cached(&prefix->hold.table, prefixes->manager->pool, prefix->tokens.ids,
                             prefix->tokens.count);
}

/* Returns how many blocks are cached. */
static int hold_prefix(struct prefixes *prefixes, struct prefix_call *call) {
    struct prefix *prefix = memory_new(1, sizeof *prefix);
    *prefix = (struct prefix){call->hold, call->tokens};
    call->hold = (struct hold){0};
    call->tokens = (struct tokens){0};
    scheduler_add_hold(prefixes->scheduler, &prefix->hold);
    prefixes_release(prefixes, call->handle);
    map_put(&prefixes->held, &call->handle, sizeof call->handle, prefix);
    reuse_cached(prefixes, prefix);
    return count_cached(prefixes, prefix);
}

void prefixes_call(struct prefixes *prefixes, struct prefix_call *call) {
    struct prefix_reply reply = {.handle = call->handle};
    if (!prefixes->prefix_caching) {
        reply.status = PREFIX_REFUSED;
    } else if (call->kind == PREFIX_CALL_HOLD) {
        reply.cached_blocks = hold_prefix(prefixes, call);
    } else {
        STAILQ_INSERT_TAIL(&prefixes->copies, call, link);
        return;
    }
    report_add_reply(prefixes->manager->outbox, &reply);
    free_call(call);
}

static bool is_piece(const struct prefixes *prefixes, const struct prefix *prefix, int first, int64_t count) {
    int64_t block_count = prefix->tokens.count / block_pool_block_size(prefixes->manager->pool);
    return first >= 0 && count > 0 && count <= runner_piece_blocks(prefixes->manager->runner) &&
           first + count <= block_count;
}

/* Makes sure that the prefix holds its first `count` blocks, which may be on the host, or have been let go.
 */
static enum prefix_status hold_first(struct prefixes *prefixes, struct prefix *prefix, int count) {
    reuse_cached(prefixes, prefix);
    if (prefix->hold.table.cached_count >= count) {
        return PREFIX_OK;
    }
    return count_cached(prefixes, prefix) >= count ? PREFIX_NO_ROOM : PREFIX_MISSING;
}

static enum prefix_status export_piece(struct prefixes *prefixes, struct buffer *out, struct prefix *prefix,
                                       const struct prefix_call *call, struct error *failure) {
    if (!is_piece(prefixes, prefix, call->first, call->count)) {
        return PREFIX_REFUSED;
    }
    enum prefix_status status = hold_first(prefixes, prefix, call->first + call->count);
    if (status == PREFIX_OK &&
        !runner_read_blocks(prefixes->manager->runner, out, prefix->hold.table.blocks + call->first,
                            call->count, failure)) {
        return PREFIX_MISSING;
    }
    return status;
}

static enum prefix_status import_piece(struct prefixes *prefixes, struct prefix *prefix,
                                       const struct prefix_call *call, struct error *failure) {
    struct kv_cache_manager *manager = prefixes->manager;
    struct block_table *table = &prefix->hold.table;
    size_t block_bytes = runner_block_bytes(manager->runner);
    int64_t count = call->bytes.length / block_bytes;
    if (call->bytes.length % block_bytes != 0 || !is_piece(prefixes, prefix, call->first, count)) {
        return PREFIX_REFUSED;
    }
    enum prefix_status status = hold_first(prefixes, prefix, call->first);
    int first_lacking = table->cached_count;
    int end = call->first + (int)count;
    if (status != PREFIX_OK || first_lacking >= end) {
        return status;
    }
    int positions = end * block_pool_block_size(manager->pool);
    if (!block_table_allocate(table, manager->pool, positions,
                              scheduler_counts(prefixes->scheduler).running)) {
        return PREFIX_NO_ROOM;
    }
    const char *bytes = call->bytes.data + (first_lacking - call->first) * block_bytes;
    if (!runner_write_blocks(manager->runner, table->blocks + first_lacking, end - first_lacking, bytes,
                             failure)) {
        return PREFIX_MISSING;
    }
    block_table_cache_full_blocks(table, manager->pool, prefix->tokens.ids, positions);
    return PREFIX_OK;
}

static enum prefix_status serve_copy(struct prefixes *prefixes, struct prefix_call *call,
                                     struct error *failure) {
    struct prefix_reply reply = {.handle = call->handle, .status = PREFIX_MISSING};
    struct prefix *prefix = map_get(&prefixes->held, &call->handle, sizeof call->handle);
    if (prefix) {
        reply.status = call->kind == PREFIX_CALL_EXPORT
                           ? export_piece(prefixes, &reply.bytes, prefix, call, failure)
                           : import_piece(prefixes, prefix, call, failure);
        reply.cached_blocks = count_cached(prefixes, prefix);
    }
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
