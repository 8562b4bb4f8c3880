#include "kafka/fetcher.h"

#include <sys/queue.h>

#include "base/memory.h"
#include "kafka/wakeup.h"

enum {
    SEEK_MS = 1000
};

/* A client that has been replaced lives until the last of its messages is freed. */
struct shared_client {
    rd_kafka_t *handle;
    size_t references;
};

struct fetcher {
    const struct kafka_link *link;
    char **properties;
    struct shared_client *client;
    bool defers_renewal;
    rd_kafka_queue_t *shared_queue; /* or NULL, if each fetch has its own */
    struct wakeup *wakeup;
    LIST_HEAD(, fetch) fetches;
    void (*on_messages)(void *context);
    void *context;
};

struct fetch {
    LIST_ENTRY(fetch) in_fetcher;
    struct fetcher *fetcher;
    char *topic_name;
    int32_t partition;
    int64_t position; /* the next offset to take */
    rd_kafka_topic_t *topic;
    rd_kafka_queue_t *queue;
};

struct fetched_message {
    struct kafka_message view;
    rd_kafka_message_t *message;
    struct shared_client *client;
};

static struct shared_client *new_client(const struct fetcher *fetcher, struct error *error) {
    rd_kafka_t *handle = kafka_client_new(fetcher->link->settings, RD_KAFKA_CONSUMER,
                                          (const char *const *)fetcher->properties, 0, error);
    if (!handle) {
        return NULL;
    }
    struct shared_client *client = memory_new(1, sizeof *client);
    *client = (struct shared_client){.handle = handle, .references = 1};
    return client;
}

static void release_client(struct shared_client *client) {
    if (client && --client->references == 0) {
        kafka_client_free(client->handle);
        free(client);
    }
}

static rd_kafka_queue_t *new_queue(const struct fetcher *fetcher) {
    rd_kafka_queue_t *queue = rd_kafka_queue_new(fetcher->client->handle);
    wakeup_watch(fetcher->wakeup, queue);
    return queue;
}

static void attach(struct fetch *fetch) {
    const struct fetcher *fetcher = fetch->fetcher;
    fetch->topic = rd_kafka_topic_new(fetcher->client->handle, fetch->topic_name, NULL);
    fetch->queue = fetcher->shared_queue ? fetcher->shared_queue : new_queue(fetcher);
    rd_kafka_consume_start_queue(fetch->topic, fetch->partition, fetch->position, fetch->queue);
}

static void detach(struct fetch *fetch) {
    rd_kafka_consume_stop(fetch->topic, fetch->partition);
    if (!fetch->fetcher->shared_queue) {
        wakeup_release(fetch->queue);
    }
    rd_kafka_topic_destroy(fetch->topic);
}

void fetcher_renew(struct fetcher *fetcher) {
    struct error error;
    struct shared_client *client = new_client(fetcher, &error);
    if (!client) {
        kafka_link_fail(fetcher->link, &error);
        return;
    }
    struct shared_client *stale = fetcher->client;
    rd_kafka_queue_t *stale_queue = fetcher->shared_queue;
    fetcher->client = client;
    fetcher->shared_queue = stale_queue ? new_queue(fetcher) : NULL;
    struct fetch *fetch;
    LIST_FOREACH (fetch, &fetcher->fetches, in_fetcher) {
        detach(fetch);
        attach(fetch);
    }
    if (stale_queue) {
        wakeup_release(stale_queue);
    }
    release_client(stale);
}

static void serve(void *argument) {
    struct fetcher *fetcher = argument;
    if (!fetcher->defers_renewal && kafka_client_is_stale(fetcher->client->handle)) {
        fetcher_renew(fetcher);
    }
    kafka_client_discard_errors(fetcher->client->handle);
    fetcher->on_messages(fetcher->context);
}

static char **copy_with_ends(const char *const *properties) {
    size_t count = 0;
    while (properties[count]) {
        count++;
    }
    char **copy = memory_new(count + 3, sizeof *copy);
    copy[0] = memory_copy_text("enable.partition.eof");
    copy[1] = memory_copy_text("true");
    for (size_t i = 0; i < count; i++) {
        copy[2 + i] = memory_copy_text(properties[i]);
    }
    return copy;
}

struct fetcher *fetcher_new(const struct kafka_link *link, const char *const *properties,
                            void (*on_messages)(void *context), void *context, struct error *error) {
    struct fetcher *fetcher = memory_new(1, sizeof *fetcher);
    *fetcher = (struct fetcher){
        .link = link,
        .properties = copy_with_ends(properties),
        .wakeup = wakeup_new(link->loop, serve, fetcher),
        .on_messages = on_messages,
        .context = context,
    };
    fetcher->client = new_client(fetcher, error);
    if (!fetcher->client) {
        fetcher_free(fetcher);
        return NULL;
    }
    return fetcher;
}

void fetcher_free(struct fetcher *fetcher) {
    if (fetcher->shared_queue) {
        wakeup_release(fetcher->shared_queue);
    }
    wakeup_free(fetcher->wakeup);
    release_client(fetcher->client);
    for (char **text = fetcher->properties; *text; text++) {
        free(*text);
    }
    free(fetcher->properties);
    free(fetcher);
}

rd_kafka_t *fetcher_client(const struct fetcher *fetcher) {
    return fetcher->client->handle;
}

void fetcher_defer_renewal(struct fetcher *fetcher) {
    fetcher->defers_renewal = true;
}

void fetcher_share_queue(struct fetcher *fetcher) {
    fetcher->shared_queue = new_queue(fetcher);
}

struct fetch *fetch_start(struct fetcher *fetcher, const char *topic, int32_t partition, int64_t offset) {
    struct fetch *fetch = memory_new(1, sizeof *fetch);
    *fetch = (struct fetch){.fetcher = fetcher,
                            .topic_name = memory_copy_text(topic),
                            .partition = partition,
                            .position = offset};
    LIST_INSERT_HEAD(&fetcher->fetches, fetch, in_fetcher);
    attach(fetch);
    return fetch;
}

void fetch_stop(struct fetch *fetch) {
    detach(fetch);
    LIST_REMOVE(fetch, in_fetcher);
    free(fetch->topic_name);
    free(fetch);
}

/* It waits for librdkafka's own thread, and not for the broker. */
void fetch_seek(struct fetch *fetch, int64_t offset) {
    fetch->position = offset;
    rd_kafka_seek(fetch->topic, fetch->partition, offset, SEEK_MS);
    wakeup_ring(fetch->fetcher->wakeup);
}

/* The next record or end of a log, or NULL. */
static rd_kafka_message_t *pop(const struct fetcher *fetcher, rd_kafka_queue_t *queue) {
    rd_kafka_message_t *message;
    while ((message = rd_kafka_consume_queue(queue, 0)) && message->err &&
           message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF) {
        struct error error;
        if (!kafka_client_note_fetch_error(message, &error)) {
            kafka_link_fail(fetcher->link, &error);
        }
        rd_kafka_message_destroy(message);
    }
    return message;
}

static struct kafka_message *hand_over(struct fetch *fetch, rd_kafka_message_t *message) {
    struct fetched_message *fetched = memory_new(1, sizeof *fetched);
    *fetched = (struct fetched_message){kafka_message_view(message), message, fetch->fetcher->client};
    fetched->client->references++;
    fetch->position = message->offset + !fetched->view.is_end;
    return &fetched->view;
}

struct kafka_message *fetch_take(struct fetch *fetch) {
    rd_kafka_message_t *message = pop(fetch->fetcher, fetch->queue);
    return message ? hand_over(fetch, message) : NULL;
}

struct kafka_message *fetcher_take(struct fetcher *fetcher, const char **topic) {
    rd_kafka_message_t *message;
    while ((message = pop(fetcher, fetcher->shared_queue))) {
        struct fetch *fetch;
        LIST_FOREACH (fetch, &fetcher->fetches, in_fetcher) {
            if (fetch->partition == message->partition && fetch->topic == message->rkt) {
                *topic = fetch->topic_name;
                return hand_over(fetch, message);
            }
        }
        rd_kafka_message_destroy(message);
    }
    return NULL;
}

void fetched_message_free(struct kafka_message *message) {
    struct fetched_message *fetched = (struct fetched_message *)message;
    rd_kafka_message_destroy(fetched->message);
    release_client(fetched->client);
    free(fetched);
}

size_t fetch_queued(const struct fetch *fetch) {
    return rd_kafka_queue_length(fetch->queue);
}

void fetch_bounds(const struct fetch *fetch, int64_t *start, int64_t *end) {
    *start = -1;
    *end = -1;
    rd_kafka_get_watermark_offsets(fetch->fetcher->client->handle, fetch->topic_name, fetch->partition, start,
                                   end);
}
