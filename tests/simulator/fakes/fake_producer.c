/* Each partition has one batch on its way at a time. A batch that has left arrives whatever becomes of its
 * process; one that has not waits while the process is frozen. */
#include "kafka/producer.h"

#include "base/clock.h"
#include "base/memory.h"
#include "tests/simulator/world/cluster.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

enum {
    MAX_BATCH_BYTES = 100 << 10,
    RECORD_OVERHEAD_BYTES = 70
};

static const int64_t TOPIC_WAIT_US = 4 * SECOND;

struct outbox {
    struct producer *producer;
    struct unacknowledged unacknowledged;
    delivery_handler *on_delivery; /* NULL once closed */
    void *context;
};

struct pending_record {
    STAILQ_ENTRY(pending_record) in_lane;
    struct outbox *outbox;
    struct entry entry;
    int64_t offset;
    rd_kafka_resp_err_t refusal;
};

enum lane_state {
    LANE_IDLE,
    LANE_SENDING,
    LANE_ANSWERED,
};

struct partition_queue {
    struct partition_queue *next;
    struct producer *producer;
    struct log *log;
    STAILQ_HEAD(, pending_record) records;
    enum lane_state state;
    size_t batch_count; /* the first records; a retry has the same ones */
    bool batch_is_stored;
    struct timer timer;
};

struct producer {
    struct process *process;
    struct partition_queue *partition_queues;
    struct unacknowledged unacknowledged;
    bool knows_broker_time;
};

struct producer *producer_new(const struct kafka_link *link, struct error *error) {
    (void)link;
    (void)error;
    struct producer *producer = memory_new(1, sizeof *producer);
    producer->process = process_running();
    return producer;
}

/* It stays, for the batches that are on their way. */
void producer_free(struct producer *producer) {
    (void)producer;
}

rd_kafka_t *producer_client(const struct producer *producer) {
    (void)producer;
    return NULL;
}

int64_t producer_now_ms(const struct producer *producer) {
    return producer->knows_broker_time ? now_us() / MS : clock_unix_ms();
}

struct unacknowledged producer_unacknowledged(const struct producer *producer) {
    return producer->unacknowledged;
}

static size_t bytes_of(const struct pending_record *pending) {
    const struct kafka_record *record = &pending->entry.record;
    return RECORD_OVERHEAD_BYTES + record->value_length + kafka_record_wrapping_bytes(record);
}

static void store(const struct partition_queue *partition_queue, struct pending_record *pending) {
    const struct log *log = partition_queue->log;
    if (!log_exists(log)) {
        pending->refusal = log->topic->partition_count > 0 ? RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION
                                                           : RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC;
    } else if (bytes_of(pending) > log->topic->max_record_bytes) {
        report_count(SEEN_RECORD_TOO_LARGE, "%zu bytes for %s", bytes_of(pending), log->topic->name);
        pending->refusal = RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
    } else {
        pending->offset = log_append(partition_queue->log, pending->entry);
        pending->entry.is_duplicate = true;
        pending->refusal = RD_KAFKA_RESP_ERR_NO_ERROR;
    }
}

/* A client waits for a topic that is missing, since it may be new. */
static void arrive(void *argument) {
    struct partition_queue *partition_queue = argument;
    const struct log *log = partition_queue->log;
    bool is_awaited = log->topic->partition_count == 0 && now_us() < log->deleted_us + TOPIC_WAIT_US;
    bool answered = !is_awaited && broker_is_reachable(log->leader, partition_queue->producer->process);
    if (answered) {
        bool stores = !partition_queue->batch_is_stored || scenario_strikes(FAULT_DUPLICATE, 2);
        struct pending_record *pending = STAILQ_FIRST(&partition_queue->records);
        for (size_t i = 0; i < partition_queue->batch_count; i++, pending = STAILQ_NEXT(pending, in_lane)) {
            if (stores) {
                store(partition_queue, pending);
            } else if (random_one_in(2)) {
                pending->offset = RD_KAFKA_OFFSET_INVALID; /* a retry can be acknowledged without it */
            }
        }
        partition_queue->batch_is_stored = true;
        answered = !scenario_strikes(FAULT_LOST_ACKNOWLEDGEMENT, 10);
    }
    partition_queue->state = answered ? LANE_ANSWERED : LANE_SENDING;
    timer_set(&partition_queue->timer, answered ? scenario_latency_us() : random_between(20 * MS, 1500 * MS));
}

static void send_batch(struct partition_queue *partition_queue) {
    if (partition_queue->batch_count == 0) {
        size_t most = random_one_in(4) ? (size_t)random_between(1, 3) : SIZE_MAX;
        size_t bytes = 0;
        const struct pending_record *pending;
        STAILQ_FOREACH (pending, &partition_queue->records, in_lane) {
            bytes += bytes_of(pending);
            if (partition_queue->batch_count > 0 &&
                (partition_queue->batch_count == most || bytes > MAX_BATCH_BYTES)) {
                break;
            }
            partition_queue->batch_count++;
        }
    }
    bool is_stuck = scenario_strikes(FAULT_STUCK_CONNECTION, 40);
    timeline_after(is_stuck ? scenario_last_for(random_between(SECOND, 3 * scenario.session_us))
                            : scenario_latency_us(),
                   NULL, arrive, partition_queue);
}

static void acknowledge_first(struct partition_queue *partition_queue) {
    struct pending_record *pending = STAILQ_FIRST(&partition_queue->records);
    struct outbox *outbox = pending->outbox;
    STAILQ_REMOVE_HEAD(&partition_queue->records, in_lane);
    partition_queue->producer->knows_broker_time |=
        !pending->refusal && partition_queue->log->topic->has_broker_time;
    partition_queue->producer->unacknowledged.records--;
    partition_queue->producer->unacknowledged.bytes -= pending->entry.record.value_length;
    outbox->unacknowledged.records--;
    outbox->unacknowledged.bytes -= pending->entry.record.value_length;
    if (outbox->on_delivery) {
        outbox->on_delivery(outbox->context, pending->refusal, pending->offset);
    } else {
        outbox_close(outbox);
    }
    free(pending);
}

static void serve_lane(void *argument) {
    struct partition_queue *partition_queue = argument;
    if (partition_queue->state == LANE_SENDING) {
        send_batch(partition_queue);
        return;
    }
    for (; partition_queue->batch_count > 0; partition_queue->batch_count--) {
        acknowledge_first(partition_queue);
    }
    partition_queue->batch_is_stored = false;
    partition_queue->state = STAILQ_EMPTY(&partition_queue->records) ? LANE_IDLE : LANE_SENDING;
    if (partition_queue->state == LANE_SENDING) {
        timer_set(&partition_queue->timer, 0);
    }
}

static struct partition_queue *lane_of(struct producer *producer, struct log *log) {
    struct partition_queue *partition_queue = producer->partition_queues;
    while (partition_queue && partition_queue->log != log) {
        partition_queue = partition_queue->next;
    }
    if (!partition_queue) {
        partition_queue = memory_new(1, sizeof *partition_queue);
        *partition_queue =
            (struct partition_queue){.next = producer->partition_queues, .producer = producer, .log = log};
        partition_queue->timer =
            (struct timer){.process = producer->process, .run = serve_lane, .context = partition_queue};
        STAILQ_INIT(&partition_queue->records);
        producer->partition_queues = partition_queue;
    }
    return partition_queue;
}

struct outbox *outbox_new(struct producer *producer, delivery_handler *on_delivery, void *context) {
    struct outbox outbox = {.producer = producer, .on_delivery = on_delivery, .context = context};
    return memory_copy(&outbox, sizeof outbox);
}

void outbox_send(struct outbox *outbox, const char *topic, int32_t partition,
                 const struct kafka_record *record) {
    process_fault_point();
    struct producer *producer = outbox->producer;
    struct topic *found = cluster_find(topic);
    if (!found) {
        report_violation("a record was sent to %s, which was never a topic", topic);
    }
    if (partition == RD_KAFKA_PARTITION_UA) {
        partition =
            record->key ? topic_partition_of(record->key, record->key_length, found->partition_count) : 0;
    }
    struct pending_record *pending = memory_new(1, sizeof *pending);
    pending->outbox = outbox;
    pending->offset = RD_KAFKA_OFFSET_INVALID;
    pending->entry = (struct entry){
        .record = kafka_record_copy(record),
        .timestamp_ms = producer_now_ms(producer),
        .writer = producer->process,
        .sent_us = now_us(),
    };
    producer->unacknowledged.records++;
    producer->unacknowledged.bytes += record->value_length;
    outbox->unacknowledged.records++;
    outbox->unacknowledged.bytes += record->value_length;
    struct partition_queue *partition_queue = lane_of(producer, topic_log(found, partition));
    STAILQ_INSERT_TAIL(&partition_queue->records, pending, in_lane);
    if (partition_queue->state == LANE_IDLE) {
        partition_queue->state = LANE_SENDING;
        timer_set(&partition_queue->timer, random_between(0, 2 * MS));
    }
}

struct unacknowledged outbox_unacknowledged(const struct outbox *outbox) {
    return outbox->unacknowledged;
}

void outbox_close(struct outbox *outbox) {
    if (outbox) {
        outbox->on_delivery = NULL;
        if (outbox->unacknowledged.records == 0) {
            free(outbox);
        }
    }
}
