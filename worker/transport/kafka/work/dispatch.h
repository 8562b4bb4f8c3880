/* Decides which of the claimed jobs are in the service. */
#pragma once

#include "transport/kafka/work/run.h"

/* Submits the jobs that wait and whose records are being acknowledged. But while some job is suspected of
 * killing workers, all others are withdrawn, so that a death can be laid at that job's listener alone.
 * With `in_order`, none passes an older job that is still being taken over. */
void dispatch_runs(struct runs *runs, bool in_order);
