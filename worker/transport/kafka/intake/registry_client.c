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

static const struct registry_name *own_model(const struct registry_client *client) {
    return registry_find(&client->registry, client->link->model);
}

/* The clock that stamps the topic's records. */
static int64_t brokers_now_ms(const struct registry_client *client) {
    return producer_now_ms(client->link->producer);
}

/* All to one partition, so that every reader finds the same fleet key first. */
static void send_record(struct registry_client *client, struct registry_record record) {
    struct kafka_record sent = {record.key, strlen(record.key), record.value.data, record.value.length, NULL};
    outbox_send(client->outbox, client->link->topics[TOPIC_MODELS], 0, &sent);
    registry_record_free(&record);
}

/* For a fact that must count here before it has been read back. */
static void apply_and_send(struct registry_client *client, struct registry_record record) {
    registry_apply(&client->registry, record.value.data, record.value.length, brokers_now_ms(client));
    send_record(client, record);
}

static void announce(struct registry_client *client) {
    send_record(client, registry_record_model(client->link->model, false));
}

static bool lacks_profile(const struct registry_client *client) {
    return !registry_find_profile(&client->registry, client->profile_digest);
}

static void publish_profile(struct registry_client *client) {
    if (lacks_profile(client)) {
        send_record(client, registry_record_profile(client->profile));
    }
}

/* A partition's record changes only when its new owner has other adapters than the last. */
static void publish_partitions(struct registry_client *client) {
    const char *adapters = buffer_text(&client->adapters);
    for (enum priority priority = 0; priority < PRIORITY_COUNT; priority++) {
        const struct priority_load *queue = &client->owned.priorities[priority];
        for (size_t i = 0; i < queue->partition_count; i++) {
            int32_t partition = queue->partitions[i];
            if (strcmp(registry_partition_adapters(own_model(client), priority, partition), adapters) != 0) {
                apply_and_send(client,
                               registry_record_partition(client->link->model, priority, partition, adapters));
            }
        }
    }
}

void registry_client_note_partitions(struct registry_client *client, const struct load_report *report) {
    load_report_free(&client->owned);
    for (enum priority priority = 0; priority < PRIORITY_COUNT && client->announces; priority++) {
        for (size_t i = 0; i < report->priorities[priority].partition_count; i++) {
            load_report_add_partition(&client->owned, priority, report->priorities[priority].partitions[i]);
        }
    }
    publish_partitions(client);
}

static bool is_sending(const struct registry_client *client) {
    return outbox_unacknowledged(client->outbox).records > 0;
}

/* An adapter's name belongs to the first model that claimed it, until that model is retired. So trying out a
 * new version of a model takes no jobs away from the old one. */
static bool can_claim(const struct registry_client *client, int adapter) {
    const struct registry_name *own = own_model(client);
    const struct registry_name *name =
        registry_find(&client->registry, named_adapter_name(client->info, adapter));
    return !(own && own->model_retired) && (!name || !name->adapter_of || name->adapter_of->model_retired);
}

static bool has_claims(const struct registry_client *client) {
    bool has = false;
    for (int adapter = 1; adapter <= named_adapter_count(client->info); adapter++) {
        has |= can_claim(client, adapter);
    }
    return has;
}

static void claim_adapters(struct registry_client *client) {
    for (int adapter = 1; adapter <= named_adapter_count(client->info); adapter++) {
        if (can_claim(client, adapter)) {
            send_record(client, registry_record_adapter(named_adapter_name(client->info, adapter),
                                                        client->link->model));
        }
    }
}

static void warn_of_taken_names(struct registry_client *client) {
    uint64_t taken = 0;
    for (int adapter = 1; adapter <= named_adapter_count(client->info); adapter++) {
        const struct registry_name *name =
            registry_find(&client->registry, named_adapter_name(client->info, adapter));
        const struct registry_name *base = registry_base(name);
        if (!base || base == own_model(client) || base->model_retired) {
            continue;
        }
        taken |= named_adapter_bit(adapter);
        if (!(client->warned_adapters & named_adapter_bit(adapter))) {
            log_warning("the adapter %s gets no jobs from Kafka while the model %s has that name", name->text,
                        base->text);
        }
    }
    client->warned_adapters = taken;
}

static bool is_own_in_doubt(const struct registry_client *client) {
    const struct registry_name *own = own_model(client);
    return own && own->in_doubt;
}

static void on_record(void *context, const char *value, size_t length, int64_t timestamp_ms) {
    struct registry_client *client = context;
    bool was_in_doubt = is_own_in_doubt(client);
    if (registry_apply(&client->registry, value, length, timestamp_ms) == STORED_NEWER &&
        !client->warned_of_newer) {
        log_warning("passing over what a later version of Sluice wrote to %s: upgrade this worker",
                    client->link->topics[TOPIC_MODELS]);
        client->warned_of_newer = true;
    }
    if (client->announces && !was_in_doubt && is_own_in_doubt(client)) {
        announce(client);
    }
    client->on_change(client->context);
}

/* A liveness check: marks every other served model as in doubt, and its live workers announce it again at
 * once. Otherwise a model whose workers have just crashed would still count as served, and every waiting job
 * that names no model would fail as ambiguous. */
static void doubt_others(struct registry_client *client) {
    struct registry *registry = &client->registry;
    int64_t now_ms = brokers_now_ms(client);
    for (size_t i = 0; i < registry->count; i++) {
        const struct registry_name *name = registry->names[i];
        if (name != own_model(client) && registry_follow(name) == name && !name->in_doubt &&
            registry_is_served(name, now_ms)) {
            apply_and_send(client, registry_record_model(name->text, true));
        }
    }
    client->doubts_end_ms = clock_monotonic_ms() + 2 * (int64_t)REGISTRY_DOUBT_MS;
}

static bool may_come_back(struct registry_client *client, rd_kafka_resp_err_t refusal) {
    if (!refusal_is_for_missing_partition(refusal)) {
        client->missing_since_ms = 0;
        return false;
    }
    if (client->missing_since_ms == 0) {
        client->missing_since_ms = clock_monotonic_ms();
        log_warning("the topic %s is missing: waiting %d s for it", client->link->topics[TOPIC_MODELS],
                    MISSING_MS / 1000);
    }
    return clock_monotonic_ms() - client->missing_since_ms < MISSING_MS;
}

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct registry_client *client = context;
    if (may_come_back(client, refusal)) {
        return;
    }
    if (refusal) {
        kafka_link_fail_write(client->link, client->link->topics[TOPIC_MODELS], refusal);
    } else if (client->will_doubt && client->announces) {
        client->will_doubt = false;
        doubt_others(client);
    }
}

/* Renews the model's lease. One worker's record renews it for all of the model's workers. */
static void repeat(void *argument) {
    struct registry_client *client = argument;
    const struct registry_name *own = own_model(client);
    if (client->announces && !is_sending(client)) {
        warn_of_taken_names(client);
        claim_adapters(client);
        publish_profile(client);
        publish_partitions(client);
    }
    if (client->announces && !is_sending(client) &&
        (!own || own->in_doubt || own->heard_ms <= brokers_now_ms(client) - REPEAT_MS)) {
        announce(client);
    }
}

struct registry_client *registry_client_new(const struct kafka_link *link, void (*on_change)(void *context),
                                            void *context) {
    struct registry_client *client = memory_new(1, sizeof *client);
    client->link = link;
    client->on_change = on_change;
    client->context = context;
    client->outbox = outbox_new(link->producer, on_delivery, client);
    client->timer = watch_interval(link->loop, CHECK_MS, repeat, client);
    return client;
}

void registry_client_free(struct registry_client *client) {
    registry_free(&client->registry);
    buffer_free(&client->adapters);
    load_report_free(&client->owned);
    outbox_close(client->outbox);
    watch_free(client->timer);
    free(client);
}

static void send_restated(void *client, struct registry_record record) {
    send_record(client, record);
}

/* The models topic was recreated, so the registry is written to it again. Workers that start later need the
 * names, and the profiles of the jobs that they take over. */
static void on_replaced(void *context) {
    struct registry_client *client = context;
    registry_restate(&client->registry, client->link->worker, send_restated, client);
    if (client->announces) {
        announce(client);
    }
}

struct feed_source registry_client_feed_source(struct registry_client *client) {
    return (struct feed_source){client->link->topics[TOPIC_MODELS], on_record, client, on_replaced};
}

void registry_client_register(struct registry_client *client, const struct model_info *info,
                              const char *profile) {
    bool takes_jobs = info != NULL;
    client->info = info;
    if (!client->registry.has_fleet_key) {
        struct digest key;
        evutil_secure_rng_get_bytes(key.bytes, sizeof key.bytes);
        send_record(client, registry_record_fleet_key(client->link->worker, &key));
    }
    client->will_doubt = !client->registry.default_name;
    client->announces = takes_jobs;
    if (takes_jobs) {
        warn_of_taken_names(client);
        claim_adapters(client);
        for (int adapter = 1; adapter <= named_adapter_count(info); adapter++) {
            buffer_format(&client->adapters, "%s%s", adapter > 1 ? "," : "",
                          named_adapter_name(info, adapter));
        }
        client->profile = profile;
        registry_profile_digest(client->profile_digest, profile);
        publish_profile(client);
        announce(client);
    }
}

static bool awaits_answers(const struct registry_client *client) {
    bool awaits = false;
    for (size_t i = 0; i < client->registry.count; i++) {
        const struct registry_name *name = client->registry.names[i];
        awaits |= name->in_doubt && registry_is_served(name, brokers_now_ms(client));
    }
    return awaits && clock_monotonic_ms() < client->doubts_end_ms;
}

bool registry_client_has_registered(const struct registry_client *client) {
    const struct registry_name *own = own_model(client);
    bool is_registered = own && own->is_model && !own->in_doubt;
    return client->registry.has_fleet_key && !is_sending(client) &&
           (!client->announces ||
            (is_registered && !lacks_profile(client) && !has_claims(client) && !awaits_answers(client)));
}

void registry_client_leave(struct registry_client *client) {
    if (client->announces) {
        client->announces = false;
        send_record(client, registry_record_model(client->link->model, true));
    }
}

const struct registry *registry_client_registry(const struct registry_client *client) {
    return &client->registry;
}

/* The time for judging leases. It stops while our own model's renewal is overdue, so that a broker outage
 * expires no lease. */
static int64_t registry_time_ms(const struct registry_client *client) {
    const struct registry_name *own = own_model(client);
    int64_t slack_ms = own->in_doubt ? 0 : REPEAT_MS + CHECK_MS;
    return MIN(brokers_now_ms(client) - slack_ms, own->heard_ms) + slack_ms;
}

bool registry_client_is_served(const struct registry_client *client, const struct registry_name *model) {
    return registry_is_served(model, registry_time_ms(client));
}

const char *registry_client_resolve(const struct registry_client *client, const char *model) {
    const struct registry_name *name = registry_resolve(&client->registry, model, registry_time_ms(client));
    return name ? registry_base(name)->text : NULL;
}

const char *registry_client_resolve_adapter(const struct registry_client *client, const char *model) {
    const struct registry_name *name = registry_resolve(&client->registry, model, registry_time_ms(client));
    return name && registry_is_adapter(name) ? name->text : NULL;
}

void registry_client_explain_missing(const struct registry_client *client, const char *model,
                                     struct error *error) {
    registry_explain_missing(&client->registry, model, registry_time_ms(client), error);
}
