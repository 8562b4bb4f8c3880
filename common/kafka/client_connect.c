/* A client's first contact with the brokers, and why it failed. */
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "kafka/client.h"

enum {
    TRY_MS = 500,
    /* After a refusal: another of the brokers may yet accept us, or this one may have been restarting. */
    LAST_CHANCE_MS = 1500,
    FIRST_SCRAM_FOR_KAFKA_4 = 0x02060100
};

/* From the least telling to the most. */
enum obstacle {
    OBSTACLE_SILENCE,
    OBSTACLE_HANG_UP,
    OBSTACLE_NETWORK,
    OBSTACLE_TLS_HANG_UP, /* by a plaintext listener, or by a proxy whose broker is restarting */
    OBSTACLE_TLS,
    OBSTACLE_CERTIFICATE,
    OBSTACLE_LOGIN,
};

static const struct {
    const char *verb;
    const char *advice;
} WORDS[] = {
    [OBSTACLE_SILENCE] = {"reach", "check that it runs, and check --brokers"},
    [OBSTACLE_HANG_UP] = {"reach", "if that listener uses TLS or SASL, -X security.protocol must match it"},
    [OBSTACLE_NETWORK] = {"reach", "check that it runs, and check --brokers"},
    [OBSTACLE_TLS_HANG_UP] = {"agree on TLS with",
                              "check that the broker runs, and that the listener uses TLS"},
    [OBSTACLE_TLS] = {"agree on TLS with",
                      "check that the listener uses TLS, that ssl.ca.location holds the authority of its "
                      "certificate, and that the certificate has the host's name"},
    [OBSTACLE_CERTIFICATE] =
        {"agree on TLS with",
         "check that ssl.certificate.location holds a certificate that the broker trusts"},
    [OBSTACLE_LOGIN] = {"log in to", "check sasl.mechanisms, sasl.username and sasl.password"},
};

struct finding {
    enum obstacle obstacle;
    struct error cause;
};

static bool tells_of_hang_up(const char *text) {
    return strstr(text, "Disconnected") || strstr(text, "unexpected eof") || strstr(text, "reset by peer");
}

static enum obstacle obstacle_of(rd_kafka_event_t *event) {
    const char *text = rd_kafka_event_error_string(event);
    if (strstr(text, "SSL alert")) {
        return OBSTACLE_CERTIFICATE;
    }
    if (strstr(text, "SSL handshake failed")) { /* whose code depends on the library's version */
        return tells_of_hang_up(text) ? OBSTACLE_TLS_HANG_UP : OBSTACLE_TLS;
    }
    switch (rd_kafka_event_error(event)) {
    case RD_KAFKA_RESP_ERR__AUTHENTICATION:
        return OBSTACLE_LOGIN;
    case RD_KAFKA_RESP_ERR__SSL:
        return OBSTACLE_TLS;
    case RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN:
        return OBSTACLE_HANG_UP; /* any other way of being down has an error of its own */
    default:
        return OBSTACLE_NETWORK;
    }
}

static void take_errors(struct finding *finding, rd_kafka_t *client) {
    rd_kafka_queue_t *queue = rd_kafka_queue_get_main(client);
    rd_kafka_event_t *event;
    while ((event = rd_kafka_queue_poll(queue, 0))) {
        enum obstacle obstacle = rd_kafka_event_error(event) ? obstacle_of(event) : OBSTACLE_SILENCE;
        if (obstacle > finding->obstacle) {
            finding->obstacle = obstacle;
            error_set(&finding->cause, ERROR_SETUP, "%s",
                      obstacle == OBSTACLE_HANG_UP ? "it closes the connection"
                                                   : rd_kafka_event_error_string(event));
        }
        rd_kafka_event_destroy(event);
    }
    rd_kafka_queue_destroy(queue);
}

static bool uses_mechanism(rd_kafka_t *client, const char *name) {
    char mechanism[64] = "";
    size_t size = sizeof mechanism;
    rd_kafka_conf_get(rd_kafka_conf(client), "sasl.mechanisms", mechanism, &size);
    return strstr(mechanism, name);
}

static bool explain(const struct finding *finding, rd_kafka_t *client, const struct kafka_settings *settings,
                    struct error *error) {
    bool is_login = finding->obstacle == OBSTACLE_LOGIN;
    const char *advice = WORDS[finding->obstacle].advice;
    if (uses_mechanism(client, "OAUTHBEARER") && is_login) {
        advice = "check that the token is for this cluster, and has not expired";
    } else if (uses_mechanism(client, "OAUTHBEARER") && finding->obstacle == OBSTACLE_SILENCE &&
               !settings->token) {
        advice = "OAUTHBEARER needs --kafka-token-command or --kafka-token-file";
    }
    bool may_be_library =
        is_login && uses_mechanism(client, "SCRAM") && rd_kafka_version() < FIRST_SCRAM_FOR_KAFKA_4;
    return error_set(error, ERROR_SETUP, "cannot %s Kafka at %s (%s): %s%s", WORDS[finding->obstacle].verb,
                     settings->brokers, finding->cause.message, advice,
                     may_be_library ? "; SCRAM with Kafka 4 also needs librdkafka 2.6.1 or later" : "");
}

bool kafka_client_connect_with_progress(rd_kafka_t *client, const struct kafka_settings *settings,
                                        int timeout_ms, void (*on_waiting)(const struct error *so_far),
                                        struct error *error) {
    struct finding finding = {.cause.message = "no answer"};
    int64_t halfway_ms = clock_monotonic_ms() + timeout_ms / 2;
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    do {
        const rd_kafka_metadata_t *metadata;
        if (!rd_kafka_metadata(client, 0, NULL, &metadata, TRY_MS)) {
            rd_kafka_metadata_destroy(metadata);
            return true;
        }
        take_errors(&finding, client);
        if (finding.obstacle >= OBSTACLE_TLS) {
            deadline_ms = MIN(deadline_ms, clock_monotonic_ms() + LAST_CHANCE_MS);
        } else if (on_waiting && clock_monotonic_ms() >= halfway_ms) {
            struct error so_far;
            explain(&finding, client, settings, &so_far);
            on_waiting(&so_far);
            on_waiting = NULL;
        }
    } while (clock_monotonic_ms() < deadline_ms);
    return explain(&finding, client, settings, error);
}

bool kafka_client_connect(rd_kafka_t *client, const struct kafka_settings *settings, int timeout_ms,
                          struct error *error) {
    return kafka_client_connect_with_progress(client, settings, timeout_ms, NULL, error);
}
