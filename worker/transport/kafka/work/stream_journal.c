/* An unstreamed job's stream: saved in the journal while it runs, and delivered whole when it ends. */
#include "base/clock.h"
#include "base/memory.h"
#include "transport/kafka/work/stream_state.h"

enum {
    SAVE_MS = 500,
    SHARED_BYTES = 256 << 20, /* of answers, past which the large ones run one at a time */
    SMALL_ANSWER_BYTES = 256 << 10,
    MAX_ANSWER_BYTES = 256 << 20,
};

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct stream *stream = context;
    refusal = buffered_answer_note_delivery(&stream->buffered, refusal);
    stream->progress_ms = clock_monotonic_ms();
    stream->refusal = stream->refusal ? stream->refusal : refusal;
    watch_schedule(stream->shared->on_delivery, 0);
}

static void count_held_bytes(struct stream *stream) {
    stream->shared->held_bytes += stream->buffered.parts.bytes - stream->held_bytes;
    stream->held_bytes = stream->buffered.parts.bytes;
}

static void leave_over_budget(const struct stream *stream) {
    if (stream->shared->over_budget == stream) {
        stream->shared->over_budget = NULL;
    }
}

static void restore_end(struct stream *stream, const json_t *record) {
    const json_t *usage = json_object_get(record, "usage");
    const json_t *error = json_object_get(record, "error");
    const char *code = json_string_value(json_object_get(error, "code"));
    const char *message = json_string_value(json_object_get(error, "message"));
    if (code && message) {
        error_set(&stream->error, error_code_named(code), "%s", message);
    }
    stream->summary.prompt_tokens = (int)json_integer_value(json_object_get(usage, "prompt_tokens"));
    stream->summary.cached_tokens = (int)json_integer_value(json_object_get(usage, "cached_tokens"));
    stream->summary.seed = json_integer_value(json_object_get(record, "seed"));
    stream->history.is_inexact = json_is_false(json_object_get(record, "exact"));
    json_array_extend(stream->warnings, json_object_get(record, "warnings"));
    stream_summarise(stream);
    stream->phase = DELIVERY_SENDING;
}

void stream_use_journal(struct stream *stream, struct scanned_stream *journal, int64_t next_seq) {
    const struct kafka_link *link = stream->shared->link;
    stream->phase = DELIVERY_HOLDING;
    stream->buffered = (struct buffered_answer){
        .address = stream->address,
        .outbox = outbox_new(link->producer, on_delivery, stream),
        .next_seq = next_seq,
    };
    stream->address = stream_address_in_journal(link, stream->job);
    if (!journal) {
        return;
    }
    stream->buffered.parts = journal->parts;
    journal->parts = (struct saved_parts){0};
    count_held_bytes(stream);
    if (journal->last_record) {
        restore_end(stream, journal->last_record);
    }
}

void journal_keep_part(struct stream *stream, size_t choice, struct delta *part, size_t bytes) {
    saved_parts_add(&stream->buffered.parts, choice, part, bytes);
    count_held_bytes(stream);
}

void journal_drop_parts(struct stream *stream) {
    saved_parts_free(&stream->buffered.parts);
    count_held_bytes(stream);
    leave_over_budget(stream);
}

/* All jobs save at the same moments, so that their records share produce requests. For a while after a
 * takeover, a job saves as often as a stream would: isolation can only pin down a poison token if the journal
 * reaches up to it. */
bool journal_is_due(struct stream *stream) {
    int64_t now_ms = clock_monotonic_ms();
    bool is_due = stream->save_ms > 0 && now_ms >= stream->save_ms;
    if (is_due || stream->save_ms == 0) {
        stream->save_ms = ((now_ms + SAVE_MS / 2) / SAVE_MS + 1) * SAVE_MS;
    }
    return is_due ||
           (stream->attempt > 0 && !stream->is_unproven && now_ms - stream->first_output_ms < 2 * SAVE_MS);
}

static void save_end(struct stream *stream) {
    struct record record = stream->last;
    record.delta = saved_parts_last(&stream->buffered.parts, record.choice);
    saved_parts_resize(&stream->buffered.parts, record.choice, stream->last_bytes,
                       stream_send(stream, &record));
    count_held_bytes(stream);
    stream->phase = DELIVERY_SAVING;
}

static void send_answer(struct stream *stream) {
    struct record last = stream->last;
    last.fingerprints = stream->history.has_fingerprints ? &stream->history.fingerprints : NULL;
    stream_note_wait(stream);
    buffered_answer_send(&stream->buffered, &last);
}

void journal_end(struct stream *stream, struct delta *part) {
    stream->last_bytes = delta_record_bytes(part);
    journal_keep_part(stream, stream->last.choice, part, stream->last_bytes);
    leave_over_budget(stream);
    if (buffered_answer_is_one_record(&stream->buffered)) {
        stream->phase = DELIVERY_DIRECT;
        send_answer(stream);
    } else {
        save_end(stream);
    }
}

bool stream_awaits_commit(const struct stream *stream) {
    return stream->phase == DELIVERY_SAVING && stream_is_idle(stream);
}

void stream_deliver(struct stream *stream, bool committed) {
    if (stream->phase == DELIVERY_DIRECT && !buffered_answer_is_one_record(&stream->buffered)) {
        save_end(stream); /* the single record was too large for the topic */
    } else if (stream->phase == DELIVERY_SENDING || (committed && stream_awaits_commit(stream))) {
        stream->phase = DELIVERY_SENDING;
        send_answer(stream);
    }
}

bool stream_is_delivered(const struct stream *stream) {
    return stream_has_ended(stream) && buffered_answer_is_sent(&stream->buffered);
}

bool stream_lacks_memory(struct stream *stream) {
    struct streams *shared = stream->shared;
    if (shared->held_bytes <= SHARED_BYTES || stream->held_bytes <= SMALL_ANSWER_BYTES) {
        return false;
    }
    shared->over_budget = shared->over_budget ? shared->over_budget : stream;
    return shared->over_budget != stream;
}

bool stream_check_size(const struct stream *stream, struct error *error) {
    return stream->held_bytes <= MAX_ANSWER_BYTES ||
           error_set(
               error, ERROR_INVALID_REQUEST,
               "the answer has more than %d MiB, the most for \"stream\": false; stream it, or lower n, "
               "max_tokens or logprobs",
               MAX_ANSWER_BYTES >> 20);
}
