#include "transport/kafka/work/stream.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/named_adapters.h"
#include "service/upgrade.h"

enum {
    FULL_RECORD_BYTES = 32 << 10,
    FULL_RECORD_PARTIALS = 2048,
    BACKED_UP_BYTES = 32 << 20,
    STALLED_MS = 1000,
    BLOCKED_MS = 3000,
    SURVIVAL_MS = 5000,
    SAVE_PARTIALS_MS = 2000,
    SAVE_MS = 500,
    SHARED_BYTES = 256 << 20, /* of answers, past which the large ones run one at a time */
    SMALL_ANSWER_BYTES = 256 << 10,
    MAX_ANSWER_BYTES = 256 << 20,
};

enum delivery_phase {
    DELIVERY_NONE, /* the job is streamed */
    DELIVERY_HOLDING,
    DELIVERY_DIRECT, /* as one record */
    DELIVERY_SAVING, /* its end is on the way to the journal, or awaits a commit */
    DELIVERY_SENDING,
};

struct stream {
    LIST_ENTRY(stream) in_unflushed;
    bool unflushed;
    struct streams *shared;
    const struct forward *job;
    struct address address; /* the reader's, or the journal's */
    int64_t attempt;
    struct lifecycle lifecycle;
    struct delta *deltas; /* [delta_count] for each choice, once the job is accepted */
    size_t delta_count;
    struct fingerprints fingerprints;
    bool has_sent_fingerprints;
    bool tells_prompt_usage;
    int64_t first_output_ms; /* in this attempt, on the monotonic clock; 0 for none */
    bool is_unproven;
    bool coalesces_records; /* into as few as possible, for an unstreamed job without a journal */
    struct partial_results unsent_partials;
    int64_t partials_due_ms;

    struct summary summary;
    struct record last; /* the final record, once it has a summary */

    struct outbox *outbox;
    int64_t progress_ms; /* of the last acknowledgement, or of the first send after being idle */
    bool begun;
    rd_kafka_resp_err_t refusal;

    enum delivery_phase phase;
    struct buffered_answer buffered;
    size_t held_bytes; /* as counted in `shared` */
    size_t last_bytes; /* an estimate for the last part, until it has been written */
    int64_t save_ms;   /* when its progress is next written */
};

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct stream *stream = context;
    if (refusal && stream->phase != DELIVERY_NONE) {
        kafka_link_fail_write(stream->shared->link, stream->address.topic, refusal);
    }
    stream->progress_ms = clock_monotonic_ms();
    stream->begun |= !refusal;
    stream->refusal = stream->refusal ? stream->refusal : refusal;
    watch_schedule(stream->shared->on_delivery, 0);
}

struct stream *stream_new(struct streams *streams, const struct forward *job,
                          const struct kafka_record *request, struct history *history, int64_t attempt) {
    struct stream *stream = memory_new(1, sizeof *stream);
    stream->shared = streams;
    stream->job = job;
    stream->address = stream_address_of(streams->link, job, request);
    stream->attempt = attempt;
    stream->fingerprints = streams->fingerprints;
    stream->lifecycle.history = *history;
    *history = (struct history){0};
    stream->begun = stream->lifecycle.history.rule.next_seq > 0;
    stream->outbox = outbox_new(streams->link->producer, on_delivery, stream);
    stream->summary = (struct summary){
        .model = job->adapter ? job->adapter : streams->model,
        .worker = streams->link->worker,
        .seed = (int64_t)forward_default_seed(job),
        .queue_ms = -1,
        .outcome = &stream->lifecycle.outcome,
        .metadata = job->metadata,
    };
    return stream;
}

static void mark_flushed(struct stream *stream) {
    if (stream->unflushed) {
        LIST_REMOVE(stream, in_unflushed);
        stream->unflushed = false;
    }
}

static void free_deltas(struct stream *stream) {
    for (size_t i = 0; i < stream->delta_count; i++) {
        delta_free(&stream->deltas[i]);
    }
    free(stream->deltas);
    stream->deltas = NULL;
    stream->delta_count = 0;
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

static void journal_drop_parts(struct stream *stream) {
    saved_parts_free(&stream->buffered.parts);
    count_held_bytes(stream);
    leave_over_budget(stream);
}

void stream_free(struct stream *stream) {
    if (!stream) {
        return;
    }
    mark_flushed(stream);
    free_deltas(stream);
    partial_results_free(&stream->unsent_partials);
    journal_drop_parts(stream);
    buffered_answer_free(&stream->buffered);
    outbox_close(stream->outbox);
    stream_address_free(&stream->address);
    lifecycle_free(&stream->lifecycle);
    free(stream);
}

static void stream_note_wait(struct stream *stream) {
    if (stream_is_idle(stream)) {
        stream->progress_ms = clock_monotonic_ms();
    }
}

static size_t stream_send(struct stream *stream, struct record *record) {
    stream_note_wait(stream);
    if (delta_progress(record->delta) > 0 && !stream->has_sent_fingerprints) {
        record->fingerprints = &stream->fingerprints;
        record->prompt_usage = stream->tells_prompt_usage ? &stream->lifecycle.outcome.usage : NULL;
        stream->has_sent_fingerprints = true;
    }
    if (record->note == NOTE_NONE && stream->is_unproven) {
        record->note = NOTE_UNPROVEN;
    } else if (record->note == NOTE_NONE && !record->partial_results) {
        stream->lifecycle.history.takeovers = 0;
    }
    record->attempt = stream->attempt;
    record->seq = stream->lifecycle.history.rule.next_seq++;
    return stream_address_send(&stream->address, stream->outbox, record);
}

static void journal_keep_part(struct stream *stream, size_t choice, struct delta *part, size_t bytes) {
    saved_parts_add(&stream->buffered.parts, choice, part, bytes);
    count_held_bytes(stream);
}

static void send_delta(struct stream *stream, size_t choice, struct delta *delta, const struct error *error) {
    size_t bytes =
        stream_send(stream, &(struct record){.choice = (int)choice, .delta = delta, .error = error});
    if (stream->phase != DELIVERY_NONE) {
        journal_keep_part(stream, choice, delta, bytes);
    }
    delta_free(delta);
}

static void send_note(struct stream *stream, size_t choice, enum record_note note) {
    struct delta empty = {0};
    stream_send(stream, &(struct record){.choice = (int)choice, .delta = &empty, .note = note});
}

static void flush(struct stream *stream) {
    for (size_t i = 0; i < stream->delta_count; i++) {
        if (delta_progress(&stream->deltas[i]) > 0) {
            send_delta(stream, i, &stream->deltas[i], NULL);
        }
    }
    mark_flushed(stream);
}

void streams_flush(void *argument) {
    struct streams *streams = argument;
    while (!LIST_EMPTY(&streams->unflushed)) {
        flush(LIST_FIRST(&streams->unflushed));
    }
}

static int64_t age_ms(const struct stream *stream) {
    return MAX(producer_now_ms(stream->shared->link->producer) - stream->job->published_ms, 0);
}

static void stream_summarise(struct stream *stream) {
    struct summary *summary = &stream->summary;
    const struct history *history = &stream->lifecycle.history;
    const struct outcome *outcome = lifecycle_outcome(&stream->lifecycle);
    /* After a takeover the start time is lost, and the first token's time stands in for it. */
    summary->total_ms = age_ms(stream);
    int64_t started_ms = summary->total_ms;
    summary->first_token_ms = -1;
    if (history->first_token_ms > 0) {
        summary->first_token_ms =
            MIN(MAX(history->first_token_ms - stream->job->published_ms, 0), summary->total_ms);
        started_ms = summary->first_token_ms;
    }
    summary->queue_ms = summary->queue_ms < 0 ? started_ms : MIN(summary->queue_ms, started_ms);

    bool failed = outcome->error.code != ERROR_NONE;
    stream->last.attempt = stream->attempt;
    stream->last.summary = summary;
    stream->last.error = failed ? &outcome->error : NULL;
    stream->shared->jobs_done += !failed;
    stream->shared->jobs_failed += failed;
    stream->shared->jobs_inexact += !failed && outcome->is_inexact;
    mark_flushed(stream);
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
    last.fingerprints =
        stream->lifecycle.history.has_fingerprints ? &stream->lifecycle.history.fingerprints : NULL;
    stream_note_wait(stream);
    buffered_answer_send(&stream->buffered, &last);
}

static void journal_end(struct stream *stream, struct delta *part) {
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

static void end_stream(struct stream *stream, size_t choice, struct delta *delta) {
    if (stream->lifecycle.history.is_inexact) {
        lifecycle_warn(&stream->lifecycle,
                       "the answer was continued with other arithmetic than it began with");
    }
    stream_summarise(stream);
    stream->last.choice = (int)choice;
    if (stream->phase != DELIVERY_NONE) {
        journal_end(stream, delta);
        return;
    }
    struct record record = stream->last;
    record.delta = delta;
    stream_send(stream, &record);
}

bool stream_match_model(struct stream *stream, int *adapter, struct error *error) {
    const struct model_info *info = stream->shared->info;
    const struct history *history = &stream->lifecycle.history;
    const char *name = stream->job->adapter;
    *adapter = name ? named_adapter_find(info, name) : 0;
    if (name && *adapter == 0) {
        return error_set(
            error, history->has_fingerprints ? ERROR_MODEL_CHANGED : ERROR_MODEL_NOT_FOUND,
            "this worker of model \"%.200s\" lacks the adapter \"%.200s\": each needs it in --lora-modules",
            stream->shared->model, name);
    }
    int applied = named_adapter_applied(info, *adapter);
    if (applied > 0) {
        digest_format(stream->fingerprints.adapter, &info->adapters->items[applied - 1].digest);
    }
    history_set_partials_source(&stream->lifecycle.history, &stream->fingerprints);
    const char *other = history->has_fingerprints
                            ? fingerprints_other_model(&history->fingerprints, &stream->fingerprints)
                            : NULL;
    return !other || error_set(error, ERROR_MODEL_CHANGED,
                               "the job cannot be continued, because its %s has changed", other);
}

const char *stream_foreign_profile(const struct stream *stream) {
    const char *profile = stream->lifecycle.history.fingerprints.profile;
    return *profile && strcmp(profile, stream->shared->fingerprints.profile) != 0 ? profile : NULL;
}

/* A job is accepted again each time that it returns to the engine. */
bool stream_accept(struct stream *stream, const struct job_info *info, const struct job_body *body,
                   struct error *error) {
    if (stream->lifecycle.is_accepted) {
        return true;
    }
    const struct fingerprints *pinned = &stream->lifecycle.history.fingerprints;
    digest_format(stream->fingerprints.prompt, &info->prompt);
    if (*pinned->prompt && strcmp(pinned->prompt, stream->fingerprints.prompt) != 0) {
        return error_set(error, ERROR_MODEL_CHANGED,
                         "the job cannot be continued, because this worker makes another prompt of it");
    }
    if (stream->lifecycle.history.has_fingerprints && !*pinned->prompt && upgrade_may_change_prompt(body)) {
        lifecycle_warn(&stream->lifecycle,
                       "an earlier version began the answer, and may have had other tokens for its prompt");
    }
    if (*pinned->profile) {
        memcpy(stream->fingerprints.profile, pinned->profile, sizeof pinned->profile);
    }
    stream->delta_count = info->choice_count;
    stream->deltas = memory_new(stream->delta_count, sizeof *stream->deltas);
    stream->summary.seed = info->seed;
    stream->coalesces_records = !info->stream;
    stream->tells_prompt_usage = info->tells_prompt_usage;
    return true;
}

bool stream_restart(struct stream *stream) {
    if (stream->phase != DELIVERY_HOLDING || stream->first_output_ms > 0 ||
        !(history_has_output(&stream->lifecycle.history) || stream->lifecycle.history.rule.gap_count > 0)) {
        return false;
    }
    send_note(stream, 0, NOTE_RESTART);
    lifecycle_restart(&stream->lifecycle);
    journal_drop_parts(stream);
    free_deltas(stream);
    stream->fingerprints = stream->shared->fingerprints;
    return true;
}

static void note_first_output(struct stream *stream, const struct output *output) {
    stream->first_output_ms = clock_monotonic_ms();
    history_add_fingerprints(&stream->lifecycle.history, &stream->fingerprints);
    bool is_large =
        stream->delta_count > 1 || output->top_count != NO_LOGPROBS || output_is_of_prompt(output);
    stream->is_unproven =
        stream->phase != DELIVERY_NONE && is_large && stream->lifecycle.history.takeovers > 0;
}

/* The first output that is not about the prompt, as prompt logprobs are. */
static void note_first_answer(struct stream *stream, const struct output *output) {
    stream->summary.queue_ms = MAX(age_ms(stream) - (clock_unix_ms() - output->started_ms), 0);
    if (stream->lifecycle.history.first_token_ms == 0 &&
        (output_has_token(output) || (output->result_format && output->result_format->is_computed))) {
        stream->lifecycle.history.first_token_ms = producer_now_ms(stream->shared->link->producer);
    }
}

/* All jobs save at the same moments, so that their records share produce requests. For a while after a
 * takeover, a job saves as often as a stream would: isolation can only pin down a poison token if the journal
 * reaches up to it. */
static bool journal_is_due(struct stream *stream) {
    int64_t now_ms = clock_monotonic_ms();
    bool is_due = stream->save_ms > 0 && now_ms >= stream->save_ms;
    if (is_due || stream->save_ms == 0) {
        stream->save_ms = ((now_ms + SAVE_MS / 2) / SAVE_MS + 1) * SAVE_MS;
    }
    return is_due ||
           (stream->attempt > 0 && !stream->is_unproven && now_ms - stream->first_output_ms < 2 * SAVE_MS);
}

void stream_add(struct stream *stream, const struct output *output) {
    if (stream->first_output_ms == 0) {
        note_first_output(stream, output);
    }
    if (stream->summary.queue_ms < 0 && !output_is_of_prompt(output)) {
        note_first_answer(stream, output);
    }
    const struct choice_progress *progress = &stream->lifecycle.history.choices[output->choice];
    struct delta *delta = &stream->deltas[output->choice];
    delta_add(delta, output, stream->shared->tokenizer);

    struct streams *shared = stream->shared;
    bool is_streamed = stream->phase == DELIVERY_NONE && !stream->coalesces_records;
    bool urgent =
        is_streamed && output_has_token(output) && (progress->tokens.count == 1 || shared->interval_ms == 0);
    if (output->last) {
        end_stream(stream, output->choice, delta);
    } else if (urgent || progress->finished || delta_record_bytes(delta) >= FULL_RECORD_BYTES) {
        send_delta(stream, output->choice, delta, NULL);
    } else if (!stream->unflushed &&
               (is_streamed || (stream->phase != DELIVERY_NONE && journal_is_due(stream)))) {
        LIST_INSERT_HEAD(&shared->unflushed, stream, in_unflushed);
        stream->unflushed = true;
        watch_schedule(shared->flush_timer, shared->interval_ms);
    }
}

static void send_partials(struct stream *stream) {
    struct delta empty = {0};
    stream_send(stream, &(struct record){.delta = &empty,
                                         .fingerprints = &stream->fingerprints,
                                         .partial_results = &stream->unsent_partials});
    partial_results_free(&stream->unsent_partials);
}

void stream_add_partial_result(struct stream *stream, const struct partial_result *result) {
    int64_t now_ms = clock_monotonic_ms();
    if (stream->unsent_partials.count == 0) {
        stream->partials_due_ms = now_ms + SAVE_PARTIALS_MS;
    }
    partial_results_add(&stream->unsent_partials, result);
    if (now_ms >= stream->partials_due_ms || stream->unsent_partials.count >= FULL_RECORD_PARTIALS) {
        send_partials(stream);
    }
}

/* The first unfinished choice from `choice` on. Until the job is accepted, the history knows only the choices
 * that have records, so the result may be one past them. */
static size_t unfinished_from(const struct history *history, size_t choice) {
    while (choice < history->choice_count && history->choices[choice].finished) {
        choice++;
    }
    return choice;
}

void stream_abort(struct stream *stream, const struct error *error) {
    if (error) {
        stream->lifecycle.outcome.error = *error;
    }
    size_t choice = unfinished_from(&stream->lifecycle.history, 0);
    while (!stream_has_ended(stream)) {
        size_t following = unfinished_from(&stream->lifecycle.history, choice + 1);
        struct delta empty = {0};
        struct delta *delta = choice < stream->delta_count ? &stream->deltas[choice] : &empty;
        delta->finish = error ? FINISH_ERROR : FINISH_CANCELLED;
        if (following >= stream->lifecycle.history.choice_count) {
            end_stream(stream, choice, delta);
        } else {
            send_delta(stream, choice, delta, error);
        }
        choice = following;
    }
}

void stream_note_alone(struct stream *stream) {
    send_note(stream, unfinished_from(&stream->lifecycle.history, 0), NOTE_ALONE);
}

bool stream_has_survived(const struct stream *stream) {
    return !stream->is_unproven || clock_monotonic_ms() - stream->first_output_ms >= SURVIVAL_MS;
}

void stream_note_alive(struct stream *stream) {
    stream->is_unproven = false;
    flush(stream);
    if (stream->unsent_partials.count > 0) {
        send_partials(stream);
    }
    if (stream->lifecycle.history.takeovers > 0) {
        send_note(stream, unfinished_from(&stream->lifecycle.history, 0), NOTE_NONE);
    }
}

struct lifecycle *stream_lifecycle(struct stream *stream) {
    return &stream->lifecycle;
}

const struct history *stream_history(const struct stream *stream) {
    return &stream->lifecycle.history;
}

int64_t stream_attempt(const struct stream *stream) {
    return stream->attempt;
}

bool stream_has_ended(const struct stream *stream) {
    return stream->last.summary;
}

bool stream_has_begun(const struct stream *stream) {
    return stream->begun && stream->phase == DELIVERY_NONE;
}

static struct unacknowledged sent_to_reader(const struct stream *stream) {
    return outbox_unacknowledged(stream->phase == DELIVERY_NONE ? stream->outbox : stream->buffered.outbox);
}

bool stream_is_idle(const struct stream *stream) {
    return outbox_unacknowledged(stream->outbox).records == 0 && sent_to_reader(stream).records == 0;
}

bool stream_is_stalled(const struct stream *stream) {
    return !stream_is_idle(stream) && clock_monotonic_ms() - stream->progress_ms > STALLED_MS;
}

size_t stream_blocked_bytes(const struct stream *stream) {
    size_t bytes = sent_to_reader(stream).bytes;
    return bytes > 0 && clock_monotonic_ms() - stream->progress_ms > BLOCKED_MS ? bytes : 0;
}

bool streams_are_backed_up(const struct streams *streams) {
    return producer_unacknowledged(streams->link->producer).bytes > BACKED_UP_BYTES + streams->blocked_bytes;
}

rd_kafka_resp_err_t stream_refusal(const struct stream *stream) {
    return stream->refusal;
}

static void on_answer_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct stream *stream = context;
    refusal = buffered_answer_note_delivery(&stream->buffered, refusal);
    stream->progress_ms = clock_monotonic_ms();
    stream->refusal = stream->refusal ? stream->refusal : refusal;
    watch_schedule(stream->shared->on_delivery, 0);
}

static void restore_end(struct stream *stream, const json_t *record) {
    outcome_read(&stream->lifecycle.outcome, record);
    stream->lifecycle.history.is_inexact = stream->lifecycle.outcome.is_inexact;
    stream->summary.seed = json_integer_value(json_object_get(record, "seed"));
    stream_summarise(stream);
    stream->phase = DELIVERY_SENDING;
}

void stream_use_journal(struct stream *stream, struct scanned_stream *journal, int64_t next_seq) {
    const struct kafka_link *link = stream->shared->link;
    stream->phase = DELIVERY_HOLDING;
    stream->buffered = (struct buffered_answer){
        .address = stream->address,
        .outbox = outbox_new(link->producer, on_answer_delivery, stream),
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
