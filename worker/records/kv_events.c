#include "records/kv_events.h"

#include <inttypes.h>
#include <string.h>

#include "base/tokens.h"
#include "protocol/json_text.h"

static bool continues(const struct cache_event *event, const struct cache_event *previous) {
    if (event->kind != previous->kind || event->tier != previous->tier) {
        return false;
    }
    return event->kind == CACHE_BLOCK_REMOVED ||
           (event->has_parent && memcmp(&event->parent, &previous->hash, sizeof event->parent) == 0);
}

size_t kv_events_run_length(const struct cache_event *events, size_t count) {
    size_t length = 1;
    while (length < count && continues(&events[length], &events[length - 1])) {
        length++;
    }
    return length;
}

const char *kv_events_type(const struct cache_event *event) {
    return event->kind == CACHE_BLOCK_STORED ? "BlockStored" : "BlockRemoved";
}

static void append_hash(struct buffer *out, const struct digest *hash) {
    char text[DIGEST_TEXT_SIZE];
    digest_format(text, hash);
    buffer_format(out, "\"%s\"", text);
}

static void append_stored_fields(struct buffer *out, const struct kv_event_source *source,
                                 const struct cache_event *events, size_t count) {
    buffer_append_text(out, ",\"parent_block_hash\":");
    if (events[0].has_parent) {
        append_hash(out, &events[0].parent);
    } else {
        buffer_append_text(out, "null");
    }
    if (source->with_token_ids) {
        struct tokens tokens = {0};
        for (size_t i = 0; i < count; i++) {
            tokens_append(&tokens, events[i].tokens, source->block_size);
        }
        buffer_append_text(out, ",\"token_ids\":");
        json_text_append_tokens(out, tokens.ids, tokens.count);
        tokens_free(&tokens);
    }
    buffer_format(out, ",\"block_size\":%d", source->block_size);
}

static void begin_event(struct buffer *list, const char *type) {
    buffer_format(list, "%s{\"type\":\"%s\"", list->length > 0 ? "," : "", type);
}

/* Host memory is "CPU", as vLLM calls it, unless that is the device's own name. */
const char *kv_events_medium(const struct kv_event_source *source, enum cache_tier tier) {
    if (tier == CACHE_TIER_DEVICE) {
        return source->medium;
    }
    return strcmp(source->medium, "CPU") == 0 ? "SWAP" : "CPU";
}

static void add_run(struct buffer *list, const struct kv_event_source *source,
                    const struct cache_event *events, size_t count) {
    begin_event(list, kv_events_type(events));
    buffer_append_text(list, ",\"block_hashes\":[");
    for (size_t i = 0; i < count; i++) {
        buffer_append_text(list, i > 0 ? "," : "");
        append_hash(list, &events[i].hash);
    }
    buffer_append_text(list, "]");
    if (events[0].kind == CACHE_BLOCK_STORED) {
        append_stored_fields(list, source, events, count);
    }
    json_text_append_member(list, "medium", kv_events_medium(source, events[0].tier));
    buffer_append_text(list, "}");
}

void kv_events_add(struct buffer *list, const struct kv_event_source *source,
                   const struct cache_event *events, size_t count) {
    for (size_t at = 0; at < count;) {
        size_t length = kv_events_run_length(events + at, count - at);
        add_run(list, source, events + at, length);
        at += length;
    }
}

void kv_events_add_cleared(struct buffer *list) {
    begin_event(list, "AllBlocksCleared");
    buffer_append_text(list, "}");
}

void kv_events_write_record(struct buffer *out, const struct kv_event_source *source, int64_t seq,
                            int64_t unix_ms, const struct buffer *list) {
    buffer_append_text(out, "{\"worker\":");
    json_text_append_string(out, source->worker, strlen(source->worker));
    json_text_append_member(out, "model", source->model);
    buffer_format(out, ",\"seq\":%" PRId64 ",\"ts\":%.3f,\"events\":[%s]}", seq, (double)unix_ms / 1000,
                  buffer_text(list));
}
