/* What a partition gives to whoever reads it. */
#pragma once

#include <stdbool.h>

#include "kafka/kafka_record.h"

struct kafka_message {
    int32_t partition;
    int64_t offset;
    bool is_end; /* no record: the log ends at `offset` for now. Markers of transactions are passed over */
    struct kafka_record record;
    int64_t timestamp_ms;
    bool has_broker_time; /* the topic stamps records as it appends them; else their producer did */
};

/* Valid while `message` is, which is a record or the end of a partition. */
static inline struct kafka_message kafka_message_view(const rd_kafka_message_t *message) {
    struct kafka_message view = {.partition = message->partition, .offset = message->offset};
    if (message->err) {
        view.is_end = true;
        return view;
    }
    rd_kafka_timestamp_type_t type;
    view.record = kafka_record_view(message);
    view.timestamp_ms = rd_kafka_message_timestamp(message, &type);
    view.has_broker_time = type == RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME;
    return view;
}
