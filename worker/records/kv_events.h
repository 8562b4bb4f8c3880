/* KV events as JSON. schemas/kv-events.schema.json describes them. */
#pragma once

#include "base/buffer.h"
#include "cache/cache_event.h"

struct kv_event_source {
    const char *worker;
    const char *model;
    const char *medium; /* the device's */
    int block_size;
    bool with_token_ids;
};

/* How many of the leading events, at least 1, make one event for readers: a chain of stored blocks, or a run
 * of removed ones. */
size_t kv_events_run_length(const struct cache_event *events, size_t count);

const char *kv_events_type(const struct cache_event *event);
const char *kv_events_medium(const struct kv_event_source *source, enum cache_tier tier);

/* Both add to `list`, which holds events with commas between. */
void kv_events_add(struct buffer *list, const struct kv_event_source *source,
                   const struct cache_event *events, size_t count);
void kv_events_add_cleared(struct buffer *list);

void kv_events_write_record(struct buffer *out, const struct kv_event_source *source, int64_t seq,
                            int64_t unix_ms, const struct buffer *list);
