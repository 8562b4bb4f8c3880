#include "transport/kafka/work/partition.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

enum {
    MAX_QUEUED_JOBS = 64,
    MAX_QUEUED_BYTES = 256 << 10,
    RECORDS_PER_TURN = 4096,
    LAZY_COMMIT_MS = 200, /* a finished job that is still listed costs a takeover only its reading */
};

struct work_partition *work_partition_new(struct runs *runs, struct group_partition *handle, int64_t offset,
                                          const char *metadata) {
    struct work_partition *partition = memory_new(1, sizeof *partition);
    partition->runs = runs;
    partition->handle = handle;
    TAILQ_INIT(&partition->claimed);
    TAILQ_INIT(&partition->queued);
    struct ledger *ledger = &partition->ledger;
    if (ledger_inherit(ledger, metadata, offset) == STORED_NEWER) {
        kafka_link_fail_newer(runs->streams.link, "the commit on the work topic");
    }
    partition->inherited = memory_copy(ledger->jobs, ledger->job_count * sizeof ledger->jobs[0]);
    partition->inherited_count = ledger->job_count;
    partition->inherited_since_ms = MIN(ledger->since_ms, clock_unix_ms());
    if (partition->inherited_count > 0) {
        group_commit(handle, 0);
    }
    return partition;
}

static void free_runs(struct run_list *list) {
    struct run *run = TAILQ_FIRST(list);
    while (run) {
        struct run *next = TAILQ_NEXT(run, in_partition);
        run_release(run);
        run = next;
    }
}

void work_partition_free(struct work_partition *partition) {
    free_runs(&partition->claimed);
    free_runs(&partition->queued);
    free(partition->inherited);
    free(partition);
}

/* NULL for a record that intake did not write. */
static struct run *read_run(struct work_partition *partition, const rd_kafka_message_t *message) {
    const struct kafka_link *link = partition->runs->streams.link;
    struct kafka_record view = kafka_record_view(message);
    struct kafka_record request = kafka_record_copy(&view);
    struct forward job;
    enum stored_status status = forward_detach(&job, &request);
    if (status == STORED_READ) {
        return run_new(partition->runs, message->offset, &job, &request);
    }
    if (status == STORED_NEWER) {
        kafka_link_fail_newer(link, "a job on the work topic");
    }
    char *reason =
        memory_format("%s is internal: publish jobs to %s", link->work_topic, link->topics[TOPIC_REQUESTS]);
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
    bool any = partition->inherited_read < partition->inherited_count;
    return any ? &partition->inherited[partition->inherited_read] : NULL;
}

/* The log has reached `offset` without them. */
static void give_up_inherited_before(struct work_partition *partition, int64_t offset) {
    const struct ledger_job *job;
    while ((job = next_inherited(partition)) && job->offset < offset) {
        log_error(
            "retention removed the unfinished job at offset %" PRId64 " of %s [%d]; its stream has no end",
            job->offset, partition->runs->streams.link->work_topic, group_partition_id(partition->handle));
        partition->runs->streams.jobs_failed++;
        partition->inherited_read++;
        group_commit(partition->handle, LAZY_COMMIT_MS);
    }
}

static void take_record(struct work_partition *partition, const rd_kafka_message_t *message) {
    const struct ledger_job *inherited = next_inherited(partition);
    bool is_inherited = inherited && inherited->offset == message->offset;
    partition->inherited_read += is_inherited;
    struct run *run = NULL;
    if (is_inherited || message->offset >= partition->ledger.next) {
        run = read_run(partition, message);
    }
    if (run && is_inherited) {
        run->inherited = true;
        run->begun = inherited->begun;
        add_claimed(partition, run, partition->inherited_since_ms);
    } else if (run) {
        TAILQ_INSERT_TAIL(&partition->queued, run, in_partition);
        partition->queued_count++;
        partition->queued_bytes += run->request.value_length;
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
    if (ledger_is_repeat(&partition->ledger, run->job.source, run->job.counter)) {
        run_release(run);
        group_commit(partition->handle, LAZY_COMMIT_MS);
    } else {
        add_claimed(partition, run, clock_unix_ms());
        group_commit(partition->handle, 0);
    }
}

void work_partition_advance(struct work_partition *partition) {
    struct run *run = TAILQ_FIRST(&partition->claimed);
    while (run) {
        struct run *next = TAILQ_NEXT(run, in_partition);
        if (run->state == RUN_CLAIMED && run->offset < partition->committed_next) {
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
            run_release(run);
            group_commit(partition->handle, LAZY_COMMIT_MS);
        } else if (!run->begun && run->stream && stream_has_begun(run->stream)) {
            run->begun = true;
            group_commit(partition->handle, LAZY_COMMIT_MS);
        }
        run = next;
    }
}

bool work_partition_is_inheriting(const struct work_partition *partition) {
    return next_inherited(partition) || (partition->inherited_count > 0 && partition->committed_next == 0);
}

int64_t work_partition_describe(struct work_partition *partition, struct buffer *metadata) {
    struct ledger *ledger = &partition->ledger;
    ledger->job_count = 0;
    ledger->since_ms = next_inherited(partition) ? partition->inherited_since_ms : clock_unix_ms();
    const struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        if (!run_is_finished(run)) {
            ledger->jobs[ledger->job_count++] = (struct ledger_job){run->offset, run->begun};
            ledger->since_ms = MIN(ledger->since_ms, run->since_ms);
        }
    }
    for (int i = partition->inherited_read; i < partition->inherited_count; i++) {
        ledger->jobs[ledger->job_count++] = partition->inherited[i];
    }
    partition->described_next = ledger->next;
    return ledger_write(metadata, ledger);
}

void work_partition_note_commit(struct work_partition *partition) {
    partition->committed_next = partition->described_next;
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
