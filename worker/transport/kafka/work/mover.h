/* Load balancing after intake: routes this worker's waiting jobs again, and moves those that another worker
 * would start sooner. */
#pragma once

#include "transport/kafka/work/work_partition.h"

struct mover;

struct mover *mover_new(struct runs *runs);

/* Call it while there are jobs. It looks at them a few times a second. */
void mover_wake(struct mover *mover);

void mover_free(struct mover *mover);
