/* The plan of where each of a run of requests will be forwarded. It is committed, as the metadata of the
 * run's first offset, before any is: a forward that a crash makes intake repeat lands on the same partition
 * with the same counter, and that partition's owner drops it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "protocol/stored.h"

enum {
    MAX_ROUTES_OFFSETS = 512,
    MAX_ROUTES_TOPICS = 64
};

struct destination {
    const char *topic; /* a work topic; NULL for an offset that holds no request */
    int32_t partition;
    bool unknown_model;  /* the topic's workers are only to answer that the job's model is not served */
    const char *adapter; /* or NULL */
};

/* A zeroed plan is empty. */
struct routes {
    int64_t first_offset;
    int64_t first_counter; /* the counter rises with the offset */
    int count;             /* of offsets */
    struct destination destinations[MAX_ROUTES_OFFSETS];
    char *topics[MAX_ROUTES_TOPICS];   /* one is listed once for each adapter, and once for none */
    char *adapters[MAX_ROUTES_TOPICS]; /* of those, or NULL */
    int topic_count;
    size_t written_bytes; /* at most */
};

/* Empties the plan and moves it to `offset`. Counters follow the clock, so that they still rise when the
 * commit is lost, as when the topic is made anew. */
void routes_restart(struct routes *routes, int64_t offset, int64_t unix_us);

/* False when the plan has no room for a request at `offset`, which is past those that it has. */
bool routes_add(struct routes *routes, int64_t offset, struct destination destination);

bool routes_has(const struct routes *routes, int64_t offset);

void routes_write(struct buffer *out, const struct routes *routes);

/* Fills a zeroed plan from the metadata committed at `offset`. It stays empty unless the status is
 * STORED_READ. */
enum stored_status routes_read(struct routes *routes, const char *metadata, int64_t offset);

void routes_free(struct routes *routes);
