#include "kafka/kafka_record.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"

enum {
    HEADER_OVERHEAD_BYTES = 32
};

struct kafka_record kafka_record_view(const rd_kafka_message_t *message) {
    struct kafka_record record = {message->key, message->key_len, message->payload, message->len, NULL};
    rd_kafka_message_headers(message, &record.headers);
    return record;
}

size_t kafka_record_wrapping_bytes(const struct kafka_record *record) {
    size_t bytes = record->key_length;
    const char *name;
    const void *value;
    size_t length;
    for (size_t i = 0;
         record->headers && !rd_kafka_header_get_all(record->headers, i, &name, &value, &length); i++) {
        bytes += HEADER_OVERHEAD_BYTES + strlen(name) + length;
    }
    return bytes;
}

struct kafka_record kafka_record_copy(const struct kafka_record *record) {
    struct kafka_record copy = *record;
    copy.key = record->key ? memory_copy(record->key, record->key_length) : NULL;
    copy.value = record->value ? memory_copy(record->value, record->value_length) : NULL;
    copy.headers = record->headers ? rd_kafka_headers_copy(record->headers) : NULL;
    return copy;
}

void kafka_record_free(struct kafka_record *copy) {
    free((char *)copy->key);
    free((char *)copy->value);
    if (copy->headers) {
        rd_kafka_headers_destroy(copy->headers);
    }
    *copy = (struct kafka_record){0};
}

rd_kafka_headers_t *kafka_record_headers_with(const struct kafka_record *record, const char *name,
                                              const char *value) {
    rd_kafka_headers_t *headers =
        record->headers ? rd_kafka_headers_copy(record->headers) : rd_kafka_headers_new(1);
    rd_kafka_header_add(headers, name, -1, value, -1);
    return headers;
}

void kafka_record_origin(char origin[ORIGIN_SIZE], int32_t partition, int64_t offset) {
    snprintf(origin, ORIGIN_SIZE, "%" PRId32 ":%" PRId64, partition, offset);
}
