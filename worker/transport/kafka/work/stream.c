#include "transport/kafka/work/stream.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/named_adapters.h"

enum {
    FULL_RECORD_BYTES = 768 << 10, /* with the summary, under the brokers' default limit of 1 MB */
    BACKED_UP_BYTES = 32 << 20,
    STALLED_MS = 1000,
};

struct stream {
    LIST_ENTRY(stream) in_gathering;
    bool gathering;
    struct streams *shared;
    const struct forward *job;
    struct address address;
    int64_t attempt;
    struct history history;
    struct delta *deltas; /* [delta_count] for each choice, once the job is accepted */
    size_t delta_count;
    bool whole; /* `stream` is false */
    struct fingerprints fingerprints;
    bool has_fingerprints;
    struct summary summary;
    json_t *warnings;

    struct outbox *outbox;
    int64_t progress_ms; /* of the last acknowledgement, or the first record after none were awaited */
    bool begun;
    rd_kafka_resp_err_t refusal;
};

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct stream *stream = context;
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
    stream->address = address_of(streams->link, job, request);
    stream->attempt = attempt;
    stream->fingerprints = streams->fingerprints;
    stream->history = *history;
    *history = (struct history){0};
    stream->begun = stream->history.rule.next_seq > 0;
    stream->outbox = outbox_new(streams->link->producer, on_delivery, stream);
    stream->warnings = json_array();
    stream->summary = (struct summary){
        .model = job->adapter ? job->adapter : streams->model,
        .worker = streams->link->worker,
        .seed = (int64_t)forward_default_seed(job),
        .queue_ms = -1,
        .warnings = stream->warnings,
        .metadata = job->metadata,
    };
    return stream;
}

static void stop_gathering(struct stream *stream) {
    if (stream->gathering) {
        LIST_REMOVE(stream, in_gathering);
        stream->gathering = false;
    }
}

void stream_free(struct stream *stream) {
    if (!stream) {
        return;
    }
    stop_gathering(stream);
    for (size_t i = 0; i < stream->delta_count; i++) {
        delta_free(&stream->deltas[i]);
    }
    outbox_close(stream->outbox);
    address_free(&stream->address);
    history_free(&stream->history);
    json_decref(stream->warnings);
    free(stream->deltas);
    free(stream);
}

static void send_record(struct stream *stream, struct record *record) {
    if (stream_is_idle(stream)) {
        stream->progress_ms = clock_monotonic_ms();
    }
    if (record->delta->tokens.count > 0 && !stream->has_fingerprints) {
        record->fingerprints = &stream->fingerprints;
        stream->has_fingerprints = true;
    }
    if (!record->alone) {
        stream->history.takeovers = 0;
    }
    record->attempt = stream->attempt;
    record->seq = stream->history.rule.next_seq++;
    address_send(&stream->address, stream->outbox, record);
}

static void send_delta(struct stream *stream, size_t choice) {
    send_record(stream, &(struct record){.choice = (int)choice, .delta = &stream->deltas[choice]});
    delta_free(&stream->deltas[choice]);
}

static void flush(struct stream *stream) {
    for (size_t i = 0; !stream->whole && i < stream->delta_count; i++) {
        if (stream->deltas[i].tokens.count > 0) {
            send_delta(stream, i);
        }
    }
    stop_gathering(stream);
}

void streams_flush(void *argument) {
    struct streams *streams = argument;
    while (!LIST_EMPTY(&streams->gathering)) {
        flush(LIST_FIRST(&streams->gathering));
    }
}

static const struct summary *summarise(struct stream *stream, bool failed) {
    struct summary *summary = &stream->summary;
    const struct history *history = &stream->history;
    for (size_t i = 0; i < history->choice_count; i++) {
        summary->completion_tokens += (int)history->choices[i].tokens.count;
    }
    /* Clocks differ between machines, and a takeover knows only when the first token was sent. */
    int64_t published_ms = stream->job->published_ms;
    summary->total_ms = MAX(clock_unix_ms() - published_ms, 0);
    int64_t started_ms = summary->total_ms;
    summary->first_token_ms = -1;
    if (history->first_token_ms > 0) {
        summary->first_token_ms = MIN(MAX(history->first_token_ms - published_ms, 0), summary->total_ms);
        started_ms = summary->first_token_ms;
    }
    summary->queue_ms = summary->queue_ms < 0 ? started_ms : MIN(summary->queue_ms, started_ms);
    if (history->other_weights) {
        json_array_append_new(
            stream->warnings,
            json_string("the answer was continued with other weights or arithmetic than it began with"));
    }
    stream->shared->jobs_done += !failed;
    stream->shared->jobs_failed += failed;
    stop_gathering(stream);
    return summary;
}

bool stream_find_adapter(struct stream *stream, int *adapter, struct error *error) {
    const struct model_facts *facts = stream->shared->facts;
    const struct history *history = &stream->history;
    const char *name = stream->job->adapter;
    *adapter = name ? named_adapter_find(facts, name) : 0;
    if (name && *adapter == 0) {
        return error_set(
            error, history->has_fingerprints ? ERROR_MODEL_CHANGED : ERROR_MODEL_NOT_FOUND,
            "this worker of model \"%.200s\" lacks the adapter \"%.200s\": each needs it in --lora-modules",
            stream->shared->model, name);
    }
    int applied = named_adapter_applied(facts, *adapter);
    if (applied > 0) {
        digest_format(stream->fingerprints.adapter, &facts->adapters->items[applied - 1].digest);
    }
    return !history->has_fingerprints || strcmp(history->adapter, stream->fingerprints.adapter) == 0 ||
           error_set(error, ERROR_MODEL_CHANGED,
                     "the job cannot be continued, because its adapter has changed");
}

/* A job is accepted again each time that it returns to the engine. */
void stream_accept(struct stream *stream, const struct job_terms *terms) {
    if (stream->deltas) {
        return;
    }
    stream->delta_count = terms->choice_count;
    stream->deltas = memory_new(stream->delta_count, sizeof *stream->deltas);
    history_choice(&stream->history, stream->delta_count - 1);
    stream->whole = !terms->stream;
    stream->summary.prompt_tokens = terms->prompt_tokens;
    stream->summary.seed = terms->seed;
    for (size_t i = 0; i < terms->warning_count; i++) {
        json_array_append_new(stream->warnings, json_string(terms->warnings[i]));
    }
}

static void note_first_output(struct stream *stream, const struct output *output) {
    stream->summary.queue_ms = MAX(output->started_ms - stream->job->published_ms, 0);
    stream->summary.cached_tokens = output->cached_tokens;
    if (stream->history.first_token_ms == 0) {
        stream->history.first_token_ms = clock_unix_ms();
    }
}

void stream_add(struct stream *stream, const struct output *output) {
    if (stream->summary.queue_ms < 0) {
        note_first_output(stream, output);
    }
    struct choice_progress *progress = &stream->history.choices[output->choice];
    if (!output->scores.values) {
        tokens_push(&progress->tokens, output->token.token);
    }
    progress->finished = output->finish != FINISH_NONE;
    struct delta *delta = &stream->deltas[output->choice];
    delta_add(delta, output, stream->shared->tokenizer);

    struct streams *shared = stream->shared;
    bool urgent = !stream->whole && (progress->tokens.count == 1 || shared->interval_ms == 0);
    if (output->last) {
        struct record record = {
            .choice = output->choice, .delta = delta, .summary = summarise(stream, false)};
        send_record(stream, &record);
    } else if (urgent || progress->finished || delta_record_bytes(delta) >= FULL_RECORD_BYTES) {
        send_delta(stream, output->choice);
    } else if (!stream->whole && !stream->gathering) {
        LIST_INSERT_HEAD(&shared->gathering, stream, in_gathering);
        stream->gathering = true;
        watch_schedule(shared->flush_timer, shared->interval_ms);
    }
}

/* Before the job is accepted, choices that have no record yet are unknown; this may be the first of them. */
static size_t unfinished_from(const struct history *history, size_t choice) {
    while (choice < history->choice_count && history->choices[choice].finished) {
        choice++;
    }
    return choice;
}

void stream_abort(struct stream *stream, const struct error *error) {
    size_t choice = unfinished_from(&stream->history, 0);
    bool last = false;
    while (!last) {
        size_t following = unfinished_from(&stream->history, choice + 1);
        last = following >= stream->history.choice_count;
        struct delta empty = {0};
        struct delta *delta = choice < stream->delta_count ? &stream->deltas[choice] : &empty;
        delta->finish = error ? FINISH_ERROR : FINISH_CANCELLED;
        struct record record = {.choice = (int)choice, .delta = delta, .error = error};
        record.summary = last ? summarise(stream, error != NULL) : NULL;
        send_record(stream, &record);
        choice = following;
    }
}

static void send_empty(struct stream *stream, bool alone) {
    int choice = (int)unfinished_from(&stream->history, 0);
    struct delta empty = {0};
    send_record(stream, &(struct record){.choice = choice, .delta = &empty, .alone = alone});
}

void stream_note_alone(struct stream *stream) {
    send_empty(stream, true);
}

void stream_checkpoint(struct stream *stream) {
    flush(stream);
    if (stream->history.takeovers > 0) {
        send_empty(stream, false);
    }
}

const struct history *stream_history(const struct stream *stream) {
    return &stream->history;
}

int64_t stream_attempt(const struct stream *stream) {
    return stream->attempt;
}

bool stream_has_begun(const struct stream *stream) {
    return stream->begun;
}

bool stream_is_idle(const struct stream *stream) {
    return outbox_unacknowledged(stream->outbox).records == 0;
}

bool stream_is_stalled(const struct stream *stream) {
    return !stream_is_idle(stream) && clock_monotonic_ms() - stream->progress_ms > STALLED_MS;
}

bool streams_are_backed_up(const struct streams *streams) {
    return producer_unacknowledged(streams->link->producer).bytes > BACKED_UP_BYTES;
}

rd_kafka_resp_err_t stream_refusal(const struct stream *stream) {
    return stream->refusal;
}
