#include "kafka/producer_clients.h"

#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    RENEWAL_PAUSE_MS = 1000,
    DRAIN_MS = 1000,
    RETIREMENT_MS = 600000, /* longer than any call that another thread may be making with the client */
    MAX_RETIRED = 32,
    PARTITION_TURN_MS = 100
};

/* Without a linger, librdkafka sends the first few of a step's records one to a request, and the broker's
 * work goes by requests. So they linger while the loop writes them, and are pushed out when its turn ends. */
static const char TURN_LINGER_MS[] = "2";

/* The client and a broker disagree on what has been written, which a new producer id cures. librdkafka gives
 * up on the passing faults among these only when its id has changed under a request. */
static const rd_kafka_resp_err_t CURABLE[] = {
    RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
    RD_KAFKA_RESP_ERR_DUPLICATE_SEQUENCE_NUMBER,
    RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID,
    RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH,
    RD_KAFKA_RESP_ERR__INCONSISTENT,
    RD_KAFKA_RESP_ERR__TRANSPORT,
    RD_KAFKA_RESP_ERR__MSG_TIMED_OUT,
    RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
    RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
    RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
    RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
};

struct retired_client {
    rd_kafka_t *client;
    int64_t since_ms;
};

struct producer_clients {
    const struct kafka_link *link;
    struct wakeup *wakeup;
    rd_kafka_t *_Atomic current;
    rd_kafka_queue_t *queue;    /* of `current` */
    rd_kafka_topic_t *requests; /* likewise, or NULL; while it is held, its partitioner is used */
    bool has_failed;
    int64_t drain_until_ms; /* 0 while `current` is usable */
    /* Oldest first. The first of all is kept, since topic handles that were taken at the start refer to it.
     */
    struct retired_client retired[MAX_RETIRED];
    size_t retired_count;
};

static rd_kafka_t *new_client(const struct kafka_link *link, struct error *error) {
    const char *linger_ms = link->producer_options.linger_ms;
    const char *const properties[] = {"linger.ms", linger_ms ? linger_ms : TURN_LINGER_MS, NULL};
    return kafka_client_new(link->settings, RD_KAFKA_PRODUCER, properties, RD_KAFKA_EVENT_DR, error);
}

static int32_t partition_in_turn(const rd_kafka_topic_t *topic, const void *key, size_t key_length,
                                 int32_t partition_count, void *topic_context, void *record_context) {
    (void)topic;
    (void)key;
    (void)key_length;
    (void)topic_context;
    (void)record_context;
    return (int32_t)(clock_monotonic_ms() / PARTITION_TURN_MS % partition_count);
}

static void release_current(struct producer_clients *clients) {
    if (clients->requests) {
        rd_kafka_topic_destroy(clients->requests);
    }
    wakeup_release(clients->queue);
}

static void use(struct producer_clients *clients, rd_kafka_t *client) {
    if (clients->link->producer_options.rotates_requests) {
        rd_kafka_topic_conf_t *conf = rd_kafka_default_topic_conf_dup(client);
        rd_kafka_topic_conf_set_partitioner_cb(conf, partition_in_turn);
        clients->requests = rd_kafka_topic_new(client, clients->link->topics[TOPIC_REQUESTS], conf);
    }
    clients->current = client;
    clients->queue = rd_kafka_queue_get_main(client);
    clients->has_failed = false;
    clients->drain_until_ms = 0;
    wakeup_watch(clients->wakeup, clients->queue);
}

struct producer_clients *producer_clients_new(const struct kafka_link *link, struct wakeup *wakeup,
                                              struct error *error) {
    rd_kafka_t *client = new_client(link, error);
    if (!client) {
        return NULL;
    }
    struct producer_clients *clients = memory_new(1, sizeof *clients);
    clients->link = link;
    clients->wakeup = wakeup;
    use(clients, client);
    return clients;
}

void producer_clients_free(struct producer_clients *clients) {
    release_current(clients);
    kafka_client_free(clients->current);
    for (size_t i = 0; i < clients->retired_count; i++) {
        kafka_client_free(clients->retired[i].client);
    }
    free(clients);
}

rd_kafka_t *producer_clients_current(const struct producer_clients *clients) {
    return clients->current;
}

static bool is_curable(rd_kafka_resp_err_t code) {
    for (size_t i = 0; i < COUNT_OF(CURABLE); i++) {
        if (code == CURABLE[i]) {
            return true;
        }
    }
    return false;
}

static void purge(rd_kafka_t *client) {
    rd_kafka_purge(client,
                   RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT | RD_KAFKA_PURGE_F_NON_BLOCKING);
}

static void start_draining(struct producer_clients *clients) {
    if (!clients->drain_until_ms) {
        clients->drain_until_ms = clock_monotonic_ms() + DRAIN_MS;
    }
}

bool producer_clients_blame(struct producer_clients *clients, rd_kafka_resp_err_t code) {
    if (!code || clients->has_failed) {
        return code != 0;
    }
    char cause[512];
    rd_kafka_resp_err_t fatal = rd_kafka_fatal_error(clients->current, cause, sizeof cause);
    if (!fatal && !is_curable(code)) {
        return false;
    }
    clients->has_failed = true;
    start_draining(clients);
    if (fatal && !is_curable(fatal)) {
        struct error error;
        kafka_client_explain_failure(clients->current, &error);
        kafka_link_fail(clients->link, &error);
        return true;
    }
    log_warning("Kafka's producer has failed (%s); a new one sends again what is unacknowledged",
                fatal ? cause : rd_kafka_err2str(code));
    if (!fatal) {
        purge(clients->current); /* or it would go on writing, past the record that failed */
    }
    wakeup_ring(clients->wakeup);
    return true;
}

rd_kafka_event_t *producer_clients_poll(struct producer_clients *clients) {
    rd_kafka_event_t *event;
    while ((event = rd_kafka_queue_poll(clients->queue, 0))) {
        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_DR) {
            return event;
        }
        struct error error;
        if (!kafka_client_note_error(clients->current, event, !clients->link->producer_options.is_quiet,
                                     &error)) {
            producer_clients_blame(clients, RD_KAFKA_RESP_ERR__FATAL);
        }
        rd_kafka_event_destroy(event);
    }
    return NULL;
}

bool producer_clients_has_failed(const struct producer_clients *clients) {
    return clients->has_failed;
}

bool producer_clients_is_usable(const struct producer_clients *clients) {
    return clients->drain_until_ms == 0;
}

static bool has_drained(const struct producer_clients *clients) {
    return clients->drain_until_ms &&
           (rd_kafka_outq_len(clients->current) == 0 || clock_monotonic_ms() >= clients->drain_until_ms);
}

static void tend_retired(struct producer_clients *clients) {
    struct retired_client *retired = clients->retired;
    for (size_t i = 0; i < clients->retired_count; i++) {
        kafka_client_discard_errors(retired[i].client); /* and its reports, which hold the records */
    }
    if (clients->retired_count > 1 && clock_monotonic_ms() - retired[1].since_ms > RETIREMENT_MS) {
        kafka_client_free(retired[1].client);
        clients->retired_count--;
        memmove(&retired[1], &retired[2], (clients->retired_count - 1) * sizeof *retired);
    }
}

bool producer_clients_renew(struct producer_clients *clients) {
    tend_retired(clients);
    size_t count = clients->retired_count;
    /* A broker that keeps making clients stale must not use up the replacements. */
    if (kafka_client_is_stale(clients->current) && count < MAX_RETIRED / 2) {
        start_draining(clients);
    }
    if (!has_drained(clients) ||
        (count > 0 && clock_monotonic_ms() - clients->retired[count - 1].since_ms < RENEWAL_PAUSE_MS)) {
        return false;
    }
    struct error error;
    error_set(&error, ERROR_INTERNAL, "Kafka's producer keeps failing: check the brokers");
    rd_kafka_t *client = count < MAX_RETIRED ? new_client(clients->link, &error) : NULL;
    if (!client) {
        kafka_link_fail(clients->link, &error);
        return false;
    }
    purge(clients->current);
    release_current(clients);
    clients->retired[clients->retired_count++] =
        (struct retired_client){clients->current, clock_monotonic_ms()};
    use(clients, client);
    return true;
}
