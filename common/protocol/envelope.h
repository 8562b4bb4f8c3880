/* The fields of a job that say where it goes and when it expires. Reading them needs no model. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "protocol/priority.h"

enum {
    MAX_JOB_BYTES = 8 << 20,
    MAX_ID_BYTES = 512,
    MAX_METADATA_BYTES = 64 << 10,
};

/* Owns its strings, which are valid UTF-8 without NULs, and NULL when absent. */
struct envelope {
    bool is_object; /* false when the record is no JSON object, or too large to read */
    char *id;
    char *model;
    char *reply_topic;       /* a legal Kafka topic name */
    int32_t reply_partition; /* -1 when absent */
    int64_t deadline_ms;     /* Unix time, the earlier of `deadline` and `timeout`; 0 for none */
    enum priority priority;
    char *metadata; /* a JSON object, as compact text */
};

/* On failure the envelope still has every field that was usable, so that the error can reach its reader. */
bool envelope_read(struct envelope *envelope, const char *body, size_t length, int64_t published_ms,
                   struct error *error);
void envelope_free(struct envelope *envelope);

/* The length of what Confluent's serializers put before a record's JSON: a zero, and a schema's id. Or 0. */
size_t envelope_frame_length(const char *body, size_t length);

/* Whether the job says `"stream": false`. */
bool envelope_is_unstreamed(const char *body, size_t length);
