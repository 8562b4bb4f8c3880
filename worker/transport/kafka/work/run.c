#include "transport/kafka/work/run.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    MAX_MOVES = 2,
    SMALL_BODY_BYTES = 2048, /* a parked job keeps a body this small in memory */
    TAKEOVERS_BEFORE_ISOLATION = 2,
    MAX_FAILED_ISOLATIONS = 2,
    MAX_SHORT_ISOLATIONS = 2,
    PROFILE_WAIT_MS = 10000, /* it is in the registry's topic, which we may still be reading */
};

static const char PAST_DEADLINE[] = "the job was not finished by its deadline or timeout";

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
    run->body = job_body_new((char *)request->value, request->value_length);
    return run;
}

static void drop_body(struct run *run) {
    job_body_free(run->body);
    run->body = NULL;
    run->request.value = NULL;
}

static void run_drop_recovery(struct run *run) {
    recovery_free(run->recovery);
    recovery_free(run->journal_recovery);
    run->recovery = NULL;
    run->journal_recovery = NULL;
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
    drop_body(run);
    kafka_record_free(&run->request);
    free(run);
}

/* The job will end with this error. An earlier rejection stays. */
static void run_reject(struct run *run, enum error_code code, const char *reason) {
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
    if (!run->stream && run->job.deadline_ms != 0 &&
        producer_now_ms(run->shared->streams.link->producer) >= run->job.deadline_ms) {
        run_reject(run, ERROR_DEADLINE_EXCEEDED, PAST_DEADLINE);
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
    run->is_unstreamed = !run->begun && job_body_is_unstreamed(run->body);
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
        drop_body(run);
    }
}

void run_restore_body(struct run *run, const struct kafka_record *record) {
    run->request.value_length = record ? record->value_length : 0;
    run->request.value = memory_copy(record ? record->value : "", run->request.value_length);
    run->body = job_body_new((char *)run->request.value, run->request.value_length);
    if (!record) {
        run_reject(run, ERROR_INTERNAL, "the job was removed from its work topic while it waited");
    }
}

static void attach_lifecycle(struct run *run);

static void run_open_stream(struct run *run, struct history *history, int64_t attempt) {
    run->stream = stream_new(&run->shared->streams, &run->job, &run->request, history, attempt);
    run->state = RUN_WAITING;
    attach_lifecycle(run);
}

/* Its `done`, or its move, has been sent. */
static void run_end(struct run *run) {
    run->state = RUN_ENDED;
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

/* An unstreamed job is fenced in the journal. Its reply topic is only read, to see what was delivered. */
static void run_start_recovery(struct run *run, int64_t epoch) {
    const struct kafka_link *link = run->shared->streams.link;
    struct recovery wanted = {
        .address = stream_address_of(link, &run->job, &run->request),
        .since_ms = run->since_ms,
        .attempt = epoch,
        .is_orderly = run->was_handed_over,
        .only_reads = run->is_unstreamed,
        .stream.begun = run->begun,
    };
    run->recovery = takeover_add(run->shared->takeover, &wanted);
    if (run->is_unstreamed && !run->is_redirected) {
        wanted.address = stream_address_in_journal(link, &run->job);
        wanted.only_reads = false;
        wanted.stream.is_journal = true;
        run->journal_recovery = takeover_add(run->shared->takeover, &wanted);
    }
    run->state = RUN_RECOVERING;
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

/* Whether its stream goes to a topic other than the tokens topic. */
static bool run_has_own_topic(const struct run *run) {
    const char *tokens_topic = run->shared->streams.link->topics[TOPIC_TOKENS];
    return run->job.reply_topic && strcmp(run->job.reply_topic, tokens_topic) != 0;
}

/* A reader only notices a restarted stream by its higher attempt. If the attempt will stay the same, a record
 * that was sent but not acknowledged counts as read too. */
static bool may_have_been_read(const struct run *run) {
    return stream_has_begun(run->stream) || (!run->is_unstreamed && stream_attempt(run->stream) > 0 &&
                                             stream_history(run->stream)->rule.next_seq > 0);
}

/* Drops its stream, and makes it a claimed job again, to be taken over like another worker's. */
static void run_take_over_again(struct run *run) {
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

/* The job's records cannot be written, so it ends with an error on the tokens topic. That goes in a new
 * stream with the same attempt: a reader of both topics would drop a lower one. */
static void run_redirect(struct run *run, rd_kafka_resp_err_t refusal, const char *cause, int64_t attempt) {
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

void dead_letter_send(const struct kafka_link *link, struct outbox *outbox,
                      const struct kafka_record *request, const char *reason) {
    struct kafka_record dead_letter = *request;
    dead_letter.headers = kafka_record_headers_with(request, "sluice-error", reason);
    outbox_send(outbox, link->topics[TOPIC_DEAD_LETTERS], RD_KAFKA_PARTITION_UA, &dead_letter);
    rd_kafka_headers_destroy(dead_letter.headers);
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
    if (run->job.dead_letter && !run->body) {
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

static bool run_is_recovered(const struct run *run) {
    return run->recovery->state != RECOVERY_PENDING &&
           (!run->journal_recovery || run->journal_recovery->state != RECOVERY_PENDING);
}

static void check_for_poison(struct run *run) {
    const struct history *history = stream_history(run->stream);
    if (history->runs_alone >= MAX_FAILED_ISOLATIONS && !run_must_abort(run)) {
        log_error("gave up the job at %s, which keeps ending workers", run->recovery->address.origin);
        run_reject(run, ERROR_TOO_MANY_ATTEMPTS, "workers died each time that they ran this job, even alone");
        run->job.dead_letter = true;
        stream_restart(run->stream); /* the size of its answer may be what crashes them */
    } else if (history->takeovers >= TAKEOVERS_BEFORE_ISOLATION) {
        run->isolation = ISOLATION_DUE;
    }
}

static void continue_stream(struct run *run) {
    struct recovery *recovery = run->recovery;
    if (scanned_stream_is_cut(&recovery->stream)) {
        log_error("retention removed the start of the stream of %s: raise the retention of %s",
                  recovery->address.origin, recovery->address.topic);
        run_reject(run, ERROR_INTERNAL,
                   "the job cannot be continued, because retention removed its earlier tokens");
    } else if (recovery->stream.history.has_bad_choice) {
        run_reject(run, ERROR_INTERNAL,
                   "the job cannot be continued, because its stream has a damaged record");
    }
    run_open_stream(run, &recovery->stream.history, recovery->attempt);
    check_for_poison(run);
}

static bool journal_fits_reader(struct scanned_stream *journal, const struct scanned_stream *reader) {
    if (!journal->last_record) {
        return !history_has_output(&reader->history);
    }
    return !scanned_stream_is_cut(journal) && !scanned_stream_is_cut(reader) &&
           saved_parts_skip(&journal->parts, &reader->history);
}

static void continue_journal(struct run *run) {
    struct scanned_stream *journal = &run->journal_recovery->stream;
    const struct scanned_stream *reader = &run->recovery->stream;
    if (!journal_fits_reader(journal, reader)) {
        /* The journal is unusable, so the job is taken over again as a streamed one, from what its reader
         * has. */
        run->is_unstreamed = false;
        run->begun = reader->history.rule.next_seq > 0;
        run_take_over_again(run);
        return;
    }
    bool is_cut = scanned_stream_is_cut(journal);
    run_open_stream(run, &journal->history, run->recovery->attempt);
    stream_use_journal(run->stream, journal, reader->history.rule.next_seq);
    if (stream_has_ended(run->stream)) {
        run_end(run);
        return;
    }
    if (is_cut) {
        stream_restart(run->stream);
    }
    check_for_poison(run);
}

/* The stream has a higher attempt than ours. Usually the partition has a new owner, which this worker is
 * about to learn. But a rerouted job's attempts may be epochs of a deleted partition, and then nobody
 * finishes it. */
static void yield_job(struct run *run) {
    if (!run->job.is_rerouted) {
        run->state = RUN_HANDED_OVER;
        return;
    }
    log_error("the job at %s may have no end, since its work topic was deleted",
              run->recovery->address.origin);
    run->shared->streams.jobs_failed++;
    run->shared->streams.jobs_lost++;
    run_end(run);
}

/* Gives the job its stream, or ends it. */
static void run_finish_recovery(struct run *run) {
    const struct recovery *recovery = run->recovery;
    const struct recovery *journal = run->journal_recovery;
    const struct reader_rule *rule = &recovery->stream.history.rule;
    if (rule->done) {
        run_end(run);
    } else if (recovery->state == RECOVERY_NO_PARTITION && !run_has_own_topic(run)) {
        /* The tokens topic was recreated with fewer partitions. Every worker falls back to partition 0. */
        *(run->job.reply_topic ? &run->job.reply_partition : &run->job.tokens_partition) = 0;
        run_take_over_again(run);
    } else if (recovery->state != RECOVERY_COMPLETE) {
        run_redirect(run, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART,
                     "it is gone, or the worker that took the job over may not both Read and Write it",
                     recovery->attempt);
    } else if (journal && journal->state == RECOVERY_IMPOSSIBLE) {
        kafka_link_fail_write(run->shared->streams.link, journal->address.topic,
                              RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    } else if (rule->attempt > recovery->attempt ||
               (journal && journal->stream.history.rule.attempt > recovery->attempt)) {
        yield_job(run);
    } else {
        run->shared->takeovers++;
        (journal ? continue_journal : continue_stream)(run);
    }
    run_drop_recovery(run);
}

/* Tells the routing that the prompt is cached here, once it has been prefilled. */
static void run_note_prompt(struct run *run) {
    if (!run->block_hashes || !run->has_run || !run->body) {
        return;
    }
    routing_note_prompt(run->shared->routing, run->body, run->job.adapter, run->block_hashes,
                        run->block_count);
    free(run->block_hashes);
    run->block_hashes = NULL;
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

/* The deadline may come in any state, so run_advance acts on it. After a change of model, a job that has
 * delivered nothing starts again on this worker's. */
static void on_error(void *context, const struct error *error) {
    struct run *run = context;
    run_withdraw(run);
    if (error->code == ERROR_DEADLINE_EXCEEDED) {
        if (!run->cancelled) {
            run_reject(run, error->code, error->message);
        }
        watch_schedule(run->shared->advance_timer, 0);
    } else if (error->code == ERROR_MODEL_CHANGED && stream_restart(run->stream)) {
        watch_schedule(run->shared->advance_timer, 0);
    } else {
        stream_abort(run->stream, error);
        run_end(run);
    }
}

static void on_accepted(void *context, const struct job_info *info) {
    struct run *run = context;
    struct error error;
    if (!stream_accept(run->stream, info, run->body, &error)) {
        on_error(run, &error);
        return;
    }
    free(run->block_hashes);
    run->block_hashes = memory_copy(info->block_hashes, info->block_count * sizeof *info->block_hashes);
    run->block_count = info->block_count;
}

static void on_output(void *context, const struct output *output) {
    struct run *run = context;
    stream_add(run->stream, output);
    run->has_run = true;
    struct error error;
    if (output->last) {
        run_end(run);
    } else if (!stream_check_size(run->stream, &error)) {
        on_error(run, &error);
    } else if (run->inherited && !run->has_survived && stream_has_survived(run->stream)) {
        run->has_survived = true;
        stream_note_alive(run->stream);
        run->isolation = run->isolation == ISOLATION_RUNNING ? ISOLATION_PASSED : ISOLATION_NONE;
    } else if (stream_is_stalled(run->stream) || streams_are_backed_up(&run->shared->streams) ||
               (run->isolation == ISOLATION_NONE && stream_lacks_memory(run->stream))) {
        run_withdraw(run);
    }
}

/* For a job with texts, one partial result passes the first isolations, so that other jobs do not wait long.
 * Later isolations run the whole job, so that a poison text is found in the end. */
static void on_partial_result(void *context, const struct partial_result *result) {
    struct run *run = context;
    stream_add_partial_result(run->stream, result);
    run->has_run = true;
    if (run->isolation == ISOLATION_RUNNING &&
        stream_history(run->stream)->isolations < MAX_SHORT_ISOLATIONS) {
        stream_note_alive(run->stream);
        run->isolation = ISOLATION_PASSED;
    }
}

/* A job whose pinned profile is gone runs with this worker's, provided that the prompt comes out the same. */
static bool find_profile(const struct run *run, const char **profile) {
    const char *digest = stream_foreign_profile(run->stream);
    *profile = digest ? registry_find_profile(run->shared->streams.registry, digest) : NULL;
    if (digest && !*profile && clock_monotonic_ms() - run->opened_ms >= PROFILE_WAIT_MS) {
        stream_lifecycle(run->stream)->history.is_inexact = true;
        return true;
    }
    return !digest || *profile;
}

static int64_t broker_now_ms(void *context) {
    const struct run *run = context;
    return producer_now_ms(run->shared->streams.link->producer);
}

static void attach_lifecycle(struct run *run) {
    struct lifecycle *job = stream_lifecycle(run->stream);
    job->service = run->shared->service;
    job->callbacks = (struct job_callbacks){on_accepted, on_output, on_error, on_partial_result};
    job->context = run;
    lifecycle_set_deadline(job, run->shared->streams.link->loop,
                           (struct deadline){run->job.deadline_ms, PAST_DEADLINE, broker_now_ms});
}

void run_submit(struct run *run) {
    struct lifecycle *job = stream_lifecycle(run->stream);
    job->submission = (struct submission){
        .body = run->body,
        .published_ms = run->job.published_ms,
        .default_seed = forward_default_seed(&run->job),
        .priority = run->priority,
    };
    struct error error;
    if (!stream_match_model(run->stream, &job->submission.adapter, &error)) {
        on_error(run, &error);
    } else if (run->body && find_profile(run, &job->submission.profile)) {
        lifecycle_resume(job, broker_now_ms(run));
        run->state = RUN_ACTIVE;
    }
}

void run_withdraw(struct run *run) {
    if (run->state == RUN_ACTIVE) {
        lifecycle_pause(stream_lifecycle(run->stream));
        run->state = RUN_WAITING;
    }
}
