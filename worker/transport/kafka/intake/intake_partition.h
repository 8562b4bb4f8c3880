/* One partition of the requests topic. Over and over, it plans where its next requests go, commits the plan,
 * forwards them, and waits until all have arrived. */
#pragma once

#include <sys/queue.h>

#include "transport/kafka/intake/intake.h"
#include "transport/kafka/intake/router.h"

/* What the sources of an intake share. */
struct sources {
    const struct kafka_link *link;
    struct reply_policy policy;
    struct router router;
    struct watch *advance_timer; /* calls sources_advance */
    LIST_HEAD(, source) list;
    int64_t lost;
};

/* Does whatever each source of the `struct sources` can do now. */
void sources_advance(void *argument);

struct intake_status sources_status(const struct sources *sources);

/* Its context is the `struct sources`. */
extern const struct group_handler SOURCE_HANDLER;
