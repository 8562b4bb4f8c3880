#include "producer-tools/shared/stream_text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "kafka/kafka_record.h"
#include "protocol/envelope.h"

bool stream_text_append_error(struct buffer *out, const struct stream_record *record) {
    const char *code;
    const char *message;
    if (json_unpack(record->root, "{s:{s:s, s:s}}", "error", "code", &code, "message", &message) != 0) {
        return false;
    }
    buffer_format(out, "%s: %s", code, message);
    return true;
}

bool stream_text_accept(struct reader_rule *rule, const struct stream_record *record,
                        struct console *console) {
    const struct reader_rule before = *rule;
    if (!reader_rule_accept(rule, record->attempt, record->seq, record->done)) {
        return false;
    }
    if (rule->gap_count > before.gap_count) {
        console_make_way(console);
        console_note("warning: a gap in the stream of job %s (%s): seq %" PRId64 " came where %" PRId64
                     " was due",
                     record->id, record->origin, record->seq, before.next_seq);
    }
    return true;
}

/* Spelt as workers spell it, since origins are compared as text. */
static bool is_origin(const char *text) {
    char *end;
    long long partition = strtoll(text, &end, 10);
    long long offset = *end == ':' ? strtoll(end + 1, NULL, 10) : -1;
    char spelt[ORIGIN_SIZE];
    kafka_record_origin(spelt, (int32_t)partition, offset);
    return partition >= 0 && offset >= 0 && strcmp(spelt, text) == 0;
}

bool stream_text_check_name(const char *id, const char *origin, struct error *error) {
    size_t length = strlen(id);
    if (length == 0 || length > MAX_ID_BYTES || !text_is_valid(id, length)) {
        return error_set(error, ERROR_SETUP, "a job's id is 1 to %d bytes of UTF-8", MAX_ID_BYTES);
    }
    if (origin && !is_origin(origin)) {
        return error_set(error, ERROR_SETUP, "--origin must be PARTITION:OFFSET, as in 3:17");
    }
    return true;
}
