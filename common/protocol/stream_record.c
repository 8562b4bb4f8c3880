#include "protocol/stream_record.h"

#include <string.h>

#include "base/memory.h"
#include "base/wide_json.h"
#include "protocol/fields.h"

struct stream_record stream_record_view(json_t *root) {
    const json_t *text = json_object_get(root, "text");
    const json_t *reasoning = json_object_get(root, "reasoning_content");
    json_int_t seq = json_integer_value(json_object_get(root, "seq"));
    return (struct stream_record){
        .root = root,
        .id = json_string_value(json_object_get(root, "id")),
        .origin = json_string_value(json_object_get(root, "origin")),
        .text = json_string_value(text),
        .text_length = json_string_length(text),
        .reasoning = json_string_length(reasoning) > 0 ? json_string_value(reasoning) : NULL,
        .reasoning_length = json_string_length(reasoning),
        .finish_reason = json_string_value(json_object_get(root, "finish_reason")),
        .attempt = json_integer_value(json_object_get(root, "attempt")),
        .seq = json_is_true(json_object_get(root, "resumed")) ? SEQ_NONE : MAX(seq, 0),
        .index = json_integer_value(json_object_get(root, "index")),
        .done = json_is_true(json_object_get(root, "done")),
    };
}

static bool has_members(json_t *root) {
    json_int_t attempt;
    json_int_t seq = SEQ_NONE;
    json_int_t index = 0;
    int done;
    return json_unpack(root, "{s:I, s?I, s?I, s?b}", "attempt", &attempt, "seq", &seq, "index", &index,
                       "done", &done) == 0 &&
           (seq >= 0 || json_is_true(json_object_get(root, "resumed"))) && index >= 0 && index < MAX_CHOICES;
}

bool stream_record_read(struct stream_record *record, const char *bytes, size_t size) {
    *record = stream_record_view(wide_json_load(bytes, size, JSON_ALLOW_NUL, NULL));
    record->bytes = bytes;
    record->size = size;
    bool is_record = record->id && record->origin && strlen(record->origin) < ORIGIN_SIZE && record->text &&
                     has_members(record->root);
    if (!is_record) {
        stream_record_free(record);
    }
    return is_record;
}

void stream_record_free(struct stream_record *record) {
    json_decref(record->root);
}

bool reader_rule_accept(struct reader_rule *rule, int64_t attempt, int64_t seq, bool done) {
    if (rule->done || attempt < rule->attempt) {
        return false;
    }
    bool is_first_of_attempt = rule->is_resuming && attempt == rule->attempt;
    rule->is_resuming = seq == SEQ_NONE && (rule->is_resuming || attempt > rule->attempt);
    rule->attempt = attempt;
    rule->done = done;
    if (seq == SEQ_NONE) {
        return true;
    }
    if (seq < rule->next_seq && !done && !is_first_of_attempt) {
        return false;
    }
    rule->gap_count += rule->next_seq != SEQ_NONE && seq != rule->next_seq;
    if (seq >= rule->next_seq || !done) {
        rule->next_seq = MIN(seq, INT32_MAX) + 1; /* so that a writer can count on */
    }
    return true;
}
