#include "kafka/link.h"

#include "base/memory.h"
#include "kafka/producer.h"

bool kafka_link_open(struct kafka_link *link, struct error *error) {
    for (int kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        link->topics[kind] = topic_name(link->settings->namespace, kind);
    }
    link->producer = link->is_read_only ? NULL : producer_new(link, error);
    return link->is_read_only || link->producer;
}

void kafka_link_close(struct kafka_link *link) {
    if (link->producer) {
        producer_free(link->producer);
    }
    for (int kind = 0; kind < TOPIC_KIND_COUNT; kind++) {
        free(link->topics[kind]);
    }
}

void kafka_link_fail(const struct kafka_link *link, const struct error *error) {
    link->on_failure(link->context, error);
}

void kafka_link_fail_write(const struct kafka_link *link, const char *topic, rd_kafka_resp_err_t refusal) {
    struct error error;
    error_set(&error, ERROR_SETUP, "cannot write to %s (%s): check that it exists, and our rights to it",
              topic, rd_kafka_err2str(refusal));
    kafka_link_fail(link, &error);
}

void kafka_link_fail_newer(const struct kafka_link *link, const char *what) {
    struct error error;
    error_set(&error, ERROR_SETUP, "%s was written by a later version of Sluice: upgrade this worker", what);
    kafka_link_fail(link, &error);
}
