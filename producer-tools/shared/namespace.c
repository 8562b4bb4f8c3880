#include "producer-tools/shared/namespace.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "client/timeouts.h"
#include "kafka/topics.h"
#include "producer-tools/shared/console.h"
#include "producer-tools/shared/interrupts.h"

enum {
    LOOK_AGAIN_MS = 200
};

static const enum topic_kind MAIN_TOPICS[] = {TOPIC_REQUESTS, TOPIC_TOKENS, TOPIC_CONTROL, TOPIC_MODELS};

/* RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART if every one is missing; else the first other answer. */
static rd_kafka_resp_err_t look_up(rd_kafka_t *client, const char *namespace, int timeout_ms) {
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    for (size_t i = 0; i < COUNT_OF(MAIN_TOPICS) && code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART; i++) {
        char *topic = topic_name(namespace, MAIN_TOPICS[i]);
        code = topic_describe(&(int){0}, client, topic, timeout_ms);
        free(topic);
    }
    return code;
}

bool namespace_exists(rd_kafka_t *client, const char *namespace) {
    return look_up(client, namespace, REQUEST_MS) != RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
}

/* For the caller to free; NULL if there is no other. */
static char *nearest_namespace(const rd_kafka_metadata_t *metadata, const char *namespace) {
    char *ending = topic_name("", TOPIC_REQUESTS);
    char *nearest = NULL;
    for (int i = 0; i < metadata->topic_cnt; i++) {
        const char *topic = metadata->topics[i].topic;
        const char *last_dot = strrchr(topic, '.');
        if (!last_dot || strcmp(last_dot, ending) != 0) {
            continue;
        }
        char *other = memory_copy(topic, last_dot - topic);
        if (!nearest || text_edit_distance(namespace, other) < text_edit_distance(namespace, nearest)) {
            free(nearest);
            nearest = other;
        } else {
            free(other);
        }
    }
    free(ending);
    return nearest;
}

bool namespace_explain_missing(rd_kafka_t *client, const char *namespace, struct error *error) {
    const rd_kafka_metadata_t *metadata;
    char *nearest = NULL;
    if (!rd_kafka_metadata(client, true, NULL, &metadata, SILENCE_MS)) {
        nearest = nearest_namespace(metadata, namespace);
        rd_kafka_metadata_destroy(metadata);
    }
    error_set(error, ERROR_SETUP, "the namespace %s has no topics, which its first worker makes%s%s%s",
              namespace, nearest ? "; did you mean --namespace " : "", nearest ? nearest : "",
              nearest ? "?" : "");
    free(nearest);
    return false;
}

static bool wait_for_topics(rd_kafka_t *client, const char *namespace, int64_t deadline_ms,
                            const sigset_t *interrupts, struct error *error) {
    rd_kafka_resp_err_t code;
    while ((code = look_up(client, namespace, SILENCE_MS)) &&
           code != RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        if (sigtimedwait(interrupts, NULL, &(struct timespec){.tv_nsec = LOOK_AGAIN_MS * 1000000L}) > 0) {
            return error_set(error, ERROR_SETUP, "interrupted; nothing was published");
        }
        if (deadline_ms && clock_monotonic_ms() > deadline_ms) {
            return error_set(error, ERROR_DEADLINE_EXCEEDED,
                             "deadline_exceeded: no worker has started in the namespace %s in time",
                             namespace);
        }
        kafka_client_discard_errors(client);
    }
    return true;
}

bool namespace_await(rd_kafka_t *client, const char *namespace, int64_t deadline_ms, struct error *error) {
    if (namespace_exists(client, namespace)) {
        return true;
    }
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, NULL, &before);
    sigset_t interrupts = interrupts_hold();
    struct error cause;
    namespace_explain_missing(client, namespace, &cause);
    console_note("waiting for a worker: %s", cause.message);
    bool exists = wait_for_topics(client, namespace, deadline_ms, &interrupts, error);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return exists;
}
