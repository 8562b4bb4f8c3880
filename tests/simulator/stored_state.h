/* What the fleet has stored in Kafka, and so can know after every worker is gone. No design can notice a loss
 * that leaves no trace, so the faults and the checker ask here which losses are of that kind. */
#pragma once

#include "tests/simulator/clients.h"

enum stored_state {
    KNOWS_NOTHING,     /* no worker has been at the partition */
    KNOWS_PARTITION,   /* but has seen no record of it */
    KNOWS_LOG,         /* and has */
    KNOWS_EARLIER_LOG, /* the last record seen was of a topic that has been deleted since */
};

/* Of a partition of the requests or of a work topic. */
enum stored_state stored_state_of(const struct log *log);

/* Whether the job is listed as unfinished, without the note that its stream has begun. */
bool stored_state_lacks_stream(const struct client_job *job);
