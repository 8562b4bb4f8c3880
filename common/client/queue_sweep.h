/* Waits, on a thread of its own, until the workers are past every job that had left the requests topic when
 * the sweep began. A job among those whose stream has still not ended never will: retention or a deleted
 * topic has removed it, or its answer.
 *
 * It reads only offsets, for which it needs the right to Describe the groups and the work topics. */
#pragma once

#include "kafka/client.h"

enum sweep_state {
    SWEEP_RUNNING,
    SWEEP_ENDED,
    SWEEP_IMPOSSIBLE, /* a right is missing */
};

struct queue_sweep;

struct queue_sweep *queue_sweep_new(const struct kafka_settings *settings);

/* Waits for a request that is under way. Takes NULL. */
void queue_sweep_free(struct queue_sweep *sweep);

/* Not while one is running. It does not wait for work partitions with no record since `since_ms`, a Unix time
 * by the brokers' clock: so a model whose workers are gone does not hold it up for ever. */
void queue_sweep_start(struct queue_sweep *sweep, int64_t since_ms);

/* Makes a sweep that is running end soon, having shown nothing. */
void queue_sweep_abandon(struct queue_sweep *sweep);

enum sweep_state queue_sweep_state(const struct queue_sweep *sweep);

/* Once it has ended: whether it has waited for the job at this place of the requests topic. Either number
 * may be -1, for unknown; and the offset RD_KAFKA_OFFSET_INVALID, if an acknowledgement lacked it. */
bool queue_sweep_covers(const struct queue_sweep *sweep, int32_t partition, int64_t offset);

/* Once it is impossible. */
const char *queue_sweep_problem(const struct queue_sweep *sweep);
