#include "transport/kafka/intake/router.h"

#include <string.h>

#include "base/memory.h"

static const char *topic_of(struct router *router, const char *model, enum priority priority) {
    struct work_topics *topics = map_get(&router->topics, model, strlen(model));
    if (!topics) {
        topics = memory_new(1, sizeof *topics);
        *topics = work_topics_of(router->link->settings->namespace, model);
        map_put(&router->topics, model, strlen(model), topics);
    }
    return topics->names[priority];
}

static int count_partitions(struct router *router, const char *model, const struct arrival *arrival) {
    return metadata_cache_partition_count(router->metadata_cache, topic_of(router, model, arrival->priority),
                                          1, arrival->taken_us);
}

static bool ask(struct router *router, struct route *route, const struct arrival *arrival) {
    const char *model = registry_client_resolve(router->registry_client, arrival->model);
    int count = model ? count_partitions(router, model, arrival) : TOPIC_MISSING;
    bool unknown_model = count == TOPIC_MISSING;
    const char *adapter =
        unknown_model ? NULL : registry_client_resolve_adapter(router->registry_client, arrival->model);
    if (unknown_model) {
        model = router->link->model;
        count = count_partitions(router, model, arrival);
    }
    const char *topic = topic_of(router, model, arrival->priority);
    if (count == TOPIC_MISSING) {
        kafka_link_fail_write(router->link, topic, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    }
    if (count <= 0) {
        return false;
    }
    route->destination =
        (struct destination){.topic = topic, .unknown_model = unknown_model, .adapter = adapter};
    route->placement = (struct placement){
        .model = model,
        .adapter = adapter,
        .priority = arrival->priority,
        .partition_count = count,
        .on_answer = router->on_answer,
    };
    bool will_run = !unknown_model && !arrival->forward.rejection;
    routing_ask(router->routing, &route->placement, will_run ? arrival->record.value : "",
                will_run ? arrival->record.value_length : 0);
    return true;
}

bool router_choose(struct router *router, struct route *route, struct arrival *arrival) {
    if ((!route->destination.topic && !ask(router, route, arrival)) || route->placement.pending) {
        return false;
    }
    route->destination.partition = route->placement.partition;
    arrival->forward.load = route->placement.load;
    return true;
}

void router_forget(struct router *router, struct route *route) {
    routing_forget(router->routing, &route->placement);
}

static void free_topics(void *topics) {
    work_topics_free(topics);
    free(topics);
}

void router_free(struct router *router) {
    map_free(&router->topics, free_topics);
}
