/* Reads a work partition: the last owner's unfinished jobs, the bodies of jobs that were parked, and new
 * jobs. */
#include <inttypes.h>

#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/work/claims.h"
#include "transport/kafka/work/dead_letter.h"

enum {
    MAX_QUEUED_JOBS = 64,
    MAX_QUEUED_BYTES = 256 << 10,
    RECORDS_PER_TURN = 4096,
    LEAST_SKIP_RECORDS = 256, /* reading through fewer is faster than a seek */
};

static const char *topic_of(const struct work_partition *partition) {
    return partition->runs->topics.names[partition->priority];
}

/* NULL for a record that intake did not write. */
static struct run *read_run(struct work_partition *partition, const struct kafka_message *message) {
    const struct kafka_link *link = partition->runs->streams.link;
    struct kafka_record request = kafka_record_copy(&message->record);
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

static const struct ledger_job *next_inherited(const struct work_partition *partition) {
    return partition->inherited ? &partition->inherited->jobs[partition->inherited_read] : NULL;
}

static void pass_inherited(struct work_partition *partition) {
    if (++partition->inherited_read == partition->inherited->job_count) {
        work_partition_drop_inherited(partition);
    }
}

static struct run *next_without_body(struct run *run) {
    while (run && (!run->lacks_body || run->is_parked)) {
        run = TAILQ_NEXT(run, in_partition);
    }
    return run;
}

/* The consumer has reached `offset` without meeting them, so retention has deleted them. */
static void give_up_inherited_before(struct work_partition *partition, int64_t offset) {
    const struct ledger_job *job;
    while ((job = next_inherited(partition)) && job->offset < offset) {
        log_error("retention removed the unfinished job at offset %" PRId64
                  " of %s [%d]; its stream has no end",
                  job->offset, topic_of(partition), group_partition_id(partition->handle));
        work_partition_count_lost(partition, 1);
        pass_inherited(partition);
    }
}

void work_partition_note_removal(struct work_partition *partition, int64_t first, int64_t end) {
    first = MAX(first, partition->read_end);
    if (first < end) {
        log_error("retention removed offsets %" PRId64 " to %" PRId64
                  " of %s [%d] before they were done; their "
                  "jobs are lost: raise the topic's retention",
                  first, end - 1, topic_of(partition), group_partition_id(partition->handle));
        work_partition_count_lost(partition, end - first);
    }
}

static void inherit(struct work_partition *partition, struct run *run) {
    const struct ledger *ledger = partition->inherited;
    run->inherited = true;
    run->was_handed_over = group_partition_was_released(partition->handle);
    run->begun = next_inherited(partition)->begun;
    run->commit = 1;
    for (int i = 0; i < ledger->move_count; i++) {
        if (ledger->moves[i].offset == run->offset) {
            run->move = ledger->moves[i];
            run->job.sender = ledger->sender;
        }
    }
    work_partition_add_claimed(partition, run, ledger->since_ms);
    partition->inherited_bytes += run->request.value_length;
    if (partition->inherited_bytes > MAX_CLAIMED_BYTES) {
        run_park(run);
    }
}

static void take_message(struct work_partition *partition, const struct kafka_message *message) {
    bool is_inherited =
        !message->is_end && partition->inherited && next_inherited(partition)->offset == message->offset;
    bool is_new = !message->is_end && message->offset >= partition->read_end;
    struct run *run = is_inherited || is_new ? read_run(partition, message) : NULL;
    partition->read_end = MAX(partition->read_end, message->offset + !message->is_end);
    if (run && is_inherited) {
        inherit(partition, run);
    } else if (run) {
        TAILQ_INSERT_TAIL(&partition->queued, run, in_partition);
        partition->queued_count++;
        partition->queued_bytes += run->request.value_length;
    } else if (partition->queued_count == 0 && partition->ledger.next < partition->read_end) {
        partition->ledger.next = partition->read_end;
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

/* Returns the next job that waits for its body. */
static struct run *restore_bodies(struct run *run, const struct kafka_message *message) {
    for (; run && run->offset < message->offset + !message->is_end; run = next_without_body(run)) {
        bool is_there = run->offset == message->offset;
        run_restore_body(run, is_there ? &message->record : NULL);
    }
    return run;
}

bool work_partition_read(struct work_partition *partition) {
    struct run *bodiless = next_without_body(TAILQ_FIRST(&partition->claimed));
    for (int i = 0; i < RECORDS_PER_TURN; i++) {
        int64_t wanted = partition->inherited ? next_inherited(partition)->offset : partition->read_end;
        wanted = bodiless ? MIN(wanted, bodiless->offset) : wanted;
        bool full = partition->queued_count >= MAX_QUEUED_JOBS || partition->queued_bytes >= MAX_QUEUED_BYTES;
        if (partition->leaving || (full && !bodiless)) {
            return true;
        }
        int64_t position = group_position(partition->handle);
        if (position >= 0 && (wanted < position || wanted - position > LEAST_SKIP_RECORDS)) {
            group_seek(partition->handle, wanted);
        }
        struct kafka_message *message = group_take(partition->handle);
        if (!message) {
            return true;
        }
        give_up_inherited_before(partition, message->offset);
        bodiless = restore_bodies(bodiless, message);
        take_message(partition, message);
        fetched_message_free(message);
    }
    return false;
}
