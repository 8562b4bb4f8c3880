/* Counts what a worker has to do, for operators and for routers. */
#pragma once

#include "transport/kafka/work/work.h"
#include "transport/kafka/work/work_partition.h"

struct work_status queue_stats_status(const struct runs *runs, const struct partition_list *partitions);

/* Fills a zeroed card. `slots` is how many sequences the engine runs at once. */
void queue_stats_report_load(struct load_report *load_report, const struct runs *runs,
                             const struct partition_list *partitions, int slots);
