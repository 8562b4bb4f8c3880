#include "transport/kafka/intake/registry_client.h"

#include <event2/util.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "kafka/producer.h"

enum {
    REPEAT_MS = 3000,
    MISSING_MS = 60000, /* for an operator to recreate the topic; after that, a restart does */
    CHECK_MS = 1000
};

struct registry_client {
    const struct kafka_link *link;
    void (*on_change)(void *context);
    void *context;
    struct registry registry;
    struct outbox *outbox;
    struct watch *timer;
    const struct model_info *info;
    const char *profile;
    char profile_digest[DIGEST_TEXT_SIZE];
    struct buffer adapters;   /* their names, with commas between them */
    struct load_report owned; /* has only the partitions */
    bool announces;
    int64_t missing_since_ms; /* 0 while the topic takes our records */
    bool will_doubt;          /* once an acknowledgement has told us the brokers' time */
    bool warned_of_newer;
    uint64_t warned_adapters; /* as named_adapter_bit */
    int64_t doubts_end_ms;    /* on the monotonic clock */
};

static const struct registry_name *own_model(const struct registry_client *registry_client) {
    return registry_find(&registry_client->registry, registry_client->link->model);
}

/* The clock that stamps the topic's records. */
static int64_t brokers_now_ms(const struct registry_client *registry_client) {
    return producer_now_ms(registry_client->link->producer);
}

/* All to one partition, so that every reader finds the same fleet key first. */
static void send_record(struct registry_client *registry_client, struct registry_record record) {
    struct kafka_record sent = {record.key, strlen(record.key), record.value.data, record.value.length, NULL};
    outbox_send(registry_client->outbox, registry_client->link->topics[TOPIC_MODELS], 0, &sent);
    registry_record_free(&record);
}

/* For a fact that must count here before it has been read back. */
static void apply_and_send(struct registry_client *registry_client, struct registry_record record) {
    registry_apply(&registry_client->registry, record.value.data, record.value.length,
                   brokers_now_ms(registry_client));
    send_record(registry_client, record);
}

static void announce(struct registry_client *registry_client) {
    send_record(registry_client, registry_record_model(registry_client->link->model, false));
}

static bool lacks_profile(const struct registry_client *registry_client) {
    return !registry_find_profile(&registry_client->registry, registry_client->profile_digest);
}

static void publish_profile(struct registry_client *registry_client) {
    if (lacks_profile(registry_client)) {
        send_record(registry_client, registry_record_profile(registry_client->profile));
    }
}

/* A partition's record changes only when its new owner has other adapters than the last. */
static void publish_partitions(struct registry_client *registry_client) {
    const char *adapters = buffer_text(&registry_client->adapters);
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        const struct priority_load *queue = &registry_client->owned.priorities[priority];
        for (size_t i = 0; i < queue->partition_count; i++) {
            int32_t partition = queue->partitions[i];
            if (strcmp(registry_partition_adapters(own_model(registry_client), priority, partition),
                       adapters) != 0) {
                apply_and_send(registry_client, registry_record_partition(registry_client->link->model,
                                                                          priority, partition, adapters));
            }
        }
    }
}

void registry_client_note_partitions(struct registry_client *registry_client,
                                     const struct load_report *load_report) {
    load_report_free(&registry_client->owned);
    for (enum priority priority = 0; priority < PRIORITY_COUNT && registry_client->announces; priority++) {
        for (size_t i = 0; i < load_report->priorities[priority].partition_count; i++) {
            load_report_add_partition(&registry_client->owned, priority,
                                      load_report->priorities[priority].partitions[i]);
        }
    }
    publish_partitions(registry_client);
}

static bool is_sending(const struct registry_client *registry_client) {
    return outbox_unacknowledged(registry_client->outbox).records > 0;
}

/* An adapter's name belongs to the first model that claimed it, until that model is retired. So trying out a
 * new version of a model takes no jobs away from the old one. */
static bool can_claim(const struct registry_client *registry_client, int adapter) {
    const struct registry_name *own = own_model(registry_client);
    const struct registry_name *name =
        registry_find(&registry_client->registry, named_adapter_name(registry_client->info, adapter));
    return !(own && own->model_retired) && (!name || !name->adapter_of || name->adapter_of->model_retired);
}

static bool has_claims(const struct registry_client *registry_client) {
    bool has = false;
    for (int adapter = 1; adapter <= named_adapter_count(registry_client->info); adapter++) {
        has |= can_claim(registry_client, adapter);
    }
    return has;
}

static void claim_adapters(struct registry_client *registry_client) {
    for (int adapter = 1; adapter <= named_adapter_count(registry_client->info); adapter++) {
        if (can_claim(registry_client, adapter)) {
            send_record(registry_client,
                        registry_record_adapter(named_adapter_name(registry_client->info, adapter),
                                                registry_client->link->model));
        }
    }
}

static void warn_of_taken_names(struct registry_client *registry_client) {
    uint64_t taken = 0;
    for (int adapter = 1; adapter <= named_adapter_count(registry_client->info); adapter++) {
        const struct registry_name *name =
            registry_find(&registry_client->registry, named_adapter_name(registry_client->info, adapter));
        const struct registry_name *base = registry_base(name);
        if (!base || base == own_model(registry_client) || base->model_retired) {
            continue;
        }
        taken |= named_adapter_bit(adapter);
        if (!(registry_client->warned_adapters & named_adapter_bit(adapter))) {
            log_warning("the adapter %s gets no jobs from Kafka while the model %s has that name", name->text,
                        base->text);
        }
    }
    registry_client->warned_adapters = taken;
}

static bool is_own_in_doubt(const struct registry_client *registry_client) {
    const struct registry_name *own = own_model(registry_client);
    return own && own->in_doubt;
}

static void on_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct registry_client *registry_client = context;
    bool was_in_doubt = is_own_in_doubt(registry_client);
    if (registry_apply(&registry_client->registry, value, length, timestamp_ms) == STORED_NEWER &&
        !registry_client->warned_of_newer) {
        log_warning("passing over what a later version of Sluice wrote to %s: upgrade this worker",
                    registry_client->link->topics[TOPIC_MODELS]);
        registry_client->warned_of_newer = true;
    }
    if (registry_client->announces && !was_in_doubt && is_own_in_doubt(registry_client)) {
        announce(registry_client);
    }
    registry_client->on_change(registry_client->context);
}

/* A liveness check: marks every other served model as in doubt, and its live workers announce it again at
 * once. Otherwise a model whose workers have just crashed would still count as served, and every waiting job
 * that names no model would fail as ambiguous. */
static void doubt_others(struct registry_client *registry_client) {
    struct registry *registry = &registry_client->registry;
    int64_t now_ms = brokers_now_ms(registry_client);
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *name = registry->names[i];
        if (name != own_model(registry_client) && registry_follow(name) == name && !name->in_doubt &&
            registry_is_served(name, now_ms)) {
            apply_and_send(registry_client, registry_record_model(name->text, true));
        }
    }
    registry_client->doubts_end_ms = clock_monotonic_ms() + 2 * (int64_t)REGISTRY_DOUBT_MS;
}

static bool may_come_back(struct registry_client *registry_client, rd_kafka_resp_err_t refusal) {
    if (!refusal_is_for_missing_partition(refusal)) {
        registry_client->missing_since_ms = 0;
        return false;
    }
    if (registry_client->missing_since_ms == 0) {
        registry_client->missing_since_ms = clock_monotonic_ms();
        log_warning("the topic %s is missing: waiting %d s for it",
                    registry_client->link->topics[TOPIC_MODELS], MISSING_MS / 1000);
    }
    return clock_monotonic_ms() - registry_client->missing_since_ms < MISSING_MS;
}

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct registry_client *registry_client = context;
    if (may_come_back(registry_client, refusal)) {
        return;
    }
    if (refusal) {
        kafka_link_fail_write(registry_client->link, registry_client->link->topics[TOPIC_MODELS], refusal);
    } else if (registry_client->will_doubt && registry_client->announces) {
        registry_client->will_doubt = false;
        doubt_others(registry_client);
    }
}

/* Renews the model's lease. One worker's record renews it for all of the model's workers. */
static void repeat(void *argument) {
    struct registry_client *registry_client = argument;
    const struct registry_name *own = own_model(registry_client);
    if (registry_client->announces && !is_sending(registry_client)) {
        warn_of_taken_names(registry_client);
        claim_adapters(registry_client);
        publish_profile(registry_client);
        publish_partitions(registry_client);
    }
    if (registry_client->announces && !is_sending(registry_client) &&
        (!own || own->in_doubt || own->heard_ms <= brokers_now_ms(registry_client) - REPEAT_MS)) {
        announce(registry_client);
    }
}

struct registry_client *registry_client_new(const struct kafka_link *link, void (*on_change)(void *context),
                                            void *context) {
    struct registry_client *registry_client = memory_new(1, sizeof *registry_client);
    registry_client->link = link;
    registry_client->on_change = on_change;
    registry_client->context = context;
    registry_client->outbox = outbox_new(link->producer, on_delivery, registry_client);
    registry_client->timer = watch_interval(link->loop, CHECK_MS, repeat, registry_client);
    return registry_client;
}

void registry_client_free(struct registry_client *registry_client) {
    registry_free(&registry_client->registry);
    buffer_free(&registry_client->adapters);
    load_report_free(&registry_client->owned);
    outbox_close(registry_client->outbox);
    watch_free(registry_client->timer);
    free(registry_client);
}

static void send_restated(void *registry_client, struct registry_record record) {
    send_record(registry_client, record);
}

/* The models topic was recreated, so the registry is written to it again. Workers that start later need the
 * names, and the profiles of the jobs that they take over. */
static void on_replaced(void *context) {
    struct registry_client *registry_client = context;
    registry_restate(&registry_client->registry, registry_client->link->worker, send_restated,
                     registry_client);
    if (registry_client->announces) {
        announce(registry_client);
    }
}

struct feed_source registry_client_feed_source(struct registry_client *registry_client) {
    return (struct feed_source){registry_client->link->topics[TOPIC_MODELS], on_record, registry_client,
                                on_replaced};
}

void registry_client_register(struct registry_client *registry_client, const struct model_info *info,
                              const char *profile) {
    bool takes_jobs = info != NULL;
    registry_client->info = info;
    if (!registry_client->registry.has_fleet_key) {
        struct digest key;
        evutil_secure_rng_get_bytes(key.bytes, sizeof key.bytes);
        send_record(registry_client, registry_record_fleet_key(registry_client->link->worker, &key));
    }
    registry_client->will_doubt = !registry_client->registry.default_name;
    registry_client->announces = takes_jobs;
    if (takes_jobs) {
        warn_of_taken_names(registry_client);
        claim_adapters(registry_client);
        for (int adapter = 1; adapter <= named_adapter_count(info); adapter++) {
            buffer_format(&registry_client->adapters, "%s%s", adapter > 1 ? "," : "",
                          named_adapter_name(info, adapter));
        }
        registry_client->profile = profile;
        registry_profile_digest(registry_client->profile_digest, profile);
        publish_profile(registry_client);
        announce(registry_client);
    }
}

static bool awaits_answers(const struct registry_client *registry_client) {
    bool awaits = false;
    for (size_t i = 0; i < registry_client->registry.count; i++) {
        const struct registry_name *name = registry_client->registry.names[i];
        awaits |= name->in_doubt && registry_is_served(name, brokers_now_ms(registry_client));
    }
    return awaits && clock_monotonic_ms() < registry_client->doubts_end_ms;
}

bool registry_client_has_registered(const struct registry_client *registry_client) {
    const struct registry_name *own = own_model(registry_client);
    bool is_registered = own && own->is_model && !own->in_doubt;
    return registry_client->registry.has_fleet_key && !is_sending(registry_client) &&
           (!registry_client->announces ||
            (is_registered && !lacks_profile(registry_client) && !has_claims(registry_client) &&
             !awaits_answers(registry_client)));
}

void registry_client_leave(struct registry_client *registry_client) {
    if (registry_client->announces) {
        registry_client->announces = false;
        send_record(registry_client, registry_record_model(registry_client->link->model, true));
    }
}

const struct registry *registry_client_registry(const struct registry_client *registry_client) {
    return &registry_client->registry;
}

/* The time for judging leases. It stops while our own model's renewal is overdue, so that a broker outage
 * expires no lease. */
static int64_t registry_time_ms(const struct registry_client *registry_client) {
    const struct registry_name *own = own_model(registry_client);
    int64_t slack_ms = own->in_doubt ? 0 : REPEAT_MS + CHECK_MS;
    return MIN(brokers_now_ms(registry_client) - slack_ms, own->heard_ms) + slack_ms;
}

bool registry_client_is_served(const struct registry_client *registry_client,
                               const struct registry_name *model) {
    return registry_is_served(model, registry_time_ms(registry_client));
}

const char *registry_client_resolve(const struct registry_client *registry_client, const char *model) {
    const struct registry_name *name =
        registry_resolve(&registry_client->registry, model, registry_time_ms(registry_client));
    return name ? registry_base(name)->text : NULL;
}

const char *registry_client_resolve_adapter(const struct registry_client *registry_client,
                                            const char *model) {
    const struct registry_name *name =
        registry_resolve(&registry_client->registry, model, registry_time_ms(registry_client));
    return name && registry_is_adapter(name) ? name->text : NULL;
}

void registry_client_explain_missing(const struct registry_client *registry_client, const char *model,
                                     struct error *error) {
    registry_explain_missing(&registry_client->registry, model, registry_time_ms(registry_client), error);
}
