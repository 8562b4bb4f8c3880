#include "engine/kv_cache_manager.h"

#include "base/memory.h"

static void note_event(void *context, const struct cache_event *event) {
    struct kv_cache_manager *manager = context;
    report_add_event(manager->next_report, event, block_pool_block_size(manager->pool));
}

static bool add_host_tier(struct kv_cache_manager *manager, const struct engine_settings *settings,
                          struct error *error) {
    if (!settings->prefix_caching) {
        return error_set(error, ERROR_SETUP,
                         "--swap-space extends the prefix cache; leave out either it or "
                         "--no-enable-prefix-caching");
    }
    size_t block_bytes = runner_block_bytes(manager->runner);
    int host_block_count = (int)MIN(settings->swap_bytes / block_bytes, INT32_MAX);
    if (host_block_count == 0) {
        return error_set(error, ERROR_SETUP, "--swap-space has no room for one KV block, which takes %zu KiB",
                         howmany(block_bytes, 1024));
    }
    struct error cause;
    if (!runner_reserve_swap(manager->runner, host_block_count, &cause)) {
        return error_set(error, ERROR_SETUP, "--swap-space is too large: %s", cause.message);
    }
    block_pool_add_host_tier(manager->pool, host_block_count,
                             &(struct block_copier){runner_swap_out, runner_swap_in, manager->runner});
    return true;
}

bool kv_cache_manager_open(struct kv_cache_manager *manager, struct runner *runner,
                           const struct engine_settings *settings, struct report_builder *next_report,
                           struct error *error) {
    const struct model_info *info = runner_model_info(runner);
    *manager = (struct kv_cache_manager){
        .pool = block_pool_new(info->block_count, info->block_size, &info->cache_groups, note_event, manager),
        .runner = runner,
        .next_report = next_report,
        .prefix_caching = settings->prefix_caching,
    };
    STAILQ_INIT(&manager->copies);
    if (settings->swap_bytes > 0 && !add_host_tier(manager, settings, error)) {
        kv_cache_manager_close(manager);
        return false;
    }
    return true;
}

static void free_call(struct prefix_call *call) {
    block_table_free(&call->hold.table);
    tokens_free(&call->tokens);
    buffer_free(&call->bytes);
    free(call);
}

static struct prefix_call *take_copy(struct kv_cache_manager *manager) {
    struct prefix_call *call = STAILQ_FIRST(&manager->copies);
    if (call) {
        STAILQ_REMOVE_HEAD(&manager->copies, link);
    }
    return call;
}

static void free_prefix(void *context, const void *key, size_t size, void *prefix) {
    (void)key;
    (void)size;
    const struct kv_cache_manager *manager = context;
    scheduler_remove_hold(manager->scheduler, &((struct prefix_call *)prefix)->hold);
    free_call(prefix);
}

void kv_cache_manager_close(struct kv_cache_manager *manager) {
    for (struct prefix_call *call = take_copy(manager); call; call = take_copy(manager)) {
        free_call(call);
    }
    map_each(&manager->held, free_prefix, manager);
    map_free(&manager->held, NULL);
    block_pool_free(manager->pool);
}

void kv_cache_manager_release(struct kv_cache_manager *manager, uint64_t handle) {
    struct prefix_call *prefix = map_remove(&manager->held, &handle, sizeof handle);
    if (prefix) {
        free_prefix(manager, NULL, 0, prefix);
    }
}

static int end_of(const struct kv_cache_manager *manager, const struct prefix_call *prefix) {
    return (int)prefix->tokens.count / block_pool_block_size(manager->pool);
}

static int parts_of(const struct kv_cache_manager *manager, const struct prefix_call *prefix) {
    return cache_groups_prefix_parts(block_pool_groups(manager->pool), end_of(manager, prefix));
}

/* Returns how many of its leading blocks the prefix now holds, in each group that it needs them in. */
static int gather(struct kv_cache_manager *manager, struct prefix_call *prefix) {
    return block_table_gather(&prefix->hold.table, manager->pool, prefix->tokens.ids,
                              end_of(manager, prefix));
}

/* After `gather`: the same count, with the blocks that could not be swapped in. */
static int count_cached(const struct kv_cache_manager *manager, const struct prefix_call *prefix) {
    const struct block_pool *pool = manager->pool;
    const struct block_table *table = &prefix->hold.table;
    int least = end_of(manager, prefix);
    for (int group = 0; group < block_pool_groups(pool)->count; group++) {
        int count = table->groups[group].cached_count;
        while (count < least &&
               block_pool_locate(pool, (struct block_key){table->hashes[count], group}) != RESIDENCY_NONE) {
            count++;
        }
        least = MIN(least, count);
    }
    if (least < end_of(manager, prefix) || least == 0) {
        return least;
    }
    return least + snapshot_count(pool, &table->hashes[least - 1], RESIDENCY_HOST);
}

static void describe(struct prefix_reply *reply, struct kv_cache_manager *manager,
                     struct prefix_call *prefix) {
    gather(manager, prefix);
    reply->cached_blocks = count_cached(manager, prefix);
    reply->hit_blocks = block_table_find_hit(&prefix->hold.table, manager->pool, prefix->tokens.ids,
                                             prefix->tokens.count, RESIDENCY_HOST);
}

void kv_cache_manager_call(struct kv_cache_manager *manager, struct prefix_call *call) {
    struct prefix_reply reply = {.handle = call->handle};
    if (!manager->prefix_caching) {
        reply.status = PREFIX_REFUSED;
        free_call(call);
    } else if (call->kind == PREFIX_CALL_HOLD) {
        kv_cache_manager_release(manager, call->handle);
        scheduler_add_hold(manager->scheduler, &call->hold);
        map_put(&manager->held, &call->handle, sizeof call->handle, call);
        describe(&reply, manager, call);
    } else {
        STAILQ_INSERT_TAIL(&manager->copies, call, link);
        return;
    }
    report_add_reply(manager->next_report, &reply);
}

static bool is_piece(const struct kv_cache_manager *manager, const struct prefix_call *prefix, int first,
                     int64_t count) {
    return first >= 0 && count > 0 && count <= runner_piece_blocks(manager->runner) &&
           first + count <= parts_of(manager, prefix);
}

/* Makes sure that the prefix holds its first `count` blocks: they may be on the host, or have been let go. */
static enum prefix_status hold_first(struct kv_cache_manager *manager, struct prefix_call *prefix,
                                     int count) {
    if (gather(manager, prefix) >= count) {
        return PREFIX_OK;
    }
    return count_cached(manager, prefix) >= count ? PREFIX_NO_ROOM : PREFIX_MISSING;
}

static enum prefix_status export_piece(struct kv_cache_manager *manager, struct buffer *out,
                                       struct prefix_call *prefix, const struct prefix_call *call,
                                       struct error *failure) {
    if (!is_piece(manager, prefix, call->first, call->count)) {
        return PREFIX_REFUSED;
    }
    enum prefix_status status = hold_first(manager, prefix, call->first + call->count);
    int end = MIN(call->first + call->count, end_of(manager, prefix));
    for (int group = 0; status == PREFIX_OK && group < block_pool_groups(manager->pool)->count; group++) {
        const struct group_table *own = &prefix->hold.table.groups[group];
        int first = MAX(call->first, own->first);
        if (first < end &&
            !runner_read_blocks(manager->runner, out, own->blocks + first, end - first, failure)) {
            return PREFIX_MISSING;
        }
    }
    int first = MAX(call->first, end);
    int count = call->first + call->count - first;
    if (status == PREFIX_OK && count > 0 &&
        !runner_read_blocks(manager->runner, out, prefix->hold.table.state.blocks + (first - end), count,
                            failure)) {
        return PREFIX_MISSING;
    }
    return status;
}

/* The `count` of the export that gave the call's bytes; 0 if none can have. */
static int count_imported(const struct kv_cache_manager *manager, const struct prefix_call *prefix,
                          const struct prefix_call *call) {
    const struct cache_groups *groups = block_pool_groups(manager->pool);
    size_t bytes = 0;
    int count = 0;
    for (; bytes < call->bytes.length && is_piece(manager, prefix, call->first, count + 1); count++) {
        int sent_groups = call->first + count < end_of(manager, prefix) ? groups->count : 1;
        for (int group = 0; group < sent_groups; group++) {
            bool is_sent =
                call->first + count >= cache_groups_first_read(groups, group, end_of(manager, prefix));
            bytes += is_sent ? runner_block_bytes(manager->runner) : 0;
        }
    }
    return bytes == call->bytes.length ? count : 0;
}

/* The piece ends with the blocks of the snapshot up to `count`. */
static enum prefix_status import_state(struct kv_cache_manager *manager, struct prefix_call *prefix,
                                       const struct prefix_call *call, int count, struct error *failure) {
    struct block_table *table = &prefix->hold.table;
    int lacking = count - table->state.count;
    if (lacking <= 0) {
        return PREFIX_OK;
    }
    int spare = scheduler_counts(manager->scheduler).running * block_pool_groups(manager->pool)->count;
    if (block_pool_available(manager->pool) < lacking + spare) {
        return PREFIX_NO_ROOM;
    }
    state_table_extend(&table->state, manager->pool, count);
    const char *bytes = call->bytes.data + call->bytes.length - lacking * runner_block_bytes(manager->runner);
    if (!runner_write_blocks(manager->runner, table->state.blocks + count - lacking, lacking, bytes,
                             failure)) {
        return PREFIX_MISSING;
    }
    state_table_cache(&table->state, manager->pool, &table->hashes[end_of(manager, prefix) - 1]);
    return PREFIX_OK;
}

static enum prefix_status import_piece(struct kv_cache_manager *manager, struct prefix_call *prefix,
                                       const struct prefix_call *call, struct error *failure) {
    struct block_table *table = &prefix->hold.table;
    int parts_end = call->first + call->count;
    int end = MIN(parts_end, end_of(manager, prefix));
    enum prefix_status status = call->count > 0 ? hold_first(manager, prefix, call->first) : PREFIX_REFUSED;
    if (status != PREFIX_OK || gather(manager, prefix) >= parts_end) {
        return status;
    }
    int positions = end * block_pool_block_size(manager->pool);
    if (!block_table_allocate(table, manager->pool, positions,
                              scheduler_counts(manager->scheduler).running)) {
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
    return import_state(manager, prefix, call, parts_end - end, failure);
}

static enum prefix_status serve_copy(struct kv_cache_manager *manager, struct prefix_call *call,
                                     struct error *failure) {
    struct prefix_reply reply = {.handle = call->handle, .status = PREFIX_MISSING};
    struct prefix_call *prefix = map_get(&manager->held, &call->handle, sizeof call->handle);
    if (prefix && call->kind == PREFIX_CALL_EXPORT) {
        reply.status = export_piece(manager, &reply.bytes, prefix, call, failure);
        reply.cached_blocks = count_cached(manager, prefix);
    } else if (prefix) {
        call->count = count_imported(manager, prefix, call);
        reply.status = import_piece(manager, prefix, call, failure);
        describe(&reply, manager, prefix);
    }
    reply.copied_blocks = call->count;
    report_add_reply(manager->next_report, &reply);
    free_call(call);
    return reply.status;
}

bool kv_cache_manager_copy_piece(struct kv_cache_manager *manager, struct error *failure) {
    bool has_calls = !STAILQ_EMPTY(&manager->copies);
    bool copied = false;
    while (!copied && failure->code == ERROR_NONE && !STAILQ_EMPTY(&manager->copies)) {
        copied = serve_copy(manager, take_copy(manager), failure) == PREFIX_OK;
    }
    return has_calls;
}
