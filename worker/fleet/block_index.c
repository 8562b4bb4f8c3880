#include "fleet/block_index.h"

#include <string.h>

#include "base/map.h"
#include "base/memory.h"
#include "fleet/heartbeat.h"

enum {
    GATHER_MS = 20,
    BATCH_CHANGES = 1000
};

/* KEYS: the set, and perhaps a name to give it afterwards. ARGV: its lifetime, then +HASH or -HASH for each
 * change. Returns its size. Writing and expiry are one step, so no crash leaves a set that lasts for ever. */
static const char SCRIPT[] =
    "for i = 2, #ARGV do\n"
    "  redis.call(ARGV[i]:sub(1, 1) == '+' and 'SADD' or 'SREM', KEYS[1], ARGV[i]:sub(2))\n"
    "end\n"
    "redis.call('EXPIRE', KEYS[1], ARGV[1])\n"
    "local size = redis.call('SCARD', KEYS[1])\n"
    "if KEYS[2] then\n"
    "  redis.call('UNLINK', KEYS[2])\n"
    "  if size > 0 then\n"
    "    redis.call('RENAME', KEYS[1], KEYS[2])\n"
    "  end\n"
    "end\n"
    "return size\n";

struct change {
    char sign;
    char hash[DIGEST_TEXT_SIZE];
};

/* What brings the set up to one moment: the changes since the last transfer, or every block. */
struct transfer {
    struct change *changes; /* NULL while there is no transfer */
    size_t count;
    size_t sent;
    size_t expected_size;
    bool rebuilds;
};

struct block_index {
    struct redis *redis;
    char *key;
    char *draft_key;
    struct watch *timer;

    /* Sets of hashes as text; the values mean nothing. */
    struct map cached;
    struct map changed; /* since the last transfer began; empty while the set is distrusted */

    bool trusted; /* the set will be right once the transfer and `changed` have reached it */
    bool withdrawn;
    struct transfer transfer;
};

void block_index_distrust(struct block_index *index) {
    index->trusted = false;
    map_free(&index->changed, NULL);
}

static void end_transfer(struct block_index *index, bool set_is_right) {
    free(index->transfer.changes);
    index->transfer = (struct transfer){0};
    if (!set_is_right) {
        block_index_distrust(index);
    } else if (index->changed.count > 0) {
        watch_schedule(index->timer, GATHER_MS);
    }
}

static void send_batch(struct block_index *index);

static void on_batch_written(void *context, const redisReply *reply) {
    struct block_index *index = context;
    const struct transfer *transfer = &index->transfer;
    if (!reply || index->withdrawn) {
        end_transfer(index, false);
    } else if (transfer->sent < transfer->count) {
        send_batch(index);
    } else {
        /* Only this worker writes the set, so a flush, an eviction or an expiry shows in its size. */
        end_transfer(index, (size_t)reply->integer == transfer->expected_size);
    }
}

static void send_batch(struct block_index *index) {
    struct transfer *transfer = &index->transfer;
    size_t end = MIN(transfer->count, transfer->sent + BATCH_CHANGES);
    bool renames = transfer->rebuilds && end == transfer->count;
    struct redis_command command = {0};
    redis_command_add(&command, "EVAL");
    redis_command_add(&command, SCRIPT);
    redis_command_add(&command, renames ? "2" : "1");
    redis_command_add(&command, transfer->rebuilds ? index->draft_key : index->key);
    if (renames) {
        redis_command_add(&command, index->key);
    }
    redis_command_format(&command, "%d", HEARTBEAT_TTL_S);
    for (; transfer->sent < end; transfer->sent++) {
        const struct change *change = &transfer->changes[transfer->sent];
        redis_command_format(&command, "%c%s", change->sign, change->hash);
    }
    if (!redis_send(index->redis, &command, on_batch_written, index)) {
        end_transfer(index, false);
    }
}

static bool delete_key(struct block_index *index, const char *key) {
    struct redis_command command = {0};
    redis_command_add(&command, "UNLINK");
    redis_command_add(&command, key);
    return redis_send(index->redis, &command, NULL, NULL);
}

static void list_change(void *context, const void *hash, size_t size, void *value) {
    (void)value;
    struct block_index *index = context;
    struct change *change = &index->transfer.changes[index->transfer.count++];
    change->sign = map_get(&index->cached, hash, size) ? '+' : '-';
    memcpy(change->hash, hash, size);
}

void block_index_renew(struct block_index *index) {
    bool rebuilds = !index->trusted;
    if (index->transfer.changes || index->withdrawn || (rebuilds && !delete_key(index, index->draft_key))) {
        return;
    }
    const struct map *hashes = rebuilds ? &index->cached : &index->changed;
    index->transfer = (struct transfer){
        .changes = memory_new(hashes->count, sizeof(struct change)),
        .expected_size = index->cached.count,
        .rebuilds = rebuilds,
    };
    map_each(hashes, list_change, index);
    map_free(&index->changed, NULL);
    index->trusted = true;
    send_batch(index);
}

static void send_changes(void *context) {
    struct block_index *index = context;
    if (index->changed.count > 0) {
        block_index_renew(index);
    }
}

void block_index_note(struct block_index *index, const struct cache_event *events, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!events[i].changes_union) {
            continue;
        }
        char hash[DIGEST_TEXT_SIZE];
        digest_format(hash, &events[i].hash);
        if (events[i].kind == CACHE_BLOCK_STORED) {
            map_put(&index->cached, hash, sizeof hash, index);
        } else {
            map_remove(&index->cached, hash, sizeof hash);
        }
        if (index->trusted) {
            map_put(&index->changed, hash, sizeof hash, index);
        }
    }
    if (index->changed.count > index->cached.count + BATCH_CHANGES) {
        block_index_distrust(index); /* a rebuild is less work by now */
    } else if (index->changed.count > 0) {
        watch_schedule(index->timer, GATHER_MS);
    }
}

void block_index_withdraw(struct block_index *index) {
    index->withdrawn = true;
    delete_key(index, index->key);
    delete_key(index, index->draft_key);
}

struct block_index *block_index_new(struct event_base *loop, struct redis *redis, const char *key) {
    struct block_index *index = memory_new(1, sizeof *index);
    index->redis = redis;
    index->key = memory_copy_text(key);
    index->draft_key = memory_format("%s:draft", index->key);
    index->timer = watch_timer(loop, send_changes, index);
    return index;
}

void block_index_free(struct block_index *index) {
    watch_free(index->timer);
    map_free(&index->cached, NULL);
    map_free(&index->changed, NULL);
    free(index->transfer.changes);
    free(index->key);
    free(index->draft_key);
    free(index);
}
