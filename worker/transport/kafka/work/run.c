#include "transport/kafka/work/run.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/work/dead_letter.h"

enum {
    TAKEOVERS_BEFORE_TRIAL = 2,
    MAX_FAILED_TRIALS = 2,
    MAX_MOVES = 2
};

struct run *run_new(struct runs *runs, enum priority priority, const rd_kafka_message_t *message,
                    struct forward *job, struct kafka_record *request) {
    struct run *run = memory_new(1, sizeof *run);
    run->shared = runs;
    run->priority = priority;
    run->partition = message->partition;
    run->offset = message->offset;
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
    recovery_free(run->recovery);
    stream_free(run->stream);
    outbox_close(run->copy);
    free(run->block_hashes);
    forward_free(&run->job);
    kafka_record_free(&run->request);
    free(run);
}

static void reject(struct run *run, enum error_code code, const char *reason) {
    if (!run->job.rejection) {
        run->job.rejection = code;
        run->job.reason = memory_copy_text(reason);
    }
}

bool run_is_doomed(const struct run *run) {
    return run->cancelled || run->job.rejection;
}

bool run_has_progress(const struct run *run) {
    return run->begun || run->has_run || (run->stream && stream_history(run->stream)->first_token_ms > 0);
}

void run_check_cancel(struct run *run) {
    run->cancelled |= !run->job.rejection && cancels_cover(run->shared->cancels, &run->job);
}

void run_check_expiry(struct run *run) {
    if (run_is_doomed(run)) {
        return;
    }
    if (run->job.deadline_ms != 0 && clock_unix_ms() >= run->job.deadline_ms) {
        reject(run, ERROR_DEADLINE_EXCEEDED, "the job was not finished by its deadline or timeout");
    } else if (run->shared->retired &&
               (!run->shared->service || !(run->inherited || run_has_progress(run)))) {
        char *reason = memory_format("model \"%s\" has been retired", run->shared->streams.model);
        reject(run, ERROR_MODEL_NOT_FOUND, reason);
        free(reason);
    }
}

void run_claim(struct run *run, int64_t since_ms) {
    run->state = RUN_CLAIMED;
    run->since_ms = since_ms;
    struct run *older = TAILQ_LAST(&run->shared->claimed, run_list);
    while (older && older->job.counter > run->job.counter) {
        older = TAILQ_PREV(older, run_list, in_claimed);
    }
    if (older) {
        TAILQ_INSERT_AFTER(&run->shared->claimed, older, run, in_claimed);
    } else {
        TAILQ_INSERT_HEAD(&run->shared->claimed, run, in_claimed);
    }
}

static void open_stream(struct run *run, struct history *history, int64_t attempt) {
    run->stream = stream_new(&run->shared->streams, &run->job, &run->request, history, attempt);
    run->state = RUN_WAITING;
}

void run_end(struct run *run) {
    run->state = RUN_ENDED;
    run->ticket = 0;
    watch_schedule(run->shared->advance_timer, 0);
}

bool run_is_movable(const struct run *run) {
    return run->state == RUN_ACTIVE && !run->inherited && !run_has_progress(run) &&
           run->job.moves < MAX_MOVES;
}

void run_plan_move(struct run *run, int32_t partition, int64_t counter) {
    run_withdraw(run);
    stream_free(run->stream);
    run->stream = NULL;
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
    run->job.sender = FIRST_MOVE_SENDER + run->partition;
    run->job.counter = run->move.counter;
    run->job.moves++;
    run->shared->moves++;
    run->copy = outbox_new(run->shared->streams.link->producer, on_move_delivery, run);
    forward_send(&run->job, &run->request, run->copy, run->shared->topics.names[run->priority],
                 run->move.partition);
    run_end(run);
}

void run_open(struct run *run, int64_t epoch) {
    if (run->move.partition != NO_PARTITION) {
        send_move(run);
        return;
    }
    if (!run->inherited) {
        open_stream(run, &(struct history){0}, 0);
        return;
    }
    struct recovery wanted = {
        .address = address_of(run->shared->streams.link, &run->job, &run->request),
        .since_ms = run->since_ms,
        .attempt = epoch,
        .stream.begun = run->begun,
    };
    run->recovery = takeover_add(run->shared->takeover, &wanted);
    run->state = RUN_RECOVERING;
}

/* The job's own topic is of no use, so it is told so on the tokens topic, in a stream of its own. That keeps
 * the attempt, or a reader of both topics would drop it. */
static void redirect(struct run *run, rd_kafka_resp_err_t refusal, const char *cause, int64_t attempt) {
    const struct kafka_link *link = run->shared->streams.link;
    if (!run->job.reply_topic || strcmp(run->job.reply_topic, link->topics[TOPIC_TOKENS]) == 0) {
        kafka_link_fail_write(link, link->topics[TOPIC_TOKENS], refusal);
    }
    struct error error;
    error_set(&error, ERROR_INVALID_REQUEST, "reply_topic \"%s\" cannot be used: %s", run->job.reply_topic,
              cause);
    run_withdraw(run);
    stream_free(run->stream);
    free(run->job.reply_topic);
    run->job.reply_topic = NULL;
    run->begun = false;
    open_stream(run, &(struct history){0}, attempt);
    stream_abort(run->stream, &error);
    run_end(run);
}

static void judge_history(struct run *run, const struct scanned_stream *scanned) {
    const struct history *history = &scanned->history;
    if (scanned_stream_is_cut(scanned)) {
        log_error("retention removed the start of the stream of %s: raise the retention of %s",
                  run->recovery->address.origin, run->recovery->address.topic);
        reject(run, ERROR_INTERNAL,
               "the job cannot be continued, because retention removed its earlier tokens");
    } else if (history->has_bad_choice) {
        reject(run, ERROR_INTERNAL, "the job cannot be continued, because its stream has a damaged record");
    } else if (history->other_tokenizer) {
        reject(run, ERROR_MODEL_CHANGED,
               "the job cannot be continued, because the model's tokenizer has changed");
    } else if (history->runs_alone >= MAX_FAILED_TRIALS && !run_is_doomed(run)) {
        log_error("gave up the job at %s, which keeps ending workers", run->recovery->address.origin);
        reject(run, ERROR_TOO_MANY_ATTEMPTS, "workers died each time that they ran this job, even alone");
        run->job.dead_letter = true;
    } else if (history->takeovers >= TAKEOVERS_BEFORE_TRIAL) {
        run->trial = TRIAL_DUE;
    }
}

static void finish_recovery(struct run *run) {
    struct recovery *recovery = run->recovery;
    struct history *history = &recovery->stream.history;
    if (history->rule.done) {
        run_end(run);
    } else if (recovery->state == RECOVERY_IMPOSSIBLE) {
        redirect(run, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART,
                 "it is gone, or the worker that took the job over may not both Read and Write it",
                 recovery->attempt);
    } else if (history->rule.attempt > recovery->attempt) {
        run->state = RUN_HANDED_OVER; /* a later owner has it, which this worker is about to learn */
    } else {
        run->shared->takeovers++;
        judge_history(run, &recovery->stream);
        open_stream(run, history, recovery->attempt);
    }
    recovery_free(recovery);
    run->recovery = NULL;
}

static void on_dead_letter_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    (void)offset;
    struct run *run = context;
    if (refusal) {
        log_error("cannot write the dead letter of \"%s\": %s", run->job.id, rd_kafka_err2str(refusal));
    }
    watch_schedule(run->shared->advance_timer, 0);
}

/* The dead letter goes first: once `done` is there, no later owner would write it. */
static void carry_out_doom(struct run *run) {
    run_withdraw(run);
    if (run->job.dead_letter && !run->copy) {
        const struct kafka_link *link = run->shared->streams.link;
        run->copy = outbox_new(link->producer, on_dead_letter_delivery, run);
        dead_letter_send(link, run->copy, &run->request, run->job.reason);
        run->state = RUN_BURYING;
    } else if (run->state != RUN_BURYING || run_is_idle(run)) {
        struct error error;
        if (run->job.rejection) {
            error_set(&error, run->job.rejection, "%s", run->job.reason);
        }
        stream_abort(run->stream, run->job.rejection ? &error : NULL);
        run_end(run);
    }
}

void run_advance(struct run *run) {
    run_note_prompt(run);
    if (run->state == RUN_RECOVERING && run->recovery->state != RECOVERY_PENDING) {
        finish_recovery(run);
    }
    if (!run->stream || run->state == RUN_HANDED_OVER) {
        return;
    }
    if (stream_refusal(run->stream)) {
        redirect(run, stream_refusal(run->stream), rd_kafka_err2str(stream_refusal(run->stream)),
                 stream_attempt(run->stream));
    } else if (run->state != RUN_ENDED && run_is_doomed(run)) {
        carry_out_doom(run);
    }
}

void run_hand_over(struct run *run) {
    if (run->state == RUN_RECOVERING && run->recovery->fenced) {
        if (run->recovery->state == RECOVERY_PENDING) {
            return; /* a fence with nothing after it would count as a death */
        }
        finish_recovery(run);
    }
    run_withdraw(run);
    if (run->state == RUN_WAITING) {
        stream_checkpoint(run->stream);
    }
    recovery_free(run->recovery);
    run->recovery = NULL;
    if (run->state != RUN_ENDED) {
        run->state = RUN_HANDED_OVER;
    }
}

bool run_is_idle(const struct run *run) {
    return !run->recovery && (!run->stream || stream_is_idle(run->stream)) &&
           (!run->copy || outbox_unacknowledged(run->copy).records == 0);
}

bool run_is_finished(const struct run *run) {
    return run->state == RUN_ENDED && run_is_idle(run) && !(run->stream && stream_refusal(run->stream));
}
