/* What workers leave in Kafka for each other is a JSON object whose "v" is the version of its format. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"

enum {
    STORED_VERSION = 1
};

enum stored_status {
    STORED_READ,
    STORED_FOREIGN, /* not ours, or damaged */
    STORED_NEWER,   /* a later release wrote it; to go on without it could lose jobs */
};

/* On STORED_READ the caller owns `*object`. */
enum stored_status stored_read(json_t **object, const char *text, size_t length);

/* The same for a format that has reached a later version. */
enum stored_status stored_read_up_to(json_t **object, const char *text, size_t length, int latest_version);

/* Adds the version, appends the text, and releases `object`. */
void stored_write(struct buffer *out, json_t *object);

/* Whether a stored offset, counter or time is one that can safely be counted on from. */
static inline bool stored_is_count(json_int_t value) {
    return value >= 0 && value < (json_int_t)1 << 60;
}
