/* Taking a job over: what its stream says, and whether and how the job goes on from there. */
#include "base/log.h"
#include "transport/kafka/work/run.h"

enum {
    TAKEOVERS_BEFORE_ISOLATION = 2,
    MAX_FAILED_ISOLATIONS = 2
};

/* An unstreamed job is fenced in the journal. Its reply topic is only read, to see what was delivered. */
void run_start_recovery(struct run *run, int64_t epoch) {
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

bool run_is_recovered(const struct run *run) {
    return run->recovery->state != RECOVERY_PENDING &&
           (!run->journal_recovery || run->journal_recovery->state != RECOVERY_PENDING);
}

void run_drop_recovery(struct run *run) {
    recovery_free(run->recovery);
    recovery_free(run->journal_recovery);
    run->recovery = NULL;
    run->journal_recovery = NULL;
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

void run_finish_recovery(struct run *run) {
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
