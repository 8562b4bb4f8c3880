/* Decides which jobs take up room in this worker: only a few more than the engine runs, so that the backlog
 * stays in Kafka.
 *
 * A job whose reader's broker is away is parked. It stays in the ledger, but counts for nothing, and its body
 * is read from the work topic again when there is room for it. So it holds up no job behind it. */
#pragma once

#include "transport/kafka/work/work_partition.h"

enum {
    MAX_CLAIMED_BYTES = 32 << 20 /* of each priority */
};

/* Before jobs are dispatched. */
void claims_park(struct runs *runs);

/* `slots` is how many sequences the engine runs at once. */
void claims_fill(struct runs *runs, const struct partition_list *partitions, int slots);
