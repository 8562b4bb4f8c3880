/* Reads back what was published to a topic, in no consumer group. */
#pragma once

#include <stdint.h>

#include "kafka/client.h"

/* Blocks, and visits every record from the Unix time `since_ms` up to the topic's present end. */
bool request_scan(const struct kafka_settings *settings, const char *topic, int64_t since_ms,
                  void (*visit)(void *context, const rd_kafka_message_t *message), void *context,
                  struct error *error);
