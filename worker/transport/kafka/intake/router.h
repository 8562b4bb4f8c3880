/* Chooses the work partition of each job: its model's partitions take turns. */
#pragma once

#include "base/map.h"
#include "transport/kafka/intake/arrival.h"
#include "transport/kafka/intake/routes.h"

struct router {
    const struct kafka_link *link;
    const struct catalog *catalog;
    struct directory *directory;
    struct map turns; /* for each work topic, a uint32_t */
};

/* False while a lookup is pending. A job whose model is not served goes to this worker's own topic. */
bool router_choose(struct router *router, struct destination *destination, const struct arrival *arrival);

void router_free(struct router *router);
