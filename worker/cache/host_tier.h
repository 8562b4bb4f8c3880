/* The books of the host tier (swap space): which host block has a copy of which block, in LRU order. */
#pragma once

#include <stdbool.h>

#include "cache/block_hash.h"

enum {
    NO_HOST_BLOCK = -1
};

struct host_tier;

struct host_tier *host_tier_new(int host_block_count);
/* Takes NULL. */
void host_tier_free(struct host_tier *tier);

int host_tier_find(const struct host_tier *tier, struct block_key key);

/* Makes a host block the last, or the first, to be replaced. */
void host_tier_touch(struct host_tier *tier, int host_block);
void host_tier_demote(struct host_tier *tier, int host_block);

/* The key that the next host_tier_add will replace; NULL while some host block has never been used. */
const struct block_key *host_tier_victim(const struct host_tier *tier);

/* Gives a new key the lowest host block never used, or else the victim's, as the most recently used. */
int host_tier_add(struct host_tier *tier, struct block_key key);

/* Whether the LRU list and the index agree. */
bool host_tier_is_consistent(const struct host_tier *tier);
