#include "producer-tools/gateway/strays.h"

#include "base/background.h"
#include "base/memory.h"
#include "kafka/producer.h"
#include "producer-tools/connection.h"
#include "producer-tools/lookout.h"

enum {
    LOOK_MS = 250,
    CLOCK_MARGIN_MS = 10000, /* for brokers whose clocks differ, and news that reached us late */
    RECORDS_PER_TURN = 1024
};

struct strays {
    const struct kafka_link *link;
    strays_silence_ms *silence_ms;
    mailslot_handler *on_record;
    void *context;
    rd_kafka_t *client;
    struct lookout *lookout;
    struct background *background; /* since the lookout may block */
    struct watch *timer;
    rd_kafka_message_t *found[RECORDS_PER_TURN];
    int found_count;
};

static void look(void *argument) {
    struct strays *strays = argument;
    rd_kafka_message_t *message;
    while (strays->found_count < RECORDS_PER_TURN && (message = lookout_next(strays->lookout))) {
        strays->found[strays->found_count++] = message;
    }
}

static void finish_look(void *argument, bool abandoned) {
    struct strays *strays = argument;
    for (int i = 0; i < strays->found_count; i++) {
        if (!abandoned) {
            strays->on_record(strays->context, strays->found[i]);
        }
        rd_kafka_message_destroy(strays->found[i]);
    }
    watch_schedule(strays->timer, strays->found_count == RECORDS_PER_TURN ? 0 : LOOK_MS);
    strays->found_count = 0;
}

static rd_kafka_t *new_client(const struct kafka_link *link, struct error *error) {
    static const char *const lazily[] = {"fetch.min.bytes", "524288", "fetch.wait.max.ms", "500", NULL};
    return kafka_client_new(link->settings, RD_KAFKA_CONSUMER, lazily, 0, error);
}

static void replace_client(struct strays *strays) {
    struct error error;
    rd_kafka_t *client = new_client(strays->link, &error);
    if (!client) {
        kafka_link_fail(strays->link, &error);
        return;
    }
    lookout_move(strays->lookout, client);
    kafka_client_free(strays->client);
    strays->client = client;
}

static void look_if_silent(void *argument) {
    struct strays *strays = argument;
    if (kafka_client_is_stale(strays->client)) {
        replace_client(strays);
    }
    kafka_client_discard_errors(strays->client);
    int64_t silence_ms = strays->silence_ms(strays->context);
    if (silence_ms > SILENCE_MS) {
        lookout_skip_to(strays->lookout,
                        producer_now_ms(strays->link->producer) - silence_ms - CLOCK_MARGIN_MS);
        background_submit(strays->background, look, finish_look, strays);
    } else {
        lookout_rest(strays->lookout);
        watch_schedule(strays->timer, LOOK_MS);
    }
}

struct strays *strays_new(const struct kafka_link *link, strays_silence_ms *silence_ms,
                          mailslot_handler *on_record, void *context, struct error *error) {
    rd_kafka_t *client = new_client(link, error);
    if (!client) {
        return NULL;
    }
    struct strays *strays = memory_new(1, sizeof *strays);
    *strays = (struct strays){link, silence_ms, on_record, context, client};
    strays->lookout = lookout_new(client, link->topics[TOPIC_TOKENS], producer_now_ms(link->producer));
    strays->background = background_new(link->loop, "strays");
    strays->timer = watch_timer(link->loop, look_if_silent, strays);
    watch_schedule(strays->timer, LOOK_MS);
    return strays;
}

void strays_free(struct strays *strays) {
    if (strays) {
        background_free(strays->background);
        watch_free(strays->timer);
        lookout_free(strays->lookout);
        kafka_client_free(strays->client);
        free(strays);
    }
}
