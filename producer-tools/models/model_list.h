/* What `sluice models` lists. */
#pragma once

#include <librdkafka/rdkafka.h>

#include "registry/registry.h"
#include "settings/common_settings.h"

/* Counts the queues in Kafka, and the workers in Redis if it answers. */
bool model_list_print(const struct registry *registry, rd_kafka_t *client,
                      const struct common_settings *settings, bool as_json, struct error *error);
