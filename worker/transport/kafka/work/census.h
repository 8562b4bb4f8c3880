/* Counts what a worker has to do, for operators and for routers. */
#pragma once

#include "transport/kafka/work/partition.h"
#include "transport/kafka/work/work.h"

struct work_status census_status(const struct runs *runs, const struct partition_list *partitions);

/* Fills a zeroed card. `slots` is how many sequences the engine runs at once. */
void census_card(struct card *card, const struct runs *runs, const struct partition_list *partitions,
                 int slots);
