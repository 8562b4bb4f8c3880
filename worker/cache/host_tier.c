#include "cache/host_tier.h"

#include <sys/queue.h>

#include "base/map.h"
#include "base/memory.h"

struct slot {
    TAILQ_ENTRY(slot) link;
    struct digest hash;
};

struct host_tier {
    struct slot *slots; /* [slot_count] untouched from `used_count` on */
    int slot_count;
    int used_count;
    TAILQ_HEAD(, slot) line; /* every used slot, the next to be replaced first */
    struct map index;        /* hash to slot */
};

struct host_tier *host_tier_new(int slot_count) {
    struct host_tier *tier = memory_new(1, sizeof *tier);
    tier->slots = memory_new(slot_count, sizeof *tier->slots);
    tier->slot_count = slot_count;
    TAILQ_INIT(&tier->line);
    return tier;
}

void host_tier_free(struct host_tier *tier) {
    if (tier) {
        map_free(&tier->index, NULL);
        free(tier->slots);
        free(tier);
    }
}

int host_tier_find(const struct host_tier *tier, const struct digest *hash) {
    const struct slot *slot = map_get(&tier->index, hash, sizeof *hash);
    return slot ? (int)(slot - tier->slots) : NO_SLOT;
}

void host_tier_keep(struct host_tier *tier, int slot) {
    TAILQ_REMOVE(&tier->line, &tier->slots[slot], link);
    TAILQ_INSERT_TAIL(&tier->line, &tier->slots[slot], link);
}

void host_tier_offer(struct host_tier *tier, int slot) {
    TAILQ_REMOVE(&tier->line, &tier->slots[slot], link);
    TAILQ_INSERT_HEAD(&tier->line, &tier->slots[slot], link);
}

const struct digest *host_tier_victim(const struct host_tier *tier) {
    return tier->used_count < tier->slot_count ? NULL : &TAILQ_FIRST(&tier->line)->hash;
}

int host_tier_add(struct host_tier *tier, const struct digest *hash) {
    struct slot *slot = TAILQ_FIRST(&tier->line);
    if (tier->used_count < tier->slot_count) {
        slot = &tier->slots[tier->used_count++];
    } else {
        TAILQ_REMOVE(&tier->line, slot, link);
        map_remove(&tier->index, &slot->hash, sizeof slot->hash);
    }
    slot->hash = *hash;
    map_put(&tier->index, hash, sizeof *hash, slot);
    TAILQ_INSERT_TAIL(&tier->line, slot, link);
    return (int)(slot - tier->slots);
}

bool host_tier_is_sound(const struct host_tier *tier) {
    int count = 0;
    const struct slot *slot;
    TAILQ_FOREACH (slot, &tier->line, link) {
        if (host_tier_find(tier, &slot->hash) != slot - tier->slots) {
            return false;
        }
        count++;
    }
    return count == tier->used_count && tier->index.count == (size_t)count;
}
