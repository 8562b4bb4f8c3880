#include "cache/host_tier.h"

#include <sys/queue.h>

#include "base/map.h"
#include "base/memory.h"

struct host_block {
    TAILQ_ENTRY(host_block) link;
    struct block_key key;
};

struct host_tier {
    struct host_block *host_blocks; /* [host_block_count] untouched from `used_count` on */
    int host_block_count;
    int used_count;
    TAILQ_HEAD(, host_block) lru; /* the next to be replaced first */
    struct map index;             /* by key */
};

struct host_tier *host_tier_new(int host_block_count) {
    struct host_tier *tier = memory_new(1, sizeof *tier);
    tier->host_blocks = memory_new(host_block_count, sizeof *tier->host_blocks);
    tier->host_block_count = host_block_count;
    TAILQ_INIT(&tier->lru);
    return tier;
}

void host_tier_free(struct host_tier *tier) {
    if (tier) {
        map_free(&tier->index, NULL);
        free(tier->host_blocks);
        free(tier);
    }
}

int host_tier_find(const struct host_tier *tier, struct block_key key) {
    const struct host_block *host_block = map_get(&tier->index, &key, sizeof key);
    return host_block ? (int)(host_block - tier->host_blocks) : NO_HOST_BLOCK;
}

void host_tier_touch(struct host_tier *tier, int host_block) {
    TAILQ_REMOVE(&tier->lru, &tier->host_blocks[host_block], link);
    TAILQ_INSERT_TAIL(&tier->lru, &tier->host_blocks[host_block], link);
}

void host_tier_demote(struct host_tier *tier, int host_block) {
    TAILQ_REMOVE(&tier->lru, &tier->host_blocks[host_block], link);
    TAILQ_INSERT_HEAD(&tier->lru, &tier->host_blocks[host_block], link);
}

const struct block_key *host_tier_victim(const struct host_tier *tier) {
    return tier->used_count < tier->host_block_count ? NULL : &TAILQ_FIRST(&tier->lru)->key;
}

int host_tier_add(struct host_tier *tier, struct block_key key) {
    struct host_block *host_block = TAILQ_FIRST(&tier->lru);
    if (tier->used_count < tier->host_block_count) {
        host_block = &tier->host_blocks[tier->used_count++];
    } else {
        TAILQ_REMOVE(&tier->lru, host_block, link);
        map_remove(&tier->index, &host_block->key, sizeof host_block->key);
    }
    host_block->key = key;
    map_put(&tier->index, &key, sizeof key, host_block);
    TAILQ_INSERT_TAIL(&tier->lru, host_block, link);
    return (int)(host_block - tier->host_blocks);
}

bool host_tier_is_consistent(const struct host_tier *tier) {
    int count = 0;
    const struct host_block *host_block;
    TAILQ_FOREACH (host_block, &tier->lru, link) {
        if (host_tier_find(tier, host_block->key) != host_block - tier->host_blocks) {
            return false;
        }
        count++;
    }
    return count == tier->used_count && tier->index.count == (size_t)count;
}
