#include "protocol/envelope.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "protocol/field_values.h"

/* Into a `char *`, which it replaces. */
static bool read_name(void *out, const struct field *field, const struct json_slice *value,
                      struct error *error) {
    char **name = out;
    struct buffer text = {0};
    bool usable = json_slice_append_string(&text, value) ||
                  error_set(error, ERROR_INVALID_REQUEST,
                            "%s has half of a surrogate pair, which is no Unicode character", field->name);
    buffer_truncate(&text, 0);
    usable = usable && field_read_text(&text, field, value, error);
    if (usable && strlen(buffer_text(&text)) != text.length) {
        usable = error_set(error, ERROR_INVALID_REQUEST, "%s must not contain a NUL character", field->name);
    }
    if (usable) {
        free(*name);
        *name = memory_copy_text(text.data);
    }
    buffer_free(&text);
    return usable;
}

static bool read_topic(void *out, const struct field *field, const struct json_slice *value,
                       struct error *error) {
    char *topic = NULL;
    if (!read_name(&topic, field, value, error)) {
        return false;
    }
    if (topic[strspn(topic, TOPIC_CHARACTERS)] != '\0' || strcmp(topic, ".") == 0 ||
        strcmp(topic, "..") == 0) {
        free(topic);
        return error_set(error, ERROR_INVALID_REQUEST,
                         "%s must be a Kafka topic name, of ASCII letters, digits, '.', '_' and '-'",
                         field->name);
    }
    *(char **)out = topic;
    return true;
}

static bool read_milliseconds(void *out, const struct field *field, const struct json_slice *value,
                              struct error *error) {
    (void)field;
    (void)error;
    *(int64_t *)out = llroundl(json_slice_number(value) * 1000);
    return true;
}

static bool read_metadata(void *out, const struct field *field, const struct json_slice *value,
                          struct error *error) {
    struct buffer compact = {0};
    json_t *tree = NULL;
    bool usable = value->values <= MAX_METADATA_BYTES;
    if (usable) {
        json_slice_append_compact(&compact, value);
        usable = compact.length <= MAX_METADATA_BYTES;
    }
    if (!usable) {
        error_set(error, ERROR_INVALID_REQUEST, "%s is larger than %d bytes", field->name,
                  MAX_METADATA_BYTES);
    }

    /* It goes into a record as it is, and whoever reads that record must be able to parse it. */
    usable = usable && field_read_tree(&tree, field, value, error);
    if (usable) {
        *(char **)out = memory_copy_text(compact.data);
    }
    json_decref(tree);
    buffer_free(&compact);
    return usable;
}

/* vLLM's clients send 0, its default. */
static bool read_priority(void *out, const struct field *field, const struct json_slice *value,
                          struct error *error) {
    if (json_slice_type(value) != JSON_STRING) {
        return true;
    }
    bool batch = json_slice_is_word(value, "batch");
    *(enum priority *)out = batch ? PRIORITY_BATCH : PRIORITY_INTERACTIVE;
    return batch || json_slice_is_word(value, "interactive") ||
           error_set(error, ERROR_INVALID_REQUEST, "%s must be \"interactive\" or \"batch\"", field->name);
}

static bool check_deadline_unit(const struct json_slice *deadline, struct error *error) {
    if (json_slice_type(deadline) == JSON_REAL &&
        json_slice_number(deadline) > JOB_FIELDS[FIELD_DEADLINE].maximum) {
        return error_set(error, ERROR_INVALID_REQUEST,
                         "deadline must be Unix time in seconds; %.19Lg looks like milliseconds",
                         json_slice_number(deadline));
    }
    return true;
}

static bool read_fields(struct envelope *envelope, const struct json_slice *values, int64_t published_ms,
                        struct error *error) {
    int64_t deadline_ms = INT64_MAX;
    int64_t timeout_ms = -1;
    const struct binding bindings[] = {
        {FIELD_CUSTOM_ID, read_name, &envelope->id},
        {FIELD_ID, read_name, &envelope->id},
        {FIELD_MODEL, read_name, &envelope->model},
        {FIELD_REPLY_TOPIC, read_topic, &envelope->reply_topic},
        {FIELD_REPLY_PARTITION, field_read_int32, &envelope->reply_partition},
        {FIELD_DEADLINE, read_milliseconds, &deadline_ms},
        {FIELD_TIMEOUT, read_milliseconds, &timeout_ms},
        {FIELD_METADATA, read_metadata, &envelope->metadata},
        {FIELD_PRIORITY, read_priority, &envelope->priority},
    };
    bool all_read = field_read_all(bindings, COUNT_OF(bindings), values, error);
    if (timeout_ms >= 0) {
        deadline_ms = MIN(deadline_ms, published_ms + timeout_ms);
    }
    if (deadline_ms != INT64_MAX) {
        envelope->deadline_ms = MAX(deadline_ms, 1); /* 0 would mean none */
    }
    return check_deadline_unit(&values[FIELD_DEADLINE], error) && all_read;
}

bool envelope_read(struct envelope *envelope, const struct job_body *body, int64_t published_ms,
                   struct error *error) {
    *envelope = (struct envelope){.is_object = !body->fault, .reply_partition = -1};
    struct members members = {.field_count = ENVELOPE_FIELD_COUNT};
    bool found = members_find(&members, body, error);
    return read_fields(envelope, members.values, published_ms, error) && found;
}

void envelope_free(struct envelope *envelope) {
    free(envelope->id);
    free(envelope->model);
    free(envelope->reply_topic);
    free(envelope->metadata);
    *envelope = (struct envelope){.reply_partition = -1};
}
