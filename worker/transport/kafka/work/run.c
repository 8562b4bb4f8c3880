#include "transport/kafka/work/run.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "protocol/envelope.h"
#include "transport/kafka/work/dead_letter.h"

enum {
    MAX_MOVES = 2,
    SMALL_BODY_BYTES = 2048, /* a parked job keeps a body this small in memory */
};

struct run *run_new(struct runs *runs, enum priority priority, const struct kafka_message *message,
                    struct forward *job, struct kafka_record *request) {
    struct run *run = memory_new(1, sizeof *run);
    run->shared = runs;
    run->priority = priority;
    run->partition = message->partition;
    run->offset = message->offset;
    run->forwarded_ms = message->timestamp_ms;
    run->move.partition = NO_PARTITION;
    run->job = *job;
    run->request = *request;
    return run;
}

void run_free(struct run *run) {
    if (run->state != RUN_QUEUED) {
        TAILQ_REMOVE(&run->shared->claimed, run, in_claimed);
    }
    run_withdraw(run);
    run_drop_recovery(run);
    stream_free(run->stream);
    outbox_close(run->copy);
    free(run->block_hashes);
    forward_free(&run->job);
    kafka_record_free(&run->request);
    free(run);
}

void run_reject(struct run *run, enum error_code code, const char *reason) {
    if (!run->job.rejection) {
        run->job.rejection = code;
        run->job.reason = memory_copy_text(reason);
    }
}

bool run_must_abort(const struct run *run) {
    return run->cancelled || run->job.rejection;
}

bool run_has_progress(const struct run *run) {
    return run->begun || run->has_run || (run->stream && stream_history(run->stream)->first_token_ms > 0);
}

bool run_has_delivered(const struct run *run) {
    return run->state <= RUN_ACTIVE &&
           (run->stream ? !run->is_unstreamed && history_has_output(stream_history(run->stream))
                        : run->begun);
}

void run_check_cancel(struct run *run) {
    run->cancelled |= !run->job.rejection && cancels_cover(run->shared->cancels, &run->job);
}

void run_check_expiry(struct run *run) {
    if (run_must_abort(run)) {
        return;
    }
    if (run->job.deadline_ms != 0 &&
        producer_now_ms(run->shared->streams.link->producer) >= run->job.deadline_ms) {
        run_reject(run, ERROR_DEADLINE_EXCEEDED, "the job was not finished by its deadline or timeout");
    } else if (run->shared->retired &&
               (!run->shared->service || !(run->inherited || run_has_progress(run)))) {
        char *reason = memory_format("model \"%s\" has been retired", run->shared->streams.model);
        run_reject(run, ERROR_MODEL_NOT_FOUND, reason);
        free(reason);
    }
}

bool run_is_older(const struct run *run, const struct run *than) {
    return run->job.published_ms != than->job.published_ms ? run->job.published_ms < than->job.published_ms
                                                           : run->job.offset < than->job.offset;
}

/* A job that has streamed to its reader stays a streamed one. With ledgers of format version 1, an unstreamed
 * job may have. */
void run_claim(struct run *run, int64_t since_ms) {
    run->state = RUN_CLAIMED;
    run->since_ms = since_ms;
    run->is_unstreamed = !run->begun && envelope_is_unstreamed(run->request.value ? run->request.value : "",
                                                               run->request.value_length);
    struct run *older = TAILQ_LAST(&run->shared->claimed, run_list);
    while (older && run_is_older(run, older)) {
        older = TAILQ_PREV(older, run_list, in_claimed);
    }
    if (older) {
        TAILQ_INSERT_AFTER(&run->shared->claimed, older, run, in_claimed);
    } else {
        TAILQ_INSERT_HEAD(&run->shared->claimed, run, in_claimed);
    }
}

void run_park(struct run *run) {
    run->is_parked = true;
    if (run->request.value_length > SMALL_BODY_BYTES && !run->is_orphan &&
        run->move.partition == NO_PARTITION) {
        free((char *)run->request.value);
        run->request.value = NULL;
        run->lacks_body = true;
    }
}

void run_restore_body(struct run *run, const struct kafka_record *record) {
    run->lacks_body = false;
    run->request.value_length = record ? record->value_length : 0;
    run->request.value = memory_copy(record ? record->value : "", run->request.value_length);
    if (!record) {
        run_reject(run, ERROR_INTERNAL, "the job was removed from its work topic while it waited");
    }
}

void run_open_stream(struct run *run, struct history *history, int64_t attempt) {
    run->stream = stream_new(&run->shared->streams, &run->job, &run->request, history, attempt);
    run->state = RUN_WAITING;
}

void run_end(struct run *run) {
    run->state = RUN_ENDED;
    run->handle = 0;
    watch_schedule(run->shared->advance_timer, 0);
}

bool run_is_movable(const struct run *run) {
    return run->state == RUN_ACTIVE && !run->inherited && !run->is_orphan && !run_has_progress(run) &&
           run->job.moves < MAX_MOVES;
}

void run_plan_move(struct run *run, int32_t partition, int64_t sender, int64_t counter) {
    run_withdraw(run);
    stream_free(run->stream);
    run->stream = NULL;
    run->job.sender = sender;
    run->move = (struct ledger_move){run->offset, partition, counter};
    run->state = RUN_CLAIMED;
    run->commit = 0;
}

static void on_move_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct run *run = context;
    if (refusal) {
        log_warning("cannot move a job to partition %d: %s", run->move.partition, rd_kafka_err2str(refusal));
        outbox_close(run->copy);
        run->copy = NULL;
        run->move.partition = NO_PARTITION;
        run->job.moves = MAX_MOVES;
        run->inherited = false; /* it has never written */
        run->state = RUN_CLAIMED;
        run->commit = 0;
    }
    watch_schedule(run->shared->advance_timer, 0);
}

static void send_move(struct run *run) {
    run->job.counter = run->move.counter;
    run->job.moves++;
    run->shared->moves++;
    run->copy = outbox_new(run->shared->streams.link->producer, on_move_delivery, run);
    forward_send(&run->job, &run->request, run->copy, run->shared->topics.names[run->priority],
                 run->move.partition);
    run_end(run);
}

void run_open(struct run *run, int64_t epoch) {
    run->opened_ms = clock_monotonic_ms();
    if (run->move.partition != NO_PARTITION) {
        send_move(run);
    } else if (run->inherited) {
        run_start_recovery(run, epoch);
    } else {
        run_open_stream(run, &(struct history){0}, 0);
        if (run->is_unstreamed) {
            stream_use_journal(run->stream, NULL, 0);
        }
    }
}

bool run_has_own_topic(const struct run *run) {
    const char *tokens_topic = run->shared->streams.link->topics[TOPIC_TOKENS];
    return run->job.reply_topic && strcmp(run->job.reply_topic, tokens_topic) != 0;
}

/* A reader only notices a restarted stream by its higher attempt. If the attempt will stay the same, a record
 * that was sent but not acknowledged counts as read too. */
static bool may_have_been_read(const struct run *run) {
    return stream_has_begun(run->stream) || (!run->is_unstreamed && stream_attempt(run->stream) > 0 &&
                                             stream_history(run->stream)->rule.next_seq > 0);
}

void run_take_over_again(struct run *run) {
    run_withdraw(run);
    run->begun |= run->stream && !run->is_redirected && may_have_been_read(run);
    stream_free(run->stream);
    run->stream = NULL;
    run->inherited = true;
    run->was_handed_over = true;
    run->isolation = ISOLATION_NONE;
    run->has_asked_to_deliver = false;
    run->state = RUN_CLAIMED;
    run->commit = 0;
    watch_schedule(run->shared->advance_timer, 0);
}

/* The error goes in a new stream with the same attempt: a reader of both topics would drop a lower one. */
void run_redirect(struct run *run, rd_kafka_resp_err_t refusal, const char *cause, int64_t attempt) {
    const struct kafka_link *link = run->shared->streams.link;
    const char *tokens_topic = link->topics[TOPIC_TOKENS];
    bool is_too_large = refusal == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
    struct error error;
    if (run_has_own_topic(run)) {
        error_set(&error, ERROR_INVALID_REQUEST, "reply_topic \"%s\" cannot be used: %s",
                  run->job.reply_topic, cause);
        free(run->job.reply_topic);
        run->job.reply_topic = NULL;
    } else if (is_too_large && !run->is_stripped) {
        error_set(&error, ERROR_INVALID_REQUEST,
                  "%s refused a record of the job as too large: raise its max.message.bytes, or send less "
                  "metadata and fewer headers or texts",
                  tokens_topic);
        run->is_stripped = true;
    } else {
        kafka_link_fail_write(link, tokens_topic, refusal);
        return;
    }
    run_reject(run, error.code, error.message); /* so that it cannot run if it is taken over again */
    run->is_redirected = true;
    run_withdraw(run);
    stream_free(run->stream);
    if (run->is_stripped) {
        free(run->job.metadata);
        run->job.metadata = NULL;
        rd_kafka_headers_destroy(run->request.headers);
        run->request.headers = NULL;
    }
    run->begun = false;
    run_open_stream(run, &(struct history){0}, attempt);
    stream_abort(run->stream, &error);
    run_end(run);
}

static void on_dead_letter_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct run *run = context;
    if (refusal) {
        log_error("cannot write the dead letter of \"%s\": %s", run->job.id, rd_kafka_err2str(refusal));
    }
    watch_schedule(run->shared->advance_timer, 0);
}

/* The dead letter is written before the error: once the stream has `done`, no later owner would write it. */
static void abort_run(struct run *run) {
    run_withdraw(run);
    if (run->job.dead_letter && run->lacks_body) {
        return;
    }
    if (run->job.dead_letter && !run->copy) {
        const struct kafka_link *link = run->shared->streams.link;
        run->copy = outbox_new(link->producer, on_dead_letter_delivery, run);
        dead_letter_send(link, run->copy, &run->request, run->job.reason);
        run->state = RUN_DEAD_LETTERING;
    } else if (run->state != RUN_DEAD_LETTERING || run_is_idle(run)) {
        struct error error;
        if (run->job.rejection) {
            error_set(&error, run->job.rejection, "%s", run->job.reason);
        }
        stream_abort(run->stream, run->job.rejection ? &error : NULL);
        run_end(run);
    }
}

static void deliver(struct run *run, bool committed) {
    if (stream_awaits_commit(run->stream) && !run->has_asked_to_deliver) {
        run->has_asked_to_deliver = true;
        run->commit = 0;
        watch_schedule(run->shared->advance_timer, 0);
    } else {
        stream_deliver(run->stream, committed);
    }
}

void run_advance(struct run *run, bool committed) {
    run_note_prompt(run);
    if (run->state == RUN_RECOVERING && run_is_recovered(run)) {
        run_finish_recovery(run);
    }
    if (!run->stream || run->state == RUN_HANDED_OVER) {
        return;
    }
    rd_kafka_resp_err_t refusal = stream_refusal(run->stream);
    if (refusal_is_for_missing_partition(refusal) && !run_has_own_topic(run)) {
        run_take_over_again(run); /* which checks that the topic exists, and its partitions */
    } else if (refusal) {
        run_redirect(run, refusal, rd_kafka_err2str(refusal), stream_attempt(run->stream));
    } else if (run->state == RUN_ENDED) {
        deliver(run, committed);
    } else if (run_must_abort(run)) {
        abort_run(run);
    }
}

void run_hand_over(struct run *run) {
    if (run->state == RUN_RECOVERING &&
        (run->journal_recovery ? run->journal_recovery : run->recovery)->fenced) {
        if (!run_is_recovered(run)) {
            return; /* a fence with no record after it would count as a crash */
        }
        run_finish_recovery(run);
    }
    run_withdraw(run);
    if (run->state == RUN_WAITING && run->is_orphan) {
        struct error error;
        error_set(&error, ERROR_INTERNAL, "the job cannot be continued, because its work topic was deleted");
        stream_abort(run->stream, &error);
        run_end(run);
    } else if (run->state == RUN_WAITING && !run->job.rejection) {
        /* Not for a rejected job: the note could hide the cause from the next owner, such as a stream whose
         * start is missing. */
        stream_note_alive(run->stream);
    }
    run_drop_recovery(run);
    if (run->state != RUN_ENDED) {
        run->state = RUN_HANDED_OVER;
    }
}

bool run_is_idle(const struct run *run) {
    return !run->recovery && (!run->stream || stream_is_idle(run->stream)) &&
           (!run->copy || outbox_unacknowledged(run->copy).records == 0);
}

bool run_is_finished(const struct run *run) {
    return run->state == RUN_ENDED && run_is_idle(run) &&
           (!run->stream || (stream_is_delivered(run->stream) && !stream_refusal(run->stream)));
}
