/* The cancel requests from the control topic. They are kept, so that they also apply to jobs that are still
 * queued in Kafka. */
#pragma once

#include "kafka/forward_header.h"

/* At least this many of the latest are remembered. */
enum {
    REMEMBERED_CANCELS = 100000
};

struct cancels;

struct cancels *cancels_new(void);
void cancels_free(struct cancels *cancels);

/* Adds a record of the control topic. False if it is not a cancel request. */
bool cancels_add(struct cancels *cancels, const char *value, size_t length, int64_t timestamp_ms);

bool cancels_cover(const struct cancels *cancels, const struct forward *job);
