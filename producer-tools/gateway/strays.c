#include "producer-tools/gateway/strays.h"

#include "base/clock.h"
#include "base/memory.h"
#include "producer-tools/connection.h"
#include "producer-tools/lookout.h"

enum {
    LOOK_MS = 250,
    RECORDS_PER_TURN = 1024
};

struct strays {
    mailslot_handler *on_record;
    void *context;
    rd_kafka_t *client;
    struct lookout *lookout;
    struct watch *timer;
};

static void look(void *argument) {
    struct strays *strays = argument;
    kafka_client_discard_errors(strays->client);
    int count = 0;
    rd_kafka_message_t *message;
    while (count < RECORDS_PER_TURN && (message = lookout_next(strays->lookout))) {
        strays->on_record(strays->context, message);
        rd_kafka_message_destroy(message);
        count++;
    }
    watch_schedule(strays->timer, count == RECORDS_PER_TURN ? 0 : LOOK_MS);
}

struct strays *strays_new(const struct kafka_link *link, mailslot_handler *on_record, void *context,
                          struct error *error) {
    static const char *const lazily[] = {"fetch.min.bytes", "524288", "fetch.wait.max.ms", "500", NULL};
    rd_kafka_t *client = kafka_client_new(link->settings, RD_KAFKA_CONSUMER, lazily, 0, error);
    if (!client) {
        return NULL;
    }
    const char *topic = link->topics[TOPIC_TOKENS];
    struct strays *strays = memory_new(1, sizeof *strays);
    *strays = (struct strays){on_record, context, client, lookout_new(client, topic, clock_unix_ms())};
    strays->timer = watch_timer(link->loop, look, strays);
    int64_t deadline_ms = clock_monotonic_ms() + REQUEST_MS;
    while (!lookout_find_start(strays->lookout)) {
        if (!connection_may_retry(deadline_ms)) {
            error_set(error, ERROR_SETUP, "cannot read %s: check the broker and our rights to it", topic);
            strays_free(strays);
            return NULL;
        }
    }
    watch_schedule(strays->timer, 0);
    return strays;
}

void strays_free(struct strays *strays) {
    if (strays) {
        watch_free(strays->timer);
        lookout_free(strays->lookout);
        rd_kafka_destroy(strays->client);
        free(strays);
    }
}
