#include "transport/kafka/intake/catalog.h"

#include <event2/util.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "kafka/producer.h"

enum {
    REPEAT_MS = 3000,
    MISSING_MS = 60000, /* for an operator to make the topic again; after that, a restart makes it */
    CHECK_MS = 1000
};

struct catalog {
    const struct kafka_link *link;
    void (*on_change)(void *context);
    void *context;
    struct registry registry;
    struct outbox *outbox;
    struct watch *timer;
    const struct model_info *info;
    const char *profile;
    char profile_digest[DIGEST_TEXT_SIZE];
    struct buffer adapters; /* their names, with commas between them */
    struct card owned;      /* has only the partitions */
    bool announces;
    int64_t missing_since_ms; /* 0 while the topic takes our records */
    bool will_doubt;          /* after the first acknowledgement, which tells the brokers' time */
    bool warned_of_newer;
    uint64_t warned_adapters; /* as named_adapter_bit */
    int64_t doubts_end_ms;    /* on the monotonic clock */
};

static const struct registry_name *own_model(const struct catalog *catalog) {
    return registry_find(&catalog->registry, catalog->link->model);
}

/* The clock that stamps the topic's records. */
static int64_t brokers_now_ms(const struct catalog *catalog) {
    return producer_now_ms(catalog->link->producer);
}

/* All to one partition, so that every reader finds the same fleet key first. */
static void send_record(struct catalog *catalog, struct registry_record record) {
    struct kafka_record sent = {record.key, strlen(record.key), record.value.data, record.value.length, NULL};
    outbox_send(catalog->outbox, catalog->link->topics[TOPIC_MODELS], 0, &sent);
    registry_record_free(&record);
}

/* For a fact that must count here before it has been read back. */
static void apply_and_send(struct catalog *catalog, struct registry_record record) {
    registry_apply(&catalog->registry, record.value.data, record.value.length, brokers_now_ms(catalog));
    send_record(catalog, record);
}

static void announce(struct catalog *catalog) {
    send_record(catalog, registry_record_model(catalog->link->model, false));
}

static bool lacks_profile(const struct catalog *catalog) {
    return !registry_find_profile(&catalog->registry, catalog->profile_digest);
}

static void publish_profile(struct catalog *catalog) {
    if (lacks_profile(catalog)) {
        send_record(catalog, registry_record_profile(catalog->profile));
    }
}

/* A partition's record changes only when its new owner has other adapters than the last. */
static void publish_partitions(struct catalog *catalog) {
    const char *adapters = buffer_text(&catalog->adapters);
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        const struct card_lane *lane = &catalog->owned.lanes[priority];
        for (size_t i = 0; i < lane->partition_count; i++) {
            int32_t partition = lane->partitions[i];
            if (strcmp(registry_partition_adapters(own_model(catalog), priority, partition), adapters) != 0) {
                apply_and_send(
                    catalog, registry_record_partition(catalog->link->model, priority, partition, adapters));
            }
        }
    }
}

void catalog_note_partitions(struct catalog *catalog, const struct card *card) {
    card_free(&catalog->owned);
    for (enum priority priority = 0; priority < PRIORITY_COUNT && catalog->announces; priority++) {
        for (size_t i = 0; i < card->lanes[priority].partition_count; i++) {
            card_add_partition(&catalog->owned, priority, card->lanes[priority].partitions[i]);
        }
    }
    publish_partitions(catalog);
}

static bool is_sending(const struct catalog *catalog) {
    return outbox_unacknowledged(catalog->outbox).records > 0;
}

/* An adapter's name stays with the first model that had it, until that is retired. So a new version that is
 * only being tried takes no jobs away. */
static bool can_claim(const struct catalog *catalog, int adapter) {
    const struct registry_name *own = own_model(catalog);
    const struct registry_name *name =
        registry_find(&catalog->registry, named_adapter_name(catalog->info, adapter));
    return !(own && own->model_retired) && (!name || !name->adapter_of || name->adapter_of->model_retired);
}

static bool has_claims(const struct catalog *catalog) {
    bool has = false;
    for (int adapter = 1; adapter <= named_adapter_count(catalog->info); adapter++) {
        has |= can_claim(catalog, adapter);
    }
    return has;
}

static void claim_adapters(struct catalog *catalog) {
    for (int adapter = 1; adapter <= named_adapter_count(catalog->info); adapter++) {
        if (can_claim(catalog, adapter)) {
            send_record(catalog, registry_record_adapter(named_adapter_name(catalog->info, adapter),
                                                         catalog->link->model));
        }
    }
}

static void warn_of_taken_names(struct catalog *catalog) {
    uint64_t taken = 0;
    for (int adapter = 1; adapter <= named_adapter_count(catalog->info); adapter++) {
        const struct registry_name *name =
            registry_find(&catalog->registry, named_adapter_name(catalog->info, adapter));
        const struct registry_name *base = registry_base(name);
        if (!base || base == own_model(catalog) || base->model_retired) {
            continue;
        }
        taken |= named_adapter_bit(adapter);
        if (!(catalog->warned_adapters & named_adapter_bit(adapter))) {
            log_warning("the adapter %s gets no jobs from Kafka while the model %s has that name", name->text,
                        base->text);
        }
    }
    catalog->warned_adapters = taken;
}

static bool is_own_in_doubt(const struct catalog *catalog) {
    const struct registry_name *own = own_model(catalog);
    return own && own->in_doubt;
}

static void on_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct catalog *catalog = context;
    bool was_in_doubt = is_own_in_doubt(catalog);
    if (registry_apply(&catalog->registry, value, length, timestamp_ms) == STORED_NEWER &&
        !catalog->warned_of_newer) {
        log_warning("passing over what a later version of Sluice wrote to %s: upgrade this worker",
                    catalog->link->topics[TOPIC_MODELS]);
        catalog->warned_of_newer = true;
    }
    if (catalog->announces && !was_in_doubt && is_own_in_doubt(catalog)) {
        announce(catalog);
    }
    catalog->on_change(catalog->context);
}

/* A model whose workers have just crashed would still count as served, and make every waiting job that names
 * no model fail. Live workers answer a doubt at once. */
static void doubt_others(struct catalog *catalog) {
    struct registry *registry = &catalog->registry;
    int64_t now_ms = brokers_now_ms(catalog);
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *name = registry->names[i];
        if (name != own_model(catalog) && registry_follow(name) == name && !name->in_doubt &&
            registry_is_served(name, now_ms)) {
            apply_and_send(catalog, registry_record_model(name->text, true));
        }
    }
    catalog->doubts_end_ms = clock_monotonic_ms() + 2 * (int64_t)REGISTRY_DOUBT_MS;
}

static bool may_come_back(struct catalog *catalog, rd_kafka_resp_err_t refusal) {
    if (!refusal_is_for_missing_partition(refusal)) {
        catalog->missing_since_ms = 0;
        return false;
    }
    if (catalog->missing_since_ms == 0) {
        catalog->missing_since_ms = clock_monotonic_ms();
        log_warning("the topic %s is missing: waiting %d s for it", catalog->link->topics[TOPIC_MODELS],
                    MISSING_MS / 1000);
    }
    return clock_monotonic_ms() - catalog->missing_since_ms < MISSING_MS;
}

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct catalog *catalog = context;
    if (may_come_back(catalog, refusal)) {
        return;
    }
    if (refusal) {
        kafka_link_fail_write(catalog->link, catalog->link->topics[TOPIC_MODELS], refusal);
    } else if (catalog->will_doubt && catalog->announces) {
        catalog->will_doubt = false;
        doubt_others(catalog);
    }
}

/* One worker's record speaks for all of the model's. */
static void repeat(void *argument) {
    struct catalog *catalog = argument;
    const struct registry_name *own = own_model(catalog);
    if (catalog->announces && !is_sending(catalog)) {
        warn_of_taken_names(catalog);
        claim_adapters(catalog);
        publish_profile(catalog);
        publish_partitions(catalog);
    }
    if (catalog->announces && !is_sending(catalog) &&
        (!own || own->in_doubt || own->heard_ms <= brokers_now_ms(catalog) - REPEAT_MS)) {
        announce(catalog);
    }
}

struct catalog *catalog_new(const struct kafka_link *link, void (*on_change)(void *context), void *context) {
    struct catalog *catalog = memory_new(1, sizeof *catalog);
    catalog->link = link;
    catalog->on_change = on_change;
    catalog->context = context;
    catalog->outbox = outbox_new(link->producer, on_delivery, catalog);
    catalog->timer = watch_interval(link->loop, CHECK_MS, repeat, catalog);
    return catalog;
}

void catalog_free(struct catalog *catalog) {
    registry_free(&catalog->registry);
    buffer_free(&catalog->adapters);
    card_free(&catalog->owned);
    outbox_close(catalog->outbox);
    watch_free(catalog->timer);
    free(catalog);
}

static void send_restated(void *catalog, struct registry_record record) {
    send_record(catalog, record);
}

/* Otherwise workers that start later would lack the names, and the profiles of the jobs that they take over.
 */
static void on_replaced(void *context) {
    struct catalog *catalog = context;
    registry_restate(&catalog->registry, catalog->link->worker, send_restated, catalog);
    if (catalog->announces) {
        announce(catalog);
    }
}

struct feed_source catalog_source(struct catalog *catalog) {
    return (struct feed_source){catalog->link->topics[TOPIC_MODELS], on_record, catalog, on_replaced};
}

void catalog_enter(struct catalog *catalog, const struct model_info *info, const char *profile) {
    bool takes_jobs = info != NULL;
    catalog->info = info;
    if (!catalog->registry.has_fleet_key) {
        struct digest key;
        evutil_secure_rng_get_bytes(key.bytes, sizeof key.bytes);
        send_record(catalog, registry_record_fleet_key(catalog->link->worker, &key));
    }
    catalog->will_doubt = !catalog->registry.default_name;
    catalog->announces = takes_jobs;
    if (takes_jobs) {
        warn_of_taken_names(catalog);
        claim_adapters(catalog);
        for (int adapter = 1; adapter <= named_adapter_count(info); adapter++) {
            buffer_format(&catalog->adapters, "%s%s", adapter > 1 ? "," : "",
                          named_adapter_name(info, adapter));
        }
        catalog->profile = profile;
        registry_profile_digest(catalog->profile_digest, profile);
        publish_profile(catalog);
        announce(catalog);
    }
}

static bool awaits_answers(const struct catalog *catalog) {
    bool awaits = false;
    for (size_t i = 0; i < catalog->registry.count; i++) {
        const struct registry_name *name = catalog->registry.names[i];
        awaits |= name->in_doubt && registry_is_served(name, brokers_now_ms(catalog));
    }
    return awaits && clock_monotonic_ms() < catalog->doubts_end_ms;
}

bool catalog_has_entered(const struct catalog *catalog) {
    const struct registry_name *own = own_model(catalog);
    bool is_registered = own && own->is_model && !own->in_doubt;
    return catalog->registry.has_fleet_key && !is_sending(catalog) &&
           (!catalog->announces ||
            (is_registered && !lacks_profile(catalog) && !has_claims(catalog) && !awaits_answers(catalog)));
}

void catalog_leave(struct catalog *catalog) {
    if (catalog->announces) {
        catalog->announces = false;
        send_record(catalog, registry_record_model(catalog->link->model, true));
    }
}

const struct registry *catalog_registry(const struct catalog *catalog) {
    return &catalog->registry;
}

/* Time stands still while our own model's record is overdue, so that an outage of the broker ages no model.
 */
static int64_t registry_time_ms(const struct catalog *catalog) {
    const struct registry_name *own = own_model(catalog);
    int64_t slack_ms = own->in_doubt ? 0 : REPEAT_MS + CHECK_MS;
    return MIN(brokers_now_ms(catalog) - slack_ms, own->heard_ms) + slack_ms;
}

bool catalog_is_served(const struct catalog *catalog, const struct registry_name *model) {
    return registry_is_served(model, registry_time_ms(catalog));
}

const char *catalog_resolve(const struct catalog *catalog, const char *model) {
    const struct registry_name *name = registry_resolve(&catalog->registry, model, registry_time_ms(catalog));
    return name ? registry_base(name)->text : NULL;
}

const char *catalog_resolve_adapter(const struct catalog *catalog, const char *model) {
    const struct registry_name *name = registry_resolve(&catalog->registry, model, registry_time_ms(catalog));
    return name && registry_is_adapter(name) ? name->text : NULL;
}

void catalog_explain_missing(const struct catalog *catalog, const char *model, struct error *error) {
    registry_explain_missing(&catalog->registry, model, registry_time_ms(catalog), error);
}
