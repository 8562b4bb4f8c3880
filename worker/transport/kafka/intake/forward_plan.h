/* Where each request in a range of offsets will be forwarded. The plan is committed, at the range's first
 * offset, before anything is forwarded. So a forward that is repeated after a crash goes to the same
 * partition with the same counter, and that partition's owner drops it as a duplicate. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "protocol/stored_format.h"

enum {
    MAX_PLAN_OFFSETS = 512,
    MAX_PLAN_TOPICS = 64
};

struct destination {
    const char *topic; /* a work topic; NULL for an offset that holds no request */
    int32_t partition;
    bool unknown_model;  /* the job goes there only to be rejected with model_not_found */
    const char *adapter; /* or NULL */
};

/* A zeroed plan is empty. */
struct forward_plan {
    int64_t first_offset;
    int64_t sender;
    int64_t first_counter; /* the counter rises with the offset */
    int count;             /* of offsets */
    struct destination destinations[MAX_PLAN_OFFSETS];
    char *topics[MAX_PLAN_TOPICS];   /* one is listed once for each adapter, and once for none */
    char *adapters[MAX_PLAN_TOPICS]; /* of those, or NULL */
    int topic_count;
    size_t written_bytes; /* an upper bound on the plan's JSON */
};

/* Empties the plan and moves it to `offset`. Its counters go on. */
void forward_plan_restart(struct forward_plan *plan, int64_t offset);

/* False when the plan has no room for a request at `offset`, which is past those that it has. */
bool forward_plan_add(struct forward_plan *plan, int64_t offset, struct destination destination);

bool forward_plan_has(const struct forward_plan *plan, int64_t offset);

json_t *forward_plan_write(const struct forward_plan *plan);

/* Fills a zeroed plan from the state that was stored for `offset` of a partition. False if that is NULL or
 * damaged: the plan is then empty, and has a new sender. */
bool forward_plan_read(struct forward_plan *plan, const json_t *state, int32_t partition, int64_t offset);

void forward_plan_free(struct forward_plan *plan);
