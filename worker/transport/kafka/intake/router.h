/* Finds each job's model, and asks the routing for a partition of that model's work topic. */
#pragma once

#include "base/map.h"
#include "fleet/routing/routing.h"
#include "transport/kafka/intake/arrival.h"
#include "transport/kafka/intake/forward_plan.h"

struct router {
    const struct kafka_link *link;
    const struct registry_client *registry_client;
    struct metadata_cache *metadata_cache;
    struct routing *routing;
    struct watch *on_answer;
    struct map topics; /* each model's struct work_topics */
};

/* Zeroed before the first router_choose, and not moved after it. */
struct route {
    struct destination destination;
    struct placement placement;
};

/* False while a lookup is pending. A job whose model is not served goes to this worker's own topic. */
bool router_choose(struct router *router, struct route *route, struct arrival *arrival);
void router_forget(struct router *router, struct route *route);

void router_free(struct router *router);
