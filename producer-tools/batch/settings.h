/* What `sluice batch` was asked to do. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "transport/kafka/client.h"

struct batch_settings {
    const struct kafka_settings *kafka;
    const char *input;
    const char *output;
    const char *template;  /* or NULL */
    const char *id_column; /* or NULL */
    json_t *fields;        /* the job fields that were given as flags */
    int64_t limit;
    int64_t window;
    bool raw;
    bool ordered;
    bool retry_failed;
    bool cancel;
};
