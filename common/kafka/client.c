#include "kafka/client.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "kafka/client_state.h"

enum {
    FIRST_QUEUE_BACKOFF = 0x02020000,
    DESTROY_WAIT_S = 2
};

/* clang-format off */
static const char *const EVERY_CLIENT[] = {
    "client.id", "sluice",
    "socket.nagle.disable", "true",
    "socket.keepalive.enable", "true",
    "reconnect.backoff.max.ms", "1000",
    "topic.metadata.refresh.interval.ms", "30000",
    "allow.auto.create.topics", "false",
    "log.connection.close", "false",
    NULL,
};

static const char *const EVERY_PRODUCER[] = {
    "enable.idempotence", "true",
    "partitioner", "murmur2_random",
    "message.timeout.ms", "0",
    "message.max.bytes", "16777216", /* the topic's own limit decides */
    "linger.ms", "0",
    "batch.size", "65536", /* KAFKA_BATCH_BYTES */
    NULL,
};

static const char *const EVERY_CONSUMER[] = {
    "enable.auto.commit", "false",
    "enable.auto.offset.store", "false",
    "auto.offset.reset", "earliest",
    "fetch.wait.max.ms", "100", /* a newly assigned partition waits behind the fetch in progress */
    "fetch.error.backoff.ms", "100",
    NULL,
};

static const char *const WITH_A_TOKEN[] = {
    "security.protocol", "SASL_SSL",
    "sasl.mechanisms", "OAUTHBEARER",
    NULL,
};

/* Setting any of these would lose or repeat jobs. */
static const char *const RESERVED[] = {
    "group.id", "enable.auto.commit", "auto.commit.enable", "auto.offset.reset", "enable.partition.eof",
    "enable.idempotence", "transactional.id", "message.timeout.ms", "delivery.timeout.ms",
    "delivery.report.only.error",
};
/* clang-format on */

static bool set_property(rd_kafka_conf_t *conf, const char *key, const char *value, struct error *error) {
    char problem[512];
    if (rd_kafka_conf_set(conf, key, value, problem, sizeof problem) != RD_KAFKA_CONF_OK) {
        return error_set(error, ERROR_SETUP, "Kafka property %s: %s", key, problem);
    }
    return true;
}

static bool set_properties(rd_kafka_conf_t *conf, const char *const *pairs, struct error *error) {
    for (; pairs && *pairs; pairs += 2) {
        if (!set_property(conf, pairs[0], pairs[1], error)) {
            return false;
        }
    }
    return true;
}

static bool check_users_property(const char *key, const char *value, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(RESERVED); i++) {
        if (strcmp(key, RESERVED[i]) == 0) {
            return error_set(error, ERROR_SETUP,
                             "Kafka property %s cannot be changed, or jobs could be lost: remove it", key);
        }
    }
    if (strcmp(key, "group.protocol") == 0 && strcasecmp(value, "classic") != 0) {
        return error_set(error, ERROR_SETUP,
                         "Kafka property %s: only the classic protocol is supported, since it lets a worker "
                         "choose how soon its crash is noticed: remove it",
                         key);
    }
    if (strcmp(key, "partition.assignment.strategy") == 0 && strstr(value, "cooperative")) {
        return error_set(
            error, ERROR_SETUP,
            "Kafka property %s: cooperative-sticky is not supported, since it can give one worker "
            "all the interactive jobs: remove it",
            key);
    }
    return true;
}

static bool set_users_property(rd_kafka_conf_t *conf, const char *pair, struct error *error) {
    size_t key_length = strcspn(pair, "=");
    char *key = memory_copy(pair, key_length);
    const char *value = pair + key_length + (pair[key_length] == '=');
    bool set = check_users_property(key, value, error) && set_property(conf, key, value, error);
    free(key);
    return set;
}

static bool configure(rd_kafka_conf_t *conf, const struct kafka_settings *settings, rd_kafka_type_t type,
                      const char *const *defaults, struct error *error) {
    bool set = set_property(conf, "bootstrap.servers", settings->brokers, error) &&
               set_properties(conf, EVERY_CLIENT, error) &&
               set_properties(conf, type == RD_KAFKA_PRODUCER ? EVERY_PRODUCER : EVERY_CONSUMER, error) &&
               set_properties(conf, settings->token ? WITH_A_TOKEN : NULL, error) &&
               set_properties(conf, defaults, error);
    if (set && type == RD_KAFKA_CONSUMER && rd_kafka_version() >= FIRST_QUEUE_BACKOFF) {
        set = set_property(conf, "fetch.queue.backoff.ms", "20", error); /* a second by default */
    }
    if (type == RD_KAFKA_CONSUMER) {
        rd_kafka_conf_set(conf, "group.protocol", "classic", NULL,
                          0); /* unknown to those that have no other */
    }
    for (size_t i = 0; set && i < settings->property_count; i++) {
        set = set_users_property(conf, settings->properties[i], error);
    }
    return set && (!settings->token || kafka_token_configure(settings->token, conf, error));
}

rd_kafka_t *kafka_client_new(const struct kafka_settings *settings, rd_kafka_type_t type,
                             const char *const *defaults, int events, struct error *error) {
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_events(conf, events | RD_KAFKA_EVENT_ERROR);
    rd_kafka_t *client = NULL;
    struct kafka_client_state *state = NULL;
    if (configure(conf, settings, type, defaults, error)) {
        char problem[512];
        state = kafka_client_state_new(conf, settings->token);
        client = rd_kafka_new(type, conf, problem, sizeof problem);
        if (!client) {
            error_set(error, ERROR_SETUP, "the Kafka properties cannot be used: %s%s", problem,
                      strstr(problem, "ssl.key.") ? "; check the key and its ssl.key.password" : "");
        }
    }
    if (!client) {
        rd_kafka_conf_destroy(conf);
        free(state);
        return NULL;
    }
    kafka_client_state_hand_over(state, client);
    if (settings->token && !kafka_token_attach(client, error)) {
        kafka_client_free(client);
        return NULL;
    }
    return client;
}

static void *destroy(void *client) {
    rd_kafka_destroy(client);
    return NULL;
}

void kafka_client_free(rd_kafka_t *client) {
    kafka_token_detach(client);
    pthread_t thread;
    if (thread_try_start(&thread, "kafka-destroy", destroy, client)) {
        rd_kafka_destroy(client);
        return;
    }
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += DESTROY_WAIT_S;
    if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline)) {
        log_warning("a Kafka client has not closed in %d s, and is left behind", DESTROY_WAIT_S);
        pthread_detach(thread);
    }
}

void kafka_client_discard_errors(rd_kafka_t *client) {
    rd_kafka_queue_t *queue = rd_kafka_queue_get_main(client);
    rd_kafka_event_t *event;
    while ((event = rd_kafka_queue_poll(queue, 0))) {
        rd_kafka_event_destroy(event);
    }
    rd_kafka_queue_destroy(queue);
}

bool kafka_client_explain_failure(rd_kafka_t *client, struct error *error) {
    char cause[512];
    rd_kafka_resp_err_t code = rd_kafka_fatal_error(client, cause, sizeof cause);
    if (code == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED) {
        return error_set(error, ERROR_SETUP,
                         "Kafka lets this user write no topic: grant it the right to Write");
    }
    return error_set(error, ERROR_INTERNAL, "the Kafka client has failed: %s", cause);
}

bool kafka_client_note_error(rd_kafka_t *client, rd_kafka_event_t *event, bool connections,
                             struct error *error) {
    if (rd_kafka_event_error_is_fatal(event) || rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR__FATAL) {
        return kafka_client_explain_failure(client, error);
    }
    rd_kafka_resp_err_t code = rd_kafka_event_error(event);
    bool connection = code == RD_KAFKA_RESP_ERR__TRANSPORT || code == RD_KAFKA_RESP_ERR__RESOLVE;
    /* "All brokers down" repeats at every try, and each broker's own error has said it once. */
    bool quiet = code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN || (connection && !connections);
    log_write(quiet ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING, "Kafka: %s", rd_kafka_event_error_string(event));
    return true;
}

bool kafka_client_lacks_right(struct error *error, const char *operation, const char *kind,
                              const char *name) {
    return error_set(error, ERROR_SETUP,
                     "Kafka denies access to the %s %s: grant this user the right to %s it", kind, name,
                     operation);
}

bool kafka_client_note_fetch_error(const rd_kafka_message_t *message, struct error *error) {
    const char *topic = message->rkt ? rd_kafka_topic_name(message->rkt) : "";
    if (message->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        return kafka_client_lacks_right(error, "Read", "topic", topic);
    }
    if (message->err == RD_KAFKA_RESP_ERR__BAD_COMPRESSION && message->rkt) {
        log_error("passed over offset %" PRId64 " of %s [%d], whose batch cannot be decompressed",
                  message->offset, topic, message->partition);
        rd_kafka_seek(message->rkt, message->partition, message->offset + 1, 0);
    } else {
        log_warning("Kafka: %s [%d]: %s", topic, message->partition, rd_kafka_message_errstr(message));
    }
    return true;
}
