/* Linked into a copy of the sluice command with --wrap. With the variable FAIL_PRODUCER, its producer fails
 * for good at its first job, as librdkafka 2.0.2's may when a broker restarts. That job is reported as
 * refused although the broker has it. */
#include <stdlib.h>

#include "kafka/client.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker fixes these names. */
#define WRAPPED(function) __typeof__(function) __real_##function, __wrap_##function
WRAPPED(kafka_client_new);
WRAPPED(rd_kafka_event_message_next);

static rd_kafka_t *producer;

rd_kafka_t *__wrap_kafka_client_new(const struct kafka_settings *settings, rd_kafka_type_t type,
                                    const char *const *defaults, int events, struct error *error) {
    rd_kafka_t *client = __real_kafka_client_new(settings, type, defaults, events, error);
    if (type == RD_KAFKA_PRODUCER) {
        producer = client;
    }
    return client;
}

const rd_kafka_message_t *__wrap_rd_kafka_event_message_next(rd_kafka_event_t *event) {
    static bool has_struck;
    rd_kafka_message_t *report = (rd_kafka_message_t *)__real_rd_kafka_event_message_next(event);
    if (report && report->key_len > 0 && !has_struck && getenv("FAIL_PRODUCER")) {
        has_struck = true;
        report->err = RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
        rd_kafka_test_fatal_error(producer, report->err, "FAIL_PRODUCER");
    }
    return report;
}
/* NOLINTEND(bugprone-reserved-identifier) */
