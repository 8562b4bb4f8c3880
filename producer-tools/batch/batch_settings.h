/* What `sluice batch` was asked to do. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "kafka/client.h"

struct batch_settings {
    const struct kafka_settings *kafka;
    const char *input;      /* NULL for standard input */
    const char *input_name; /* for messages */
    const char *output;
    char delimiter;        /* if the output's name asks for CSV, else 0 */
    const char *template;  /* or NULL */
    const char *id_column; /* or NULL */
    json_t *fields;        /* the job fields that were given as flags */
    json_t *keep;          /* an array of columns, or NULL */
    int64_t limit;
    int64_t window;
    bool keep_all;
    bool has_schema;
    bool raw;
    bool ordered;
    bool retry_failed;
    bool cancel;
};
