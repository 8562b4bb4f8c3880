#include "transport/kafka/work/partition.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/work/dead_letter.h"

enum {
    MAX_QUEUED_JOBS = 64,
    MAX_QUEUED_BYTES = 256 << 10,
    RECORDS_PER_TURN = 4096,
    LEAST_SKIP_RECORDS = 256, /* fewer are read sooner than a new fetch is answered */
    LAZY_COMMIT_MS = 200,     /* a finished job that is still listed costs a takeover only its reading */
};

struct work_partition *work_partition_new(struct runs *runs, struct group_partition *handle, int64_t offset,
                                          const char *metadata) {
    struct work_partition *partition = memory_new(1, sizeof *partition);
    partition->runs = runs;
    partition->handle = handle;
    partition->priority = group_partition_topic(handle);
    TAILQ_INIT(&partition->claimed);
    TAILQ_INIT(&partition->queued);
    struct ledger *ledger = &partition->ledger;
    if (ledger_inherit(ledger, metadata, offset) == STORED_NEWER) {
        kafka_link_fail_newer(runs->streams.link, "the commit on the work topic");
    }
    if (ledger->job_count > 0) {
        partition->inherited = memory_copy(ledger, sizeof *ledger);
        partition->inherited->since_ms = MIN(ledger->since_ms, clock_unix_ms());
        group_commit(handle, 0);
    }
    return partition;
}

static void free_runs(struct run_list *list) {
    struct run *run = TAILQ_FIRST(list);
    while (run) {
        struct run *next = TAILQ_NEXT(run, in_partition);
        run_free(run);
        run = next;
    }
}

void work_partition_free(struct work_partition *partition) {
    free_runs(&partition->claimed);
    free_runs(&partition->queued);
    free(partition->inherited);
    free(partition);
}

static const char *topic_of(const struct work_partition *partition) {
    return partition->runs->topics.names[partition->priority];
}

/* NULL for a record that intake did not write. */
static struct run *read_run(struct work_partition *partition, const rd_kafka_message_t *message) {
    const struct kafka_link *link = partition->runs->streams.link;
    struct kafka_record view = kafka_record_view(message);
    struct kafka_record request = kafka_record_copy(&view);
    struct forward job;
    enum stored_status status = forward_detach(&job, &request);
    if (status == STORED_READ) {
        return run_new(partition->runs, partition->priority, message, &job, &request);
    }
    if (status == STORED_NEWER) {
        kafka_link_fail_newer(link, "a job on the work topic");
    }
    char *reason = memory_format("%s is internal: publish jobs to %s", topic_of(partition),
                                 link->topics[TOPIC_REQUESTS]);
    log_warning("passed over a record, because %s", reason);
    struct outbox *outbox = outbox_new(link->producer, NULL, NULL);
    dead_letter_send(link, outbox, &request, reason);
    outbox_close(outbox);
    kafka_record_free(&request);
    free(reason);
    return NULL;
}

static void add_claimed(struct work_partition *partition, struct run *run, int64_t since_ms) {
    run_claim(run, since_ms);
    TAILQ_INSERT_TAIL(&partition->claimed, run, in_partition);
    partition->claimed_count++;
}

static const struct ledger_job *next_inherited(const struct work_partition *partition) {
    return partition->inherited ? &partition->inherited->jobs[partition->inherited_read] : NULL;
}

static void pass_inherited(struct work_partition *partition) {
    if (++partition->inherited_read == partition->inherited->job_count) {
        free(partition->inherited);
        partition->inherited = NULL;
    }
}

/* The log has reached `offset` without them. */
static void give_up_inherited_before(struct work_partition *partition, int64_t offset) {
    const struct ledger_job *job;
    while ((job = next_inherited(partition)) && job->offset < offset) {
        log_error("retention removed the unfinished job at offset %" PRId64
                  " of %s [%d]; its stream has no end",
                  job->offset, topic_of(partition), group_partition_id(partition->handle));
        partition->runs->streams.jobs_failed++;
        pass_inherited(partition);
        group_commit(partition->handle, LAZY_COMMIT_MS);
    }
}

static void inherit(struct work_partition *partition, struct run *run) {
    const struct ledger *ledger = partition->inherited;
    run->inherited = true;
    run->begun = next_inherited(partition)->begun;
    run->commit = 1;
    for (int i = 0; i < ledger->move_count; i++) {
        if (ledger->moves[i].offset == run->offset) {
            run->move = ledger->moves[i];
        }
    }
    add_claimed(partition, run, ledger->since_ms);
}

static void take_record(struct work_partition *partition, const rd_kafka_message_t *message) {
    bool is_inherited = partition->inherited && next_inherited(partition)->offset == message->offset;
    struct run *run = NULL;
    if (is_inherited || message->offset >= partition->ledger.next) {
        run = read_run(partition, message);
    }
    if (run && is_inherited) {
        inherit(partition, run);
    } else if (run) {
        TAILQ_INSERT_TAIL(&partition->queued, run, in_partition);
        partition->queued_count++;
        partition->queued_bytes += run->request.value_length;
    } else if (message->offset >= partition->ledger.next && partition->queued_count == 0) {
        partition->ledger.next = message->offset + 1;
        group_commit(partition->handle, LAZY_COMMIT_MS);
    }
    if (run) {
        run_check_cancel(run);
        run_check_expiry(run);
    }
    if (is_inherited) {
        pass_inherited(partition);
    }
}

static void skip_finished(struct work_partition *partition, const rd_kafka_message_t *last) {
    int64_t wanted = partition->inherited ? next_inherited(partition)->offset : partition->ledger.next;
    if (wanted - last->offset > LEAST_SKIP_RECORDS) {
        group_skip(partition->handle, last, wanted);
    }
}

bool work_partition_read(struct work_partition *partition) {
    for (int i = 0; i < RECORDS_PER_TURN; i++) {
        bool full = partition->queued_count >= MAX_QUEUED_JOBS || partition->queued_bytes >= MAX_QUEUED_BYTES;
        rd_kafka_message_t *message = full ? NULL : group_take(partition->handle);
        if (!message) {
            return true;
        }
        give_up_inherited_before(partition, message->offset);
        if (!message->err) {
            take_record(partition, message);
            skip_finished(partition, message);
        }
        rd_kafka_message_destroy(message);
    }
    return false;
}

struct run *work_partition_next(const struct work_partition *partition) {
    bool has_room = !partition->leaving && partition->claimed_count < MAX_LEDGER_JOBS;
    return has_room ? TAILQ_FIRST(&partition->queued) : NULL;
}

void work_partition_claim(struct work_partition *partition) {
    struct run *run = TAILQ_FIRST(&partition->queued);
    TAILQ_REMOVE(&partition->queued, run, in_partition);
    partition->queued_count--;
    partition->queued_bytes -= run->request.value_length;
    partition->ledger.next = run->offset + 1;
    if (ledger_is_repeat(&partition->ledger, run->job.sender, run->job.counter)) {
        run_free(run);
        group_commit(partition->handle, LAZY_COMMIT_MS);
    } else {
        add_claimed(partition, run, clock_unix_ms());
    }
}

bool work_partition_can_move(const struct work_partition *partition) {
    const struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        if (run->move.partition != NO_PARTITION) {
            return false;
        }
    }
    return !partition->leaving && !partition->inherited;
}

void work_partition_move(struct work_partition *partition, struct run *run, int32_t destination) {
    partition->ledger.counter = MAX(partition->ledger.counter + 1, clock_unix_us());
    run_plan_move(run, destination, partition->ledger.counter);
    watch_schedule(partition->runs->advance_timer, 0);
}

void work_partition_advance(struct work_partition *partition) {
    struct run *run = TAILQ_FIRST(&partition->claimed);
    while (run) {
        struct run *next = TAILQ_NEXT(run, in_partition);
        if (run->commit == 0) {
            run->commit = partition->described + 1;
            group_commit(partition->handle, 0);
        }
        if (run->state == RUN_CLAIMED && run->commit <= partition->committed && !partition->leaving) {
            run_open(run, partition->ledger.epoch);
        }
        if (partition->leaving) {
            run_hand_over(run);
        } else {
            run_advance(run);
        }
        if (run_is_finished(run)) {
            TAILQ_REMOVE(&partition->claimed, run, in_partition);
            partition->claimed_count--;
            run_free(run);
            group_commit(partition->handle, LAZY_COMMIT_MS);
        } else if (!run->begun && run->stream && stream_has_begun(run->stream)) {
            run->begun = true;
            group_commit(partition->handle, LAZY_COMMIT_MS);
        }
        run = next;
    }
}

bool work_partition_is_inheriting(const struct work_partition *partition) {
    return partition->inherited || (partition->committed == 0 && partition->claimed_count > 0);
}

static void describe_unread(struct ledger *ledger, const struct ledger *inherited, int first) {
    ledger->since_ms = MIN(ledger->since_ms, inherited->since_ms);
    for (int i = first; i < inherited->job_count; i++) {
        ledger->jobs[ledger->job_count++] = inherited->jobs[i];
    }
    for (int i = 0; i < inherited->move_count; i++) {
        if (inherited->moves[i].offset >= inherited->jobs[first].offset) {
            ledger->moves[ledger->move_count++] = inherited->moves[i];
        }
    }
}

int64_t work_partition_describe(struct work_partition *partition, struct buffer *metadata) {
    struct ledger *ledger = &partition->ledger;
    ledger->job_count = 0;
    ledger->move_count = 0;
    ledger->since_ms = clock_unix_ms();
    const struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        if (run_is_finished(run)) {
            continue;
        }
        ledger->jobs[ledger->job_count++] = (struct ledger_job){run->offset, run->begun};
        ledger->since_ms = MIN(ledger->since_ms, run->since_ms);
        if (run->move.partition != NO_PARTITION) {
            ledger->moves[ledger->move_count++] = run->move;
        }
    }
    if (partition->inherited) {
        describe_unread(ledger, partition->inherited, partition->inherited_read);
    }
    partition->described++;
    return ledger_write(metadata, ledger);
}

void work_partition_note_commit(struct work_partition *partition) {
    partition->committed = partition->described;
}

void work_partition_hand_over(struct work_partition *partition) {
    partition->leaving = true;
    struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        run_hand_over(run);
        group_commit(partition->handle, LAZY_COMMIT_MS);
    }
}

bool work_partition_is_settled(const struct work_partition *partition) {
    const struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        if (!run_is_idle(run)) {
            return false;
        }
    }
    return true;
}
