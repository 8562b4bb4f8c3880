#include "kafka/client_state.h"

#include <string.h>
#include <syslog.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/client.h"

enum {
    FIRST_WITH_LEADER_EPOCHS = 0x02010000,
    /* A broker that has yet to hear of an election gives old epochs too, but only for a moment. */
    STALE_AFTER_MS = 1500,
    /* A client that is stuck asks about once a second. */
    LONGEST_GAP_MS = 5000
};

/* librdkafka has no error, event or setting for this: a line of debug=topic is its only sign. */
static const char IGNORED_METADATA[] = "ignoring outdated metadata update";

static void note_ignored_metadata(struct kafka_client_state *state, const rd_kafka_t *client,
                                  const char *line) {
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms - atomic_exchange(&state->last_ignored_ms, now_ms) > LONGEST_GAP_MS) {
        state->first_ignored_ms = now_ms;
    } else if (now_ms - state->first_ignored_ms >= STALE_AFTER_MS &&
               !atomic_exchange(&state->is_stale, true)) {
        log_debug("%s is stale: %s", rd_kafka_name(client), line);
    }
}

/* With -X debug=conf, librdkafka lists the properties, and does not hide every secret among them. */
static void write_line(const rd_kafka_t *client, const char *facility, const char *line) {
    const char *value = strcmp(facility, "CONF") == 0 ? strstr(line, " = ") : NULL;
    if (value && (strstr(line, "secret") || strstr(line, "pass") || strstr(line, "key"))) {
        log_debug("%s %s: %.*s = [redacted]", rd_kafka_name(client), facility, (int)(value - line), line);
    } else {
        log_debug("%s %s: %s", rd_kafka_name(client), facility, line);
    }
}

static void on_line(const rd_kafka_t *client, int level, const char *facility, const char *line) {
    struct kafka_client_state *state = rd_kafka_opaque(client);
    if (strstr(line, IGNORED_METADATA)) {
        note_ignored_metadata(state, client, line);
    }
    if (level < LOG_DEBUG || state->logs_debug) {
        write_line(client, facility, line);
    }
}

struct kafka_client_state *kafka_client_state_new(rd_kafka_conf_t *conf, struct kafka_token *token) {
    char contexts[512] = "";
    rd_kafka_conf_get(conf, "debug", contexts, &(size_t){sizeof contexts});
    struct kafka_client_state *state = memory_new(1, sizeof *state);
    state->token = token;
    pthread_mutex_init(&state->token_lock, NULL);
    state->logs_debug = contexts[0] != '\0';
    rd_kafka_conf_set_opaque(conf, state);
    rd_kafka_conf_set_log_cb(conf, on_line);
    if (rd_kafka_version() >= FIRST_WITH_LEADER_EPOCHS) {
        rd_kafka_conf_set(conf, "debug", "topic", NULL, 0); /* which adds to the user's */
    }
    return state;
}

static rd_kafka_resp_err_t free_state(void *state) {
    free(state);
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

/* No earlier, since a failing rd_kafka_new leaves a conf's interceptors to be freed twice in many versions.
 */
void kafka_client_state_hand_over(struct kafka_client_state *state, rd_kafka_t *client) {
    rd_kafka_conf_t *conf = (rd_kafka_conf_t *)rd_kafka_conf(client);
    rd_kafka_conf_interceptor_add_on_conf_destroy(conf, "sluice", free_state, state);
}

bool kafka_client_is_stale(const rd_kafka_t *client) {
    const struct kafka_client_state *state = rd_kafka_opaque(client);
    return state->is_stale;
}
