/* Which slot of host memory has a copy of which block, and whose turn it is to be replaced. Only numbers. */
#pragma once

#include <stdbool.h>

#include "base/digest.h"

enum {
    NO_HOST_BLOCK = -1
};

struct host_tier;

struct host_tier *host_tier_new(int host_block_count);
/* Takes NULL. */
void host_tier_free(struct host_tier *tier);

int host_tier_find(const struct host_tier *tier, const struct digest *hash);

/* Puts a slot last, or first, in the line to be replaced. */
void host_tier_touch(struct host_tier *tier, int host_block);
void host_tier_demote(struct host_tier *tier, int host_block);

/* The hash that the next host_tier_add will replace; NULL while some slot has never been used. */
const struct digest *host_tier_victim(const struct host_tier *tier);

/* Gives a new hash the lowest slot never used, or else the victim's, and puts it last in line. */
int host_tier_add(struct host_tier *tier, const struct digest *hash);

/* Whether the line and the index agree. */
bool host_tier_is_consistent(const struct host_tier *tier);
