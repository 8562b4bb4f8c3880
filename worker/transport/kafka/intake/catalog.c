#include "transport/kafka/intake/catalog.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "transport/kafka/producer.h"
#include "transport/kafka/stored.h"

enum {
    REPEAT_MS = 10000,
    CHECK_MS = 2000,
    SERVED_FOR_MS = 30000
};

struct catalog_entry {
    char *name;
    int64_t announced_ms;
};

struct catalog {
    const struct kafka_link *link;
    struct outbox *outbox;
    struct watch *timer;
    struct catalog_entry *entries;
    size_t count;
    size_t capacity;
    int64_t started_ms;
};

static struct catalog_entry *find(const struct catalog *catalog, const char *name) {
    for (size_t i = 0; i < catalog->count; i++) {
        if (strcmp(catalog->entries[i].name, name) == 0) {
            return &catalog->entries[i];
        }
    }
    return NULL;
}

static void on_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct catalog *catalog = context;
    json_t *card;
    stored_read(&card, value, length);
    const char *name = json_string_value(json_object_get(card, "model"));
    if (name) {
        struct catalog_entry *entry = find(catalog, name);
        if (!entry) {
            catalog->entries =
                memory_grow(catalog->entries, &catalog->capacity, catalog->count + 1, sizeof *entry);
            entry = &catalog->entries[catalog->count++];
            entry->name = memory_copy_text(name);
        }
        entry->announced_ms = timestamp_ms;
    }
    json_decref(card);
}

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    const struct catalog *catalog = context;
    if (refusal) {
        kafka_link_fail_write(catalog->link, catalog->link->topics[TOPIC_MODELS], refusal);
    }
}

/* One worker's record speaks for all of the model's. */
static void announce(void *argument) {
    struct catalog *catalog = argument;
    const struct kafka_link *link = catalog->link;
    const struct catalog_entry *own = find(catalog, link->model);
    if ((own && clock_unix_ms() - own->announced_ms < REPEAT_MS) ||
        outbox_unacknowledged(catalog->outbox).records > 0) {
        return;
    }
    char *key = memory_format("model:%s", link->model);
    struct buffer card = {0};
    stored_write(&card, json_pack("{ss}", "model", link->model));
    struct kafka_record record = {key, strlen(key), card.data, card.length, NULL};
    outbox_send(catalog->outbox, link->topics[TOPIC_MODELS], RD_KAFKA_PARTITION_UA, &record);
    buffer_free(&card);
    free(key);
}

struct catalog *catalog_new(const struct kafka_link *link) {
    struct catalog *catalog = memory_new(1, sizeof *catalog);
    catalog->link = link;
    catalog->started_ms = clock_unix_ms();
    catalog->outbox = outbox_new(link->producer, on_delivery, catalog);
    catalog->timer = watch_interval(link->loop, CHECK_MS, announce, catalog);
    announce(catalog);
    return catalog;
}

void catalog_free(struct catalog *catalog) {
    for (size_t i = 0; i < catalog->count; i++) {
        free(catalog->entries[i].name);
    }
    outbox_close(catalog->outbox);
    watch_free(catalog->timer);
    free(catalog->entries);
    free(catalog);
}

struct feed_source catalog_source(struct catalog *catalog) {
    return (struct feed_source){catalog->link->topics[TOPIC_MODELS], on_record, catalog};
}

bool catalog_has_own_model(const struct catalog *catalog) {
    return find(catalog, catalog->link->model) && outbox_unacknowledged(catalog->outbox).records == 0;
}

/* Measured against our own model's latest record, so that an outage of the broker ages no model. */
static bool serves_another_model(const struct catalog *catalog) {
    const struct catalog_entry *own = find(catalog, catalog->link->model);
    int64_t now_ms = MAX(own->announced_ms, catalog->started_ms);
    for (size_t i = 0; i < catalog->count; i++) {
        const struct catalog_entry *entry = &catalog->entries[i];
        if (entry != own && now_ms - entry->announced_ms < SERVED_FOR_MS) {
            return true;
        }
    }
    return false;
}

const char *catalog_resolve(const struct catalog *catalog, const char *model) {
    if (!model) {
        return serves_another_model(catalog) ? NULL : catalog->link->model;
    }
    const struct catalog_entry *entry = find(catalog, model);
    return entry ? entry->name : NULL;
}

void catalog_explain_missing(const struct catalog *catalog, const char *model, struct error *error) {
    struct buffer names = {0};
    for (size_t i = 0; i < catalog->count; i++) {
        buffer_format(&names, "%s\"%s\"", i > 0 ? ", " : "", catalog->entries[i].name);
    }
    if (model) {
        error_set(error, ERROR_MODEL_NOT_FOUND, "model \"%.200s\" is not served; the models are %s", model,
                  buffer_text(&names));
    } else {
        error_set(error, ERROR_MODEL_NOT_FOUND, "model is required while several are served: %s",
                  buffer_text(&names));
    }
    buffer_free(&names);
}
