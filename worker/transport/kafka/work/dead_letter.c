#include "transport/kafka/work/dead_letter.h"

void dead_letter_send(const struct kafka_link *link, struct outbox *outbox,
                      const struct kafka_record *request, const char *reason) {
    struct kafka_record dead_letter = *request;
    dead_letter.headers = kafka_record_headers_with(request, "sluice-error", reason);
    outbox_send(outbox, link->topics[TOPIC_DEAD_LETTERS], RD_KAFKA_PARTITION_UA, &dead_letter);
    rd_kafka_headers_destroy(dead_letter.headers);
}
