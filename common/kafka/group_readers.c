#include "kafka/group_readers.h"

#include <string.h>

/* A consumer for each group, which never joins it. The admin call for any group's commits would need only one
 * client, but it can abort the process when a broker restarts (librdkafka's #3663 and #5040), and it
 * does not follow a group that moves to another broker. */
static rd_kafka_t *consumer_of(struct group_readers *readers, const char *group) {
    rd_kafka_t *consumer = map_get(&readers->consumers, group, strlen(group));
    if (!consumer) {
        const char *const defaults[] = {"group.id", group, NULL};
        consumer = kafka_client_new(readers->settings, RD_KAFKA_CONSUMER, defaults, 0, &(struct error){0});
    }
    if (consumer) {
        map_put(&readers->consumers, group, strlen(group), consumer);
    }
    return consumer;
}

static void destroy_consumer(void *consumer) {
    rd_kafka_destroy_flags(consumer, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
}

void group_readers_free(struct group_readers *readers) {
    map_free(&readers->consumers, destroy_consumer);
}

/* Without the right there is no coordinator to ask, and only the consumer's own queue says why. */
static bool take_denial(rd_kafka_t *consumer) {
    kafka_client_discard_errors(consumer);
    rd_kafka_queue_t *queue = rd_kafka_queue_get_consumer(consumer);
    bool is_denied = false;
    for (rd_kafka_event_t *event; (event = rd_kafka_queue_poll(queue, 0)); rd_kafka_event_destroy(event)) {
        is_denied |= rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
    }
    rd_kafka_queue_destroy(queue);
    return is_denied;
}

rd_kafka_resp_err_t group_readers_read(struct group_readers *readers, const char *group,
                                       rd_kafka_topic_partition_list_t *list, int timeout_ms) {
    rd_kafka_t *consumer = consumer_of(readers, group);
    if (!consumer) {
        return RD_KAFKA_RESP_ERR__FAIL;
    }
    rd_kafka_resp_err_t code = rd_kafka_committed(consumer, list, timeout_ms);
    for (int i = 0; !code && i < list->cnt; i++) {
        code = list->elems[i].err;
    }
    return take_denial(consumer) ? RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED : code;
}
