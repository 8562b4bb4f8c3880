#include "kafka/producer.h"

#include <string.h>
#include <sys/queue.h>
#include <threads.h>

#include "base/background.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kafka/producer_clients.h"
#include "kafka/producer_clock.h"

enum {
    LOOKUP_MS = 1000,
    PUSH_MS = 2,
    AWAIT_TOPIC_MS = 250
};

struct outbox {
    LIST_ENTRY(outbox) in_producer;
    struct producer *producer;
    struct unacknowledged unacknowledged;
    delivery_handler *on_delivery; /* NULL once closed */
    void *context;
};

/* A record that is not acknowledged yet. It is kept, since a client that fails takes its own copy along. */
struct pending {
    TAILQ_ENTRY(pending) in_producer;
    struct outbox *outbox;
    char *topic;
    int32_t partition;
    struct kafka_record record;
    int64_t sent_ms;
    bool looked_up; /* what the client knows of its topic is newer than the record */
    bool was_redirected;
    bool awaits_topic;
};

struct producer {
    const struct kafka_link *link;
    struct producer_clients *clients;
    struct wakeup *wakeup;
    struct background *background;
    struct watch *push_timer;
    _Atomic int64_t clock_offset_ms; /* the brokers' clock less ours */
    bool pushing;
    bool has_unpushed;
    struct unacknowledged unacknowledged;
    TAILQ_HEAD(pending_list, pending) pending; /* in the order of sending */
    /* From this one on, the client has not taken them: its queue is full, or it refuses this one. Or NULL. */
    struct pending *first_held;
    struct pending *looking_up; /* the first held, or NULL */
    struct pending *last_before_lookup;
    struct topic_absence absence; /* the background's */
    struct receipt receipt;
    LIST_HEAD(, outbox) outboxes;
};

static void free_if_spent(struct outbox *outbox) {
    if (!outbox->on_delivery && outbox->unacknowledged.records == 0) {
        LIST_REMOVE(outbox, in_producer);
        free(outbox);
    }
}

static void free_pending(struct producer *producer, struct pending *pending) {
    TAILQ_REMOVE(&producer->pending, pending, in_producer);
    kafka_record_free(&pending->record);
    free(pending->topic);
    free(pending);
}

/* With these every job would end in an error, where it can wait for a worker that is set up rightly. */
static void check_setup(const struct kafka_link *link, rd_kafka_resp_err_t refusal, const char *topic) {
    struct error error;
    if (refusal == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
        kafka_client_lacks_right(&error, "Write", "topic", topic);
    } else if (refusal == RD_KAFKA_RESP_ERR_UNSUPPORTED_COMPRESSION_TYPE ||
               refusal == RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT) {
        error_set(&error, ERROR_SETUP,
                  "Kafka refuses the format of our records for %s (%s): if -X sets compression.type, make it "
                  "none or gzip",
                  topic, rd_kafka_err2str(refusal));
    } else {
        return;
    }
    if (topic_carries_jobs(link->settings->namespace, topic)) {
        kafka_link_fail(link, &error);
    }
}

static void report(struct producer *producer, struct pending *pending, rd_kafka_resp_err_t refusal,
                   int64_t offset) {
    check_setup(producer->link, refusal, pending->topic);
    struct outbox *outbox = pending->outbox;
    producer->unacknowledged.records--;
    producer->unacknowledged.bytes -= pending->record.value_length;
    outbox->unacknowledged.records--;
    outbox->unacknowledged.bytes -= pending->record.value_length;
    free_pending(producer, pending);
    if (outbox->on_delivery) {
        outbox->on_delivery(outbox->context, refusal, offset);
    } else {
        free_if_spent(outbox);
    }
}

/* A flush is the only way to end a linger, and it must last until librdkafka's threads have seen it. */
static void push(void *argument) {
    const struct producer *producer = argument;
    rd_kafka_flush(producer_client(producer), PUSH_MS);
}

static void finish_push(void *argument, bool abandoned) {
    (void)abandoned;
    struct producer *producer = argument;
    producer->pushing = false;
    if (producer->has_unpushed) {
        watch_schedule(producer->push_timer, 0);
    }
}

static void start_push(void *argument) {
    struct producer *producer = argument;
    if (!producer->pushing) {
        producer->pushing = true;
        producer->has_unpushed = false;
        background_submit(producer->background, push, finish_push, producer);
    }
}

static rd_kafka_resp_err_t produce(struct producer *producer, struct pending *pending) {
    if (!producer_clients_is_usable(producer->clients)) {
        return RD_KAFKA_RESP_ERR__FATAL;
    }
    rd_kafka_t *client = producer_client(producer);
    const struct kafka_record *record = &pending->record;
    /* Through a handle, a new topic's leaders are looked up at once; by name, at the next one-second scan. */
    rd_kafka_topic_t *handle = rd_kafka_topic_new(client, pending->topic, NULL);
    if (!handle) {
        return rd_kafka_last_error();
    }
    pending->sent_ms = clock_monotonic_ms();
    rd_kafka_headers_t *headers = record->headers ? rd_kafka_headers_copy(record->headers) : NULL;
    rd_kafka_resp_err_t refusal = rd_kafka_producev(
        client, RD_KAFKA_V_RKT(handle), RD_KAFKA_V_PARTITION(pending->partition),
        RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_KEY(record->key, record->key_length),
        RD_KAFKA_V_VALUE((char *)record->value, record->value_length), RD_KAFKA_V_HEADERS(headers),
        RD_KAFKA_V_TIMESTAMP(producer_now_ms(producer)), RD_KAFKA_V_OPAQUE(pending), RD_KAFKA_V_END);
    if (refusal && headers) {
        rd_kafka_headers_destroy(headers);
    }
    rd_kafka_topic_destroy(handle);
    if (!producer->link->producer_options.linger_ms) {
        producer->has_unpushed = true;
        watch_schedule(producer->push_timer, 0);
    }
    return refusal;
}

static void remake_topic(const struct producer *producer, const char *topic) {
    const struct kafka_link *link = producer->link;
    struct error error;
    for (enum topic_kind kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        if (strcmp(topic, link->topics[kind]) == 0 &&
            !topics_ensure(producer_client(producer), link->settings->namespace, &kind, 1, &error)) {
            log_error("%s", error.message);
        }
    }
}

static void look_up(void *argument) {
    struct producer *producer = argument;
    struct pending *held = producer->looking_up;
    if (held->awaits_topic) {
        thrd_sleep(&(struct timespec){.tv_nsec = AWAIT_TOPIC_MS * 1000000L}, NULL);
    }
    int count = topic_partition_count(producer_client(producer), held->topic, LOOKUP_MS);
    held->looked_up = count != TOPIC_UNREACHABLE;
    if (held->awaits_topic && topic_absence_is_overdue(&producer->absence, held->topic, count)) {
        remake_topic(producer, held->topic);
    }
}

/* One lookup serves all of its topic's records that were held when it began. */
static void finish_lookup(void *argument, bool abandoned) {
    (void)abandoned;
    struct producer *producer = argument;
    const struct pending *first = producer->looking_up;
    struct pending *held = producer->looking_up;
    while (first->looked_up && held != producer->last_before_lookup) {
        held = TAILQ_NEXT(held, in_producer);
        held->looked_up |= strcmp(held->topic, first->topic) == 0;
    }
    producer->looking_up = NULL;
    wakeup_ring(producer->wakeup);
}

/* The partition, or our right to it, may be newer than the client's metadata. */
static bool may_be_outdated(rd_kafka_resp_err_t refusal) {
    return refusal == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION || refusal == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC ||
           refusal == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
}

static void send_held(struct producer *producer) {
    struct pending *held;
    while (!producer->looking_up && producer_clients_is_usable(producer->clients) &&
           (held = producer->first_held)) {
        rd_kafka_resp_err_t refusal = produce(producer, held);
        if (producer_clients_blame(producer->clients, refusal)) {
            return;
        }
        held->awaits_topic =
            producer->link->producer_options.waits_for_topics && refusal_is_for_missing_partition(refusal);
        if (held->awaits_topic || (may_be_outdated(refusal) && !held->looked_up)) {
            producer->looking_up = held;
            producer->last_before_lookup = TAILQ_LAST(&producer->pending, pending_list);
            background_submit(producer->background, look_up, finish_lookup, producer);
            return;
        }
        if (refusal == RD_KAFKA_RESP_ERR__QUEUE_FULL) {
            if (rd_kafka_outq_len(producer_client(producer)) > 0) {
                return;
            }
            refusal = RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; /* even for an empty queue */
        }
        producer->first_held = TAILQ_NEXT(held, in_producer);
        if (refusal) {
            report(producer, held, refusal, RD_KAFKA_OFFSET_INVALID);
        }
    }
}

/* A job may go to any partition of the requests, in any order. */
static bool is_request(const struct producer *producer, const struct pending *pending) {
    return strcmp(pending->topic, producer->link->topics[TOPIC_REQUESTS]) == 0;
}

/* When the partition that the client chose for a job has gone with its topic, it chooses once more. One
 * that waits for topics does so for every record, and every time. */
static bool redirect(struct producer *producer, struct pending *pending, rd_kafka_resp_err_t refusal) {
    bool may_retry = producer->link->producer_options.waits_for_topics ||
                     (is_request(producer, pending) && !pending->was_redirected);
    if (!refusal_is_for_missing_partition(refusal) || !may_retry) {
        return false;
    }
    pending->was_redirected = true;
    TAILQ_REMOVE(&producer->pending, pending, in_producer);
    TAILQ_INSERT_TAIL(&producer->pending, pending, in_producer);
    producer->first_held = producer->first_held ? producer->first_held : pending;
    return true;
}

/* A record that a failed client has written ahead of an earlier one is sent again, behind that one. */
static bool is_out_of_order(const struct producer *producer, const struct pending *pending) {
    if (!producer_clients_has_failed(producer->clients) || is_request(producer, pending)) {
        return false;
    }
    const struct pending *first = TAILQ_FIRST(&producer->pending);
    while (first->partition != pending->partition || strcmp(first->topic, pending->topic) != 0) {
        first = TAILQ_NEXT(first, in_producer);
    }
    return first != pending;
}

static void take_reports(struct producer *producer, rd_kafka_event_t *event) {
    const rd_kafka_message_t *message;
    while ((message = rd_kafka_event_message_next(event))) {
        struct pending *pending = message->_private;
        if (producer_clients_blame(producer->clients, message->err) || is_out_of_order(producer, pending)) {
            continue;
        }
        rd_kafka_timestamp_type_t type;
        int64_t appended_ms = rd_kafka_message_timestamp(message, &type);
        producer->receipt =
            (struct receipt){message->partition, appended_ms, type == RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME};
        if (!message->err && producer->receipt.has_broker_time) {
            producer->clock_offset_ms =
                producer_clock_adjust(producer->clock_offset_ms, appended_ms - clock_unix_ms(),
                                      clock_monotonic_ms() - pending->sent_ms);
        }
        if (!redirect(producer, pending, message->err)) {
            report(producer, pending, message->err, message->offset);
        }
    }
}

static void serve(void *argument) {
    struct producer *producer = argument;
    rd_kafka_event_t *event;
    while ((event = producer_clients_poll(producer->clients))) {
        take_reports(producer, event);
        rd_kafka_event_destroy(event);
    }
    if (!producer->looking_up && producer_clients_renew(producer->clients)) {
        producer->first_held = TAILQ_FIRST(&producer->pending);
    }
    send_held(producer);
}

struct producer *producer_new(const struct kafka_link *link, struct error *error) {
    struct producer *producer = memory_new(1, sizeof *producer);
    producer->link = link;
    producer->wakeup = wakeup_new(link->loop, serve, producer);
    producer->clients = producer_clients_new(link, producer->wakeup, error);
    if (!producer->clients) {
        wakeup_free(producer->wakeup);
        free(producer);
        return NULL;
    }
    producer->background = background_new(link->loop, "kafka-producer");
    producer->push_timer = watch_timer(link->loop, start_push, producer);
    TAILQ_INIT(&producer->pending);
    return producer;
}

void producer_free(struct producer *producer) {
    background_free(producer->background);
    watch_free(producer->push_timer);
    producer_clients_free(producer->clients);
    wakeup_free(producer->wakeup);
    for (struct pending *pending = TAILQ_FIRST(&producer->pending), *next; pending; pending = next) {
        next = TAILQ_NEXT(pending, in_producer);
        free_pending(producer, pending);
    }
    for (struct outbox *outbox = LIST_FIRST(&producer->outboxes), *next; outbox; outbox = next) {
        next = LIST_NEXT(outbox, in_producer);
        free(outbox);
    }
    free(producer);
}

rd_kafka_t *producer_client(const struct producer *producer) {
    return producer_clients_current(producer->clients);
}

int64_t producer_now_ms(const struct producer *producer) {
    return clock_unix_ms() + producer->clock_offset_ms;
}

struct unacknowledged producer_unacknowledged(const struct producer *producer) {
    return producer->unacknowledged;
}

struct receipt producer_receipt(const struct producer *producer) {
    return producer->receipt;
}

struct outbox *outbox_new(struct producer *producer, delivery_handler *on_delivery, void *context) {
    struct outbox *outbox = memory_new(1, sizeof *outbox);
    *outbox = (struct outbox){.producer = producer, .on_delivery = on_delivery, .context = context};
    LIST_INSERT_HEAD(&producer->outboxes, outbox, in_producer);
    return outbox;
}

void outbox_send(struct outbox *outbox, const char *topic, int32_t partition,
                 const struct kafka_record *record) {
    struct producer *producer = outbox->producer;
    producer->unacknowledged.records++;
    producer->unacknowledged.bytes += record->value_length;
    outbox->unacknowledged.records++;
    outbox->unacknowledged.bytes += record->value_length;
    struct pending *pending = memory_new(1, sizeof *pending);
    pending->outbox = outbox;
    pending->topic = memory_copy_text(topic);
    pending->partition = partition;
    pending->record = kafka_record_copy(record);
    TAILQ_INSERT_TAIL(&producer->pending, pending, in_producer);
    if (!producer->first_held && produce(producer, pending)) {
        producer->first_held = pending;
        wakeup_ring(producer->wakeup);
    }
}

struct unacknowledged outbox_unacknowledged(const struct outbox *outbox) {
    return outbox->unacknowledged;
}

void outbox_close(struct outbox *outbox) {
    if (outbox) {
        outbox->on_delivery = NULL;
        free_if_spent(outbox);
    }
}
