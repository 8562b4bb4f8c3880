/* Keeps this worker's card and held prefixes in Redis. */
#pragma once

#include "fleet/routing/held_prefixes.h"
#include "fleet/routing/routing.h"
#include "redis/redis.h"

struct advert {
    const struct routing_settings *settings;
    struct redis *redis;
    struct held_prefixes held;
    struct block_index *index;
    struct watch *timer;
    int ticks;
    int64_t activity; /* as of the card that was last written */
    bool left;
};

/* Free `redis` before the advert: until then it may answer. */
void advert_start(struct advert *advert, struct event_base *loop, const struct routing_settings *settings,
                  struct redis *redis);
void advert_refresh(struct advert *advert);

/* Redis may have lost what was written. */
void advert_rewrite(struct advert *advert);

void advert_leave(struct advert *advert);
void advert_free(struct advert *advert);
