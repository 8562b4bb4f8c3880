/* Admission control: which jobs this worker claims from Kafka, and which of those it submits to the service.
 *
 * A worker claims only a few more jobs than its engine runs; the rest wait in Kafka.
 *
 * A job is parked while its destination is blocked: the broker of its reply partition acknowledges nothing.
 * It stays in the ledger, but does not count against the capacity, so it holds up no job behind it. Its body
 * is freed, and fetched from the work topic again when it can go on. */
#pragma once

#include "transport/kafka/work/work_partition.h"

/* Before the other two. */
void admission_park(struct runs *runs);

/* Submits the waiting jobs whose records are being acknowledged. But while a job is in poison isolation, all
 * others are withdrawn, so that a crash can be blamed on that job alone. With `in_order`, no job overtakes an
 * older one that is still being taken over. */
void admission_submit(struct runs *runs, bool in_order);

/* Claims jobs, the oldest first, and resumes parked ones, up to each priority's capacity. */
void admission_claim(struct runs *runs);
