/* Publishes this worker's load report and its cached prefixes to the routing table in Redis. */
#pragma once

#include "fleet/routing/cached_prefixes.h"
#include "fleet/routing/routing.h"
#include "redis/redis.h"

struct load_reporter {
    const struct routing_settings *settings;
    struct redis *redis;
    struct cached_prefixes held;
    struct block_index *index;
    struct watch *timer;
    int ticks;
    int64_t activity; /* as of the last report that was written */
    bool left;
};

/* Free `redis` before the reporter, which its replies point to. */
void load_reporter_start(struct load_reporter *reporter, struct event_base *loop,
                         const struct routing_settings *settings, struct redis *redis);
void load_reporter_refresh(struct load_reporter *reporter);

/* Writes everything again, after a reconnect: Redis may have lost it. */
void load_reporter_rewrite(struct load_reporter *reporter);

void load_reporter_leave(struct load_reporter *reporter);
void load_reporter_free(struct load_reporter *reporter);
