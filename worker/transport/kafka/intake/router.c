#include "transport/kafka/intake/router.h"

#include <string.h>

#include "base/memory.h"

static int32_t next_turn(struct router *router, const char *topic, int partition_count) {
    uint32_t *turn = map_get(&router->turns, topic, strlen(topic));
    if (!turn) {
        turn = memory_new(1, sizeof *turn);
        map_put(&router->turns, topic, strlen(topic), turn);
    }
    return (int32_t)((*turn)++ % partition_count);
}

bool router_choose(struct router *router, struct destination *destination, const struct arrival *arrival) {
    const char *topic = catalog_work_topic(router->catalog, arrival->model);
    int count =
        topic ? directory_partition_count(router->directory, topic, 1, arrival->taken_us) : TOPIC_MISSING;
    destination->unknown_model = count == TOPIC_MISSING;
    if (destination->unknown_model) {
        topic = router->link->work_topic;
        count = directory_partition_count(router->directory, topic, 1, arrival->taken_us);
    }
    if (count == TOPIC_MISSING) {
        kafka_link_fail_write(router->link, topic, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    }
    if (count <= 0) {
        return false;
    }
    destination->topic = topic;
    destination->partition = next_turn(router, topic, count);
    return true;
}

void router_free(struct router *router) {
    map_free(&router->turns, free);
}
