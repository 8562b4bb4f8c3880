/* Decides which of the jobs that are read ahead to claim: only a few more than the engine has room for, so
 * that the backlog stays in Kafka. */
#pragma once

#include "transport/kafka/work/partition.h"

/* `slots` is how many sequences the engine runs at once. */
void claim_jobs(struct runs *runs, const struct partition_list *partitions, int slots);
