#include "producer-tools/gateway/fallback_poller.h"

#include "base/background.h"
#include "base/memory.h"
#include "kafka/producer.h"
#include "producer-tools/shared/bootstrap.h"
#include "producer-tools/shared/fallback_consumer.h"

enum {
    LOOK_MS = 250,
    CLOCK_MARGIN_MS = 10000, /* for brokers whose clocks differ, and news that reached us late */
    RECORDS_PER_TURN = 1024
};

struct fallback_poller {
    const struct kafka_link *link;
    fallback_poller_silence_ms *silence_ms;
    reply_consumer_handler *on_record;
    void *context;
    rd_kafka_t *client;
    struct fallback_consumer *fallback_consumer;
    struct background *background; /* since the fallback consumer may block */
    struct watch *timer;
    rd_kafka_message_t *found[RECORDS_PER_TURN];
    int found_count;
};

static void look(void *argument) {
    struct fallback_poller *fallback_poller = argument;
    rd_kafka_message_t *message;
    while (fallback_poller->found_count < RECORDS_PER_TURN &&
           (message = fallback_consumer_next(fallback_poller->fallback_consumer))) {
        fallback_poller->found[fallback_poller->found_count++] = message;
    }
}

static void finish_look(void *argument, bool abandoned) {
    struct fallback_poller *fallback_poller = argument;
    for (int i = 0; i < fallback_poller->found_count; i++) {
        if (!abandoned) {
            fallback_poller->on_record(fallback_poller->context, fallback_poller->found[i]);
        }
        rd_kafka_message_destroy(fallback_poller->found[i]);
    }
    watch_schedule(fallback_poller->timer, fallback_poller->found_count == RECORDS_PER_TURN ? 0 : LOOK_MS);
    fallback_poller->found_count = 0;
}

static rd_kafka_t *new_client(const struct kafka_link *link, struct error *error) {
    static const char *const lazily[] = {"fetch.min.bytes", "524288", "fetch.wait.max.ms", "500", NULL};
    return kafka_client_new(link->settings, RD_KAFKA_CONSUMER, lazily, 0, error);
}

static void replace_client(struct fallback_poller *fallback_poller) {
    struct error error;
    rd_kafka_t *client = new_client(fallback_poller->link, &error);
    if (!client) {
        kafka_link_fail(fallback_poller->link, &error);
        return;
    }
    fallback_consumer_move(fallback_poller->fallback_consumer, client);
    kafka_client_free(fallback_poller->client);
    fallback_poller->client = client;
}

static void look_if_silent(void *argument) {
    struct fallback_poller *fallback_poller = argument;
    if (kafka_client_is_stale(fallback_poller->client)) {
        replace_client(fallback_poller);
    }
    kafka_client_discard_errors(fallback_poller->client);
    int64_t silence_ms = fallback_poller->silence_ms(fallback_poller->context);
    if (silence_ms > SILENCE_MS) {
        fallback_consumer_skip_to(fallback_poller->fallback_consumer,
                                  producer_now_ms(fallback_poller->link->producer) - silence_ms -
                                      CLOCK_MARGIN_MS);
        background_submit(fallback_poller->background, look, finish_look, fallback_poller);
    } else {
        fallback_consumer_rest(fallback_poller->fallback_consumer);
        watch_schedule(fallback_poller->timer, LOOK_MS);
    }
}

struct fallback_poller *fallback_poller_new(const struct kafka_link *link,
                                            fallback_poller_silence_ms *silence_ms,
                                            reply_consumer_handler *on_record, void *context,
                                            struct error *error) {
    rd_kafka_t *client = new_client(link, error);
    if (!client) {
        return NULL;
    }
    struct fallback_poller *fallback_poller = memory_new(1, sizeof *fallback_poller);
    *fallback_poller = (struct fallback_poller){link, silence_ms, on_record, context, client};
    fallback_poller->fallback_consumer =
        fallback_consumer_new(client, link->topics[TOPIC_TOKENS], producer_now_ms(link->producer));
    fallback_poller->background = background_new(link->loop, "strays");
    fallback_poller->timer = watch_timer(link->loop, look_if_silent, fallback_poller);
    watch_schedule(fallback_poller->timer, LOOK_MS);
    return fallback_poller;
}

void fallback_poller_free(struct fallback_poller *fallback_poller) {
    if (fallback_poller) {
        background_free(fallback_poller->background);
        watch_free(fallback_poller->timer);
        fallback_consumer_free(fallback_poller->fallback_consumer);
        kafka_client_free(fallback_poller->client);
        free(fallback_poller);
    }
}
