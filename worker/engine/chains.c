#include "engine/chains.h"

#include "base/map.h"
#include "base/memory.h"

struct chain {
    struct hold hold;
    struct tokens tokens;
};

struct chains {
    struct kv_store *store;
    struct scheduler *scheduler;
    bool prefix_caching;
    struct map held; /* by ticket */
    STAILQ_HEAD(, chain_call) copies;
};

struct chains *chains_new(struct kv_store *store, struct scheduler *scheduler, bool prefix_caching) {
    struct chains *chains = memory_new(1, sizeof *chains);
    chains->store = store;
    chains->scheduler = scheduler;
    chains->prefix_caching = prefix_caching;
    STAILQ_INIT(&chains->copies);
    return chains;
}

static void free_call(struct chain_call *call) {
    block_table_free(&call->hold.table);
    tokens_free(&call->tokens);
    buffer_free(&call->bytes);
    free(call);
}

static struct chain_call *take_copy(struct chains *chains) {
    struct chain_call *call = STAILQ_FIRST(&chains->copies);
    if (call) {
        STAILQ_REMOVE_HEAD(&chains->copies, link);
    }
    return call;
}

static void free_chain(struct chains *chains, struct chain *chain) {
    scheduler_remove_hold(chains->scheduler, &chain->hold);
    tokens_free(&chain->tokens);
    free(chain);
}

static void free_visited_chain(void *chains, const void *key, size_t size, void *chain) {
    (void)key;
    (void)size;
    free_chain(chains, chain);
}

void chains_free(struct chains *chains) {
    for (struct chain_call *call = take_copy(chains); call; call = take_copy(chains)) {
        free_call(call);
    }
    map_each(&chains->held, free_visited_chain, chains);
    map_free(&chains->held, NULL);
    free(chains);
}

void chains_release(struct chains *chains, uint64_t ticket) {
    struct chain *chain = map_remove(&chains->held, &ticket, sizeof ticket);
    if (chain) {
        free_chain(chains, chain);
    }
}

static int count_cached(const struct chains *chains, struct chain *chain) {
    return block_table_count(&chain->hold.table, chains->store->pool, chain->tokens.ids, chain->tokens.count,
                             RESIDENCE_HOST);
}

static void adopt_cached(struct chains *chains, struct chain *chain) {
    block_table_adopt(&chain->hold.table, chains->store->pool, chain->tokens.ids, chain->tokens.count);
}

/* Returns how many blocks are cached. */
static int hold_chain(struct chains *chains, struct chain_call *call) {
    struct chain *chain = memory_new(1, sizeof *chain);
    *chain = (struct chain){call->hold, call->tokens};
    call->hold = (struct hold){0};
    call->tokens = (struct tokens){0};
    scheduler_add_hold(chains->scheduler, &chain->hold);
    chains_release(chains, call->ticket);
    map_put(&chains->held, &call->ticket, sizeof call->ticket, chain);
    adopt_cached(chains, chain);
    return count_cached(chains, chain);
}

void chains_call(struct chains *chains, struct chain_call *call) {
    struct chain_reply reply = {.ticket = call->ticket};
    if (!chains->prefix_caching) {
        reply.status = CHAIN_REFUSED;
    } else if (call->kind == CHAIN_CALL_HOLD) {
        reply.cached_blocks = hold_chain(chains, call);
    } else {
        STAILQ_INSERT_TAIL(&chains->copies, call, link);
        return;
    }
    report_add_reply(chains->store->news, &reply);
    free_call(call);
}

static bool is_piece(const struct chains *chains, const struct chain *chain, int first, int64_t count) {
    int64_t block_count = chain->tokens.count / block_pool_block_size(chains->store->pool);
    return first >= 0 && count > 0 && count <= chains->store->piece_blocks && first + count <= block_count;
}

/* Makes sure that the chain holds its first `count` blocks, which may be on the host, or have been let go. */
static enum chain_status hold_first(struct chains *chains, struct chain *chain, int count) {
    adopt_cached(chains, chain);
    if (chain->hold.table.cached_count >= count) {
        return CHAIN_OK;
    }
    return count_cached(chains, chain) >= count ? CHAIN_NO_ROOM : CHAIN_MISSING;
}

static enum chain_status export_piece(struct chains *chains, struct buffer *out, struct chain *chain,
                                      const struct chain_call *call, struct error *failure) {
    if (!is_piece(chains, chain, call->first, call->count)) {
        return CHAIN_REFUSED;
    }
    enum chain_status status = hold_first(chains, chain, call->first + call->count);
    if (status == CHAIN_OK &&
        !kv_store_read(chains->store, out, chain->hold.table.blocks + call->first, call->count, failure)) {
        return CHAIN_MISSING;
    }
    return status;
}

static enum chain_status import_piece(struct chains *chains, struct chain *chain,
                                      const struct chain_call *call, struct error *failure) {
    struct kv_store *store = chains->store;
    struct block_table *table = &chain->hold.table;
    int64_t count = call->bytes.length / store->block_bytes;
    if (call->bytes.length % store->block_bytes != 0 || !is_piece(chains, chain, call->first, count)) {
        return CHAIN_REFUSED;
    }
    enum chain_status status = hold_first(chains, chain, call->first);
    int first_lacking = table->cached_count;
    int end = call->first + (int)count;
    if (status != CHAIN_OK || first_lacking >= end) {
        return status;
    }
    int positions = end * block_pool_block_size(store->pool);
    if (!block_table_reserve(table, store->pool, positions, scheduler_counts(chains->scheduler).running)) {
        return CHAIN_NO_ROOM;
    }
    const char *bytes = call->bytes.data + (first_lacking - call->first) * store->block_bytes;
    if (!kv_store_write(store, table->blocks + first_lacking, end - first_lacking, bytes, failure)) {
        return CHAIN_MISSING;
    }
    block_table_publish(table, store->pool, chain->tokens.ids, positions);
    return CHAIN_OK;
}

static enum chain_status serve_copy(struct chains *chains, struct chain_call *call, struct error *failure) {
    struct chain_reply reply = {.ticket = call->ticket, .status = CHAIN_MISSING};
    struct chain *chain = map_get(&chains->held, &call->ticket, sizeof call->ticket);
    if (chain) {
        reply.status = call->kind == CHAIN_CALL_EXPORT
                           ? export_piece(chains, &reply.bytes, chain, call, failure)
                           : import_piece(chains, chain, call, failure);
        reply.cached_blocks = count_cached(chains, chain);
    }
    report_add_reply(chains->store->news, &reply);
    free_call(call);
    return reply.status;
}

bool chains_copy_piece(struct chains *chains, struct error *failure) {
    bool has_calls = !STAILQ_EMPTY(&chains->copies);
    bool copied = false;
    while (!copied && failure->code == ERROR_NONE && !STAILQ_EMPTY(&chains->copies)) {
        copied = serve_copy(chains, take_copy(chains), failure) == CHAIN_OK;
    }
    return has_calls;
}
