#include "kafka/forward_header.h"

#include <endian.h>
#include <event2/util.h>
#include <string.h>

#include "base/digest.h"
#include "base/memory.h"

static const char HEADER[] = "sluice-forward";

enum {
    SENDER_BITS = 44
};

/* The top bit is set, since senders of format version 1 are small numbers. */
int64_t forward_new_sender(void) {
    uint64_t random;
    evutil_secure_rng_get_bytes(&random, sizeof random);
    return (int64_t)(random >> (64 - SENDER_BITS) | (uint64_t)1 << (SENDER_BITS - 1));
}

void forward_origin(char origin[ORIGIN_SIZE], const struct forward *forward) {
    kafka_record_origin(origin, forward->source, forward->offset);
}

uint64_t forward_default_seed(const struct forward *forward) {
    char origin[ORIGIN_SIZE];
    forward_origin(origin, forward);
    uint64_t published_ms = htole64(forward->published_ms);
    struct digester *digester = digester_new();
    digester_add_field(digester, "origin", origin, strlen(origin));
    digester_add_field(digester, "published", &published_ms, sizeof published_ms);
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    uint64_t seed;
    memcpy(&seed, digest.bytes, sizeof seed);
    return le64toh(seed) >> 11;
}

rd_kafka_headers_t *forward_attach(const struct forward *forward, const struct kafka_record *request) {
    const char *code = forward->rejection ? error_code_name(forward->rejection) : NULL;
    /* clang-format off */
    json_t *object = json_pack("{si sI sI sI si sI sI sI ss ss* ss* ss* si si ss* ss* sb}",
        "source", forward->source,
        "offset", (json_int_t)forward->offset,
        "sender", (json_int_t)forward->sender,
        "counter", (json_int_t)forward->counter,
        "moves", forward->moves,
        "load", (json_int_t)forward->load,
        "published_ms", (json_int_t)forward->published_ms,
        "deadline_ms", (json_int_t)forward->deadline_ms,
        "id", forward->id,
        "adapter", forward->adapter,
        "metadata", forward->metadata,
        "reply_topic", forward->reply_topic,
        "reply_partition", forward->reply_partition,
        "tokens_partition", forward->tokens_partition,
        "rejection", code,
        "reason", forward->reason,
        "dead_letter", forward->dead_letter);
    /* clang-format on */
    if (forward->stamped_ms > 0) {
        json_object_set_new(object, "stamped_ms", json_integer(forward->stamped_ms));
    }
    if (forward->is_rerouted) {
        json_object_set_new(object, "detoured", json_true());
    }
    struct buffer text = {0};
    stored_write(&text, object);
    rd_kafka_headers_t *headers = kafka_record_headers_with(request, HEADER, text.data);
    buffer_free(&text);
    return headers;
}

void forward_send(const struct forward *forward, const struct kafka_record *request, struct outbox *outbox,
                  const char *topic, int32_t partition) {
    struct kafka_record record = *request;
    record.headers = forward_attach(forward, request);
    outbox_send(outbox, topic, partition, &record);
    rd_kafka_headers_destroy(record.headers);
}

static bool unpack(struct forward *forward, json_t *object) {
    struct forward read = {0};
    const char *code = NULL;
    int dead_letter = 0;
    /* clang-format off */
    int failed = json_unpack(object, "{si sI sI sI si sI sI s?I sI ss s?s s?s s?s si si s?s s?s sb}",
        "source", &read.source,
        "offset", &read.offset,
        "sender", &read.sender,
        "counter", &read.counter,
        "moves", &read.moves,
        "load", &read.load,
        "published_ms", &read.published_ms,
        "stamped_ms", &read.stamped_ms,
        "deadline_ms", &read.deadline_ms,
        "id", &read.id,
        "adapter", &read.adapter,
        "metadata", &read.metadata,
        "reply_topic", &read.reply_topic,
        "reply_partition", &read.reply_partition,
        "tokens_partition", &read.tokens_partition,
        "rejection", &code,
        "reason", &read.reason,
        "dead_letter", &dead_letter);
    /* clang-format on */
    if (failed || ((code || dead_letter) && !read.reason)) {
        return false;
    }
    *forward = read;
    forward->id = memory_copy_text(read.id);
    forward->adapter = memory_copy_text(read.adapter);
    forward->metadata = memory_copy_text(read.metadata);
    forward->reply_topic = memory_copy_text(read.reply_topic);
    forward->reason = memory_copy_text(read.reason);
    forward->rejection = code ? error_code_named(code) : ERROR_NONE;
    forward->dead_letter = dead_letter;
    forward->is_rerouted = json_is_true(json_object_get(object, "detoured"));
    return true;
}

/* Ours is the last header of its name: one that the request brought along is never believed. */
enum stored_status forward_detach(struct forward *forward, struct kafka_record *record) {
    const void *text;
    size_t length;
    if (!record->headers || rd_kafka_header_get_last(record->headers, HEADER, &text, &length)) {
        return STORED_FOREIGN;
    }
    json_t *object;
    enum stored_status status = stored_read(&object, text, length);
    if (status == STORED_READ && !unpack(forward, object)) {
        status = STORED_FOREIGN;
    }
    json_decref(object);
    rd_kafka_header_remove(record->headers, HEADER);
    return status;
}

void forward_free(struct forward *forward) {
    free(forward->id);
    free(forward->adapter);
    free(forward->metadata);
    free(forward->reply_topic);
    free(forward->reason);
    *forward = (struct forward){0};
}
