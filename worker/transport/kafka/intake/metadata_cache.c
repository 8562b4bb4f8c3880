#include "transport/kafka/intake/metadata_cache.h"

#include <string.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/map.h"
#include "base/memory.h"

enum {
    LOOKUP_MS = 1000,
    REFRESH_US = 10000000,
    MAX_TOPICS = 10000,
    LOOKUPS_PER_CLIENT = 10000
};

struct entry {
    int partition_count;
    int64_t asked_us; /* when the lookup that gave the count began; 0 if none has */
    bool pending;
};

struct metadata_cache {
    const struct kafka_settings *settings;
    rd_kafka_t *client; /* this and the count belong to the background thread */
    int lookups;
    struct background *background;
    struct map entries;
    int pending_count;
    void (*on_answer)(void *context);
    void *context;
};

struct lookup {
    struct metadata_cache *cache;
    struct entry *entry;
    char *topic;
    int64_t asked_us;
    int partition_count;
};

/* librdkafka caches every topic that it was asked about, and jobs may name any number. So the client is
 * replaced now and then. */
static rd_kafka_t *client_of(struct metadata_cache *cache) {
    if (cache->lookups++ % LOOKUPS_PER_CLIENT == 0 || !cache->client) {
        if (cache->client) {
            kafka_client_free(cache->client);
        }
        struct error error;
        cache->client = kafka_client_new(cache->settings, RD_KAFKA_CONSUMER, NULL, 0, &error);
    }
    return cache->client;
}

static void look_up(void *argument) {
    struct lookup *lookup = argument;
    rd_kafka_t *client = client_of(lookup->cache);
    lookup->asked_us = clock_monotonic_us();
    lookup->partition_count = TOPIC_UNREACHABLE;
    if (client) {
        kafka_client_discard_errors(client);
        lookup->partition_count = topic_partition_count(client, lookup->topic, LOOKUP_MS);
    }
}

static void store_answer(void *argument, bool abandoned) {
    struct lookup *lookup = argument;
    struct metadata_cache *cache = lookup->cache;
    if (!abandoned) {
        if (lookup->partition_count != TOPIC_UNREACHABLE) {
            lookup->entry->partition_count = lookup->partition_count;
            lookup->entry->asked_us = lookup->asked_us;
        }
        lookup->entry->pending = false;
        cache->pending_count--;
        cache->on_answer(cache->context);
    }
    free(lookup->topic);
    free(lookup);
}

struct metadata_cache *metadata_cache_new(const struct kafka_link *link, void (*on_answer)(void *context),
                                          void *context) {
    struct metadata_cache *cache = memory_new(1, sizeof *cache);
    cache->settings = link->settings;
    cache->background = background_new(link->loop, "kafka-topics");
    cache->on_answer = on_answer;
    cache->context = context;
    return cache;
}

void metadata_cache_free(struct metadata_cache *cache) {
    background_free(cache->background);
    if (cache->client) {
        kafka_client_free(cache->client);
    }
    map_free(&cache->entries, free);
    free(cache);
}

static struct entry *entry_of(struct metadata_cache *cache, const char *topic) {
    struct entry *entry = map_get(&cache->entries, topic, strlen(topic));
    if (!entry) {
        if (cache->entries.count >= MAX_TOPICS && cache->pending_count == 0) {
            map_free(&cache->entries, free);
        }
        entry = memory_new(1, sizeof *entry);
        map_put(&cache->entries, topic, strlen(topic), entry);
    }
    return entry;
}

int metadata_cache_partition_count(struct metadata_cache *cache, const char *topic, int wanted,
                                   int64_t since_us) {
    struct entry *entry = entry_of(cache, topic);
    bool usable = entry->partition_count >= wanted || entry->asked_us > since_us;
    if (!entry->pending && (!usable || clock_monotonic_us() - entry->asked_us > REFRESH_US)) {
        struct lookup lookup = {.cache = cache, .entry = entry, .topic = memory_copy_text(topic)};
        entry->pending = true;
        cache->pending_count++;
        background_submit(cache->background, look_up, store_answer, memory_copy(&lookup, sizeof lookup));
    }
    return usable ? entry->partition_count : METADATA_CACHE_PENDING;
}
