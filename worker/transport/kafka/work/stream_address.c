#include "transport/kafka/work/stream_address.h"

#include <string.h>

#include "base/memory.h"

enum {
    MAX_ECHOED_HEADER_BYTES = 4096
};

static const char *const ECHOED_HEADERS[] = {"traceparent", "tracestate", "baggage", "x-request-id"};

static rd_kafka_headers_t *echoed_headers(const struct kafka_record *request) {
    rd_kafka_headers_t *echoed = NULL;
    for (size_t i = 0; request->headers && i < COUNT_OF(ECHOED_HEADERS); i++) {
        const void *value;
        size_t length;
        if (!rd_kafka_header_get_last(request->headers, ECHOED_HEADERS[i], &value, &length) &&
            length <= MAX_ECHOED_HEADER_BYTES) {
            echoed = echoed ? echoed : rd_kafka_headers_new(COUNT_OF(ECHOED_HEADERS));
            rd_kafka_header_add(echoed, ECHOED_HEADERS[i], -1, value, (ssize_t)length);
        }
    }
    return echoed;
}

struct address stream_address_of(const struct kafka_link *link, const struct forward *job,
                                 const struct kafka_record *request) {
    struct address address = {
        .topic = memory_copy_text(job->reply_topic ? job->reply_topic : link->topics[TOPIC_TOKENS]),
        .partition = job->reply_topic ? job->reply_partition : job->tokens_partition,
        .id = memory_copy_text(job->id),
        .headers = echoed_headers(request),
        .last_headers = request->headers ? rd_kafka_headers_copy(request->headers) : NULL,
    };
    forward_origin(address.origin, job);
    return address;
}

struct address stream_address_in_journal(const struct kafka_link *link, const struct forward *job) {
    struct address address = {
        .topic = memory_copy_text(link->topics[TOPIC_JOURNAL]),
        .id = memory_copy_text(job->id),
    };
    forward_origin(address.origin, job);
    return address;
}

size_t stream_address_send(const struct address *address, struct outbox *outbox, struct record *record) {
    record->id = address->id;
    record->origin = address->origin;
    struct buffer text = {0};
    record_write(&text, record);
    struct kafka_record sent = {address->id, strlen(address->id), text.data, text.length,
                                record->summary ? address->last_headers : address->headers};
    outbox_send(outbox, address->topic, address->partition, &sent);
    buffer_free(&text);
    return sent.value_length;
}

void stream_address_free(struct address *address) {
    free(address->topic);
    free(address->id);
    if (address->headers) {
        rd_kafka_headers_destroy(address->headers);
    }
    if (address->last_headers) {
        rd_kafka_headers_destroy(address->last_headers);
    }
}
