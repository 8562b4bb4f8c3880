/* KV events in vLLM's format: the msgpack array [time, events, rank]. */
#pragma once

#include "records/kv_events.h"

/* Both append a whole batch. Stored blocks always have their token ids. */
void zmq_batch_write(struct buffer *out, const struct kv_event_source *source, int64_t unix_ms,
                     const struct cache_event *events, size_t count);
void zmq_batch_write_cleared(struct buffer *out, int64_t unix_ms);
