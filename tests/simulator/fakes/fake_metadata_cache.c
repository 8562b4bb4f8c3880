#include "transport/kafka/intake/metadata_cache.h"

#include "base/clock.h"
#include "base/memory.h"
#include "tests/simulator/world/cluster.h"
#include "tests/simulator/world/scenario.h"

static const int64_t REFRESH_US = 10 * SECOND;

struct listing {
    struct metadata_cache *cache;
    const struct topic *topic; /* NULL stands for every name that was never a topic's */
    int partition_count;
    int64_t asked_us;  /* when the lookup that gave the count began */
    int64_t asking_us; /* and the one that is under way */
    struct timer timer;
};

struct metadata_cache {
    struct listing listings[TOPIC_COUNT + 1];
    void (*on_answer)(void *context);
    void *context;
};

static void answer(void *argument) {
    struct listing *listing = argument;
    if (!cluster_is_reachable(process_running())) {
        timer_set(&listing->timer, SECOND);
        return;
    }
    listing->partition_count = listing->topic ? listing->topic->partition_count : TOPIC_MISSING;
    listing->asked_us = listing->asking_us;
    listing->cache->on_answer(listing->cache->context);
}

struct metadata_cache *metadata_cache_new(const struct kafka_link *link, void (*on_answer)(void *context),
                                          void *context) {
    (void)link;
    struct metadata_cache *cache = memory_new(1, sizeof *cache);
    cache->on_answer = on_answer;
    cache->context = context;
    for (int kind = 0; kind <= TOPIC_COUNT; kind++) {
        struct listing *listing = &cache->listings[kind];
        listing->cache = cache;
        listing->topic = kind < TOPIC_COUNT ? cluster_topic(kind) : NULL;
        listing->timer = (struct timer){.process = process_running(), .run = answer, .context = listing};
    }
    return cache;
}

void metadata_cache_free(struct metadata_cache *cache) {
    for (int kind = 0; kind <= TOPIC_COUNT; kind++) {
        timer_cancel(&cache->listings[kind].timer);
    }
    free(cache);
}

int metadata_cache_partition_count(struct metadata_cache *cache, const char *topic, int wanted,
                                   int64_t since_us) {
    const struct topic *found = cluster_find(topic);
    struct listing *listing = &cache->listings[found ? found->kind : TOPIC_COUNT];
    bool usable = listing->partition_count >= wanted || listing->asked_us > since_us;
    if (listing->timer.slot == 0 && (!usable || clock_monotonic_us() - listing->asked_us > REFRESH_US)) {
        listing->asking_us = clock_monotonic_us() + 1;
        timer_set(&listing->timer, scenario_latency_us());
    }
    return usable ? listing->partition_count : METADATA_CACHE_PENDING;
}
