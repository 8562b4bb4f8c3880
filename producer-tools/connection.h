/* A tool's first steps with Kafka. */
#pragma once

#include "transport/kafka/topics.h"

enum {
    SILENCE_MS = 3000,  /* after this a tool says what it waits for */
    REQUEST_MS = 10000, /* after this a broker counts as unreachable */
};

/* Blocks until a broker answers and the topic exists. */
bool connection_prepare(rd_kafka_t *client, const struct kafka_settings *settings, enum topic_kind kind,
                        struct error *error);
