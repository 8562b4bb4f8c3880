#include "transport/kafka/intake/arrival.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "protocol/envelope.h"

enum {
    MAX_KEY_AND_HEADER_BYTES = 64 << 10
};

void arrival_reject(struct arrival *arrival, const struct error *error) {
    if (!arrival->forward.rejection) {
        arrival->forward.rejection = error->code;
        arrival->forward.reason = memory_copy_text(error->message);
    }
}

/* A key that is not text, such as a serialised number, cannot name a stream. */
static char *default_id(const struct arrival *arrival) {
    const char *key = arrival->message->record.key;
    size_t length = arrival->message->record.key_length;
    if (length > 0 && length <= MAX_ID_BYTES && text_is_valid(key, length) && !memchr(key, '\0', length)) {
        return memory_copy(key, length);
    }
    char origin[ORIGIN_SIZE];
    forward_origin(origin, &arrival->forward);
    return memory_copy_text(origin);
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool check_reply_topic(const char *topic, const struct kafka_link *link,
                              const struct reply_policy *policy, struct error *error) {
    if (topic_is_reserved(link->settings->namespace, topic)) {
        return error_set(error, ERROR_INVALID_REQUEST, "reply_topic \"%s\" is one of Sluice's own topics",
                         topic);
    }
    const char *tokens_topic = link->topics[TOPIC_TOKENS];
    bool allowed = starts_with(topic, tokens_topic) && strchr(".", topic[strlen(tokens_topic)]);
    for (size_t i = 0; i < policy->count; i++) {
        allowed = allowed || starts_with(topic, policy->prefixes[i]);
    }
    return allowed ||
           error_set(
               error, ERROR_INVALID_REQUEST,
               "reply_topic \"%s\" must begin with \"%s.\", or with a prefix that --allow-reply-topic allows",
               topic, tokens_topic);
}

static void drop_reply_topic(struct arrival *arrival, const struct error *error) {
    arrival_reject(arrival, error);
    free(arrival->forward.reply_topic);
    arrival->forward.reply_topic = NULL;
}

void arrival_read(struct arrival *arrival, struct kafka_message *message, const struct kafka_link *link,
                  const struct reply_policy *policy) {
    *arrival = (struct arrival){.message = message, .taken_us = clock_monotonic_us()};
    struct forward *forward = &arrival->forward;
    forward->source = message->partition;
    forward->offset = message->offset;
    forward->published_ms =
        message->has_broker_time ? message->timestamp_ms : producer_now_ms(link->producer);
    forward->stamped_ms = message->has_broker_time ? 0 : MAX(message->timestamp_ms, 0);
    const struct kafka_record *record = &message->record;

    struct envelope envelope;
    struct error error;
    arrival->body = job_body_borrow(record->value, record->value_length);
    if (!envelope_read(&envelope, arrival->body, forward->published_ms, &error)) {
        arrival_reject(arrival, &error);
        forward->dead_letter = !envelope.is_object;
    }
    const char *tokens_topic = link->topics[TOPIC_TOKENS];
    bool names_partition = envelope.reply_partition >= 0;
    arrival->model = memory_copy_text(envelope.model);
    arrival->priority = envelope.priority;
    forward->id = envelope.id ? memory_copy_text(envelope.id) : default_id(arrival);
    forward->metadata = memory_copy_text(envelope.metadata);
    forward->deadline_ms = envelope.deadline_ms;
    forward->reply_topic =
        memory_copy_text(!envelope.reply_topic && names_partition ? tokens_topic : envelope.reply_topic);
    forward->reply_partition = envelope.reply_partition;
    envelope_free(&envelope);

    arrival->record = *record;
    size_t wrapping_bytes = kafka_record_wrapping_bytes(&arrival->record);
    arrival->bytes = record->value_length + wrapping_bytes;
    if (wrapping_bytes > MAX_KEY_AND_HEADER_BYTES) {
        error_set(&error, ERROR_INVALID_REQUEST, "the record's key and headers have more than %d bytes",
                  MAX_KEY_AND_HEADER_BYTES);
        arrival_reject(arrival, &error);
        arrival->record = (struct kafka_record){.value = record->value, .value_length = record->value_length};
    }
    if (forward->reply_topic && !check_reply_topic(forward->reply_topic, link, policy, &error)) {
        drop_reply_topic(arrival, &error);
    }
}

static bool place_reply(struct arrival *arrival, struct metadata_cache *metadata_cache) {
    struct forward *forward = &arrival->forward;
    int wanted = MAX(MIN(forward->reply_partition, INT32_MAX - 1), 0) + 1;
    int count =
        metadata_cache_partition_count(metadata_cache, forward->reply_topic, wanted, arrival->taken_us);
    struct error error;
    if (count == METADATA_CACHE_PENDING) {
        return false;
    }
    if (count == TOPIC_MISSING) {
        error_set(&error, ERROR_INVALID_REQUEST,
                  "reply_topic \"%s\" does not exist, or the worker has no rights to it: create it first",
                  forward->reply_topic);
        drop_reply_topic(arrival, &error);
    } else if (count < wanted) {
        error_set(&error, ERROR_INVALID_REQUEST, "reply_partition must be below %d, the partitions of \"%s\"",
                  count, forward->reply_topic);
        drop_reply_topic(arrival, &error);
    } else if (forward->reply_partition < 0) {
        forward->reply_partition = topic_partition_of(forward->id, strlen(forward->id), count);
    }
    return true;
}

bool arrival_place_stream(struct arrival *arrival, const struct kafka_link *link,
                          struct metadata_cache *metadata_cache) {
    struct forward *forward = &arrival->forward;
    int count =
        metadata_cache_partition_count(metadata_cache, link->topics[TOPIC_TOKENS], 1, arrival->taken_us);
    if (count == TOPIC_MISSING) {
        kafka_link_fail_write(link, link->topics[TOPIC_TOKENS], RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    }
    if (count <= 0) {
        return false;
    }
    forward->tokens_partition = topic_partition_of(forward->id, strlen(forward->id), count);
    return !forward->reply_topic || place_reply(arrival, metadata_cache);
}

void arrival_free(struct arrival *arrival) {
    job_body_free(arrival->body);
    fetched_message_free(arrival->message);
    forward_free(&arrival->forward);
    free(arrival->model);
}
