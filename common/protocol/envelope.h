/* The fields of a job that say where it goes and when it expires. Reading them needs no model. */
#pragma once

#include <stdint.h>

#include "protocol/job_body.h"
#include "protocol/priority.h"

enum {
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
bool envelope_read(struct envelope *envelope, const struct job_body *body, int64_t published_ms,
                   struct error *error);
void envelope_free(struct envelope *envelope);
