#include "transport/kafka/work/work_partition.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/work/run.h"

enum {
    LAZY_COMMIT_MS = 200, /* a finished job left in the ledger only costs a takeover one more read */
    MAX_QUEUED_JOBS = 64,
    MAX_QUEUED_BYTES = 256 << 10,
    RECORDS_PER_TURN = 4096,
    LEAST_SKIP_RECORDS = 256, /* reading through fewer is faster than a seek */
};

static int64_t now_ms(const struct work_partition *partition) {
    return producer_now_ms(partition->runs->streams.link->producer);
}

static void count_lost(struct work_partition *partition, int64_t count) {
    partition->runs->streams.jobs_failed += count;
    partition->runs->streams.jobs_lost += count;
    group_commit(partition->handle, LAZY_COMMIT_MS);
}

struct work_partition *work_partition_new(struct runs *runs, struct group_partition *handle, int64_t offset,
                                          const json_t *state) {
    struct work_partition *partition = memory_new(1, sizeof *partition);
    partition->runs = runs;
    partition->handle = handle;
    partition->priority = group_partition_topic(handle);
    TAILQ_INIT(&partition->claimed);
    TAILQ_INIT(&partition->queued);
    struct ledger *ledger = &partition->ledger;
    ledger_read(ledger, state, group_partition_id(handle), offset);
    ledger->lost_until = MAX(ledger->lost_until, group_partition_lost_until(handle));
    partition->read_end = ledger->next;
    if (ledger->job_count > 0) {
        partition->inherited = memory_new(1, sizeof *ledger);
        ledger_read(partition->inherited, state, group_partition_id(handle), offset);
        partition->inherited->since_ms = MIN(ledger->since_ms, now_ms(partition));
    }
    if (ledger->orphans > 0) {
        log_error("some jobs of %s have no end, since their worker stopped after the topic was deleted",
                  runs->topics.names[partition->priority]);
        count_lost(partition, ledger->orphans);
    }
    return partition;
}

static void drop_inherited(struct work_partition *partition) {
    if (partition->inherited) {
        ledger_free(partition->inherited);
        free(partition->inherited);
        partition->inherited = NULL;
    }
}

static void free_runs(struct run_list *list) {
    struct run *run = TAILQ_FIRST(list);
    while (run) {
        struct run *next = TAILQ_NEXT(run, in_partition);
        run_free(run);
        run = next;
    }
}

static void on_released(void *context) {
    struct work_partition *partition = context;
    LIST_REMOVE(partition, in_work);
    free_runs(&partition->claimed);
    free_runs(&partition->queued);
    drop_inherited(partition);
    ledger_free(&partition->ledger);
    free(partition);
}

static void add_claimed(struct work_partition *partition, struct run *run, int64_t since_ms) {
    run_claim(run, since_ms);
    TAILQ_INSERT_TAIL(&partition->claimed, run, in_partition);
    partition->claimed_count++;
}

struct run *work_partition_next(const struct work_partition *partition) {
    bool has_room = !partition->leaving && !partition->draining && partition->claimed_count < MAX_LEDGER_JOBS;
    return has_room ? TAILQ_FIRST(&partition->queued) : NULL;
}

/* A rerouted job has no counter to deduplicate it by. If an earlier copy has already finished, reading its
 * stream back shows that. */
static bool is_running_already(const struct work_partition *partition, const struct forward *job) {
    const struct run *run = job->is_rerouted ? TAILQ_FIRST(&partition->claimed) : NULL;
    while (run && (run->job.source != job->source || run->job.offset != job->offset ||
                   strcmp(run->job.id, job->id) != 0)) {
        run = TAILQ_NEXT(run, in_partition);
    }
    return run;
}

void work_partition_claim(struct work_partition *partition) {
    struct run *run = TAILQ_FIRST(&partition->queued);
    TAILQ_REMOVE(&partition->queued, run, in_partition);
    partition->queued_count--;
    partition->queued_bytes -= run->request.value_length;
    partition->ledger.next = partition->queued_count > 0 ? run->offset + 1 : partition->read_end;
    if (ledger_is_repeat(&partition->ledger, run->job.sender, run->job.counter) ||
        is_running_already(partition, &run->job)) {
        run_free(run);
        group_commit(partition->handle, LAZY_COMMIT_MS);
    } else {
        run->inherited = run->job.is_rerouted || run->offset < partition->ledger.lost_until;
        add_claimed(partition, run, run->inherited ? run->job.published_ms : now_ms(partition));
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
    run_plan_move(run, destination, partition->ledger.sender, ++partition->ledger.counter);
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
        bool committed = run->commit <= partition->committed;
        if (run->state == RUN_CLAIMED && committed && !partition->leaving) {
            run_open(run, group_partition_epoch(partition->handle));
        }
        if (partition->leaving) {
            run_hand_over(run);
        } else {
            run_advance(run, committed);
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

static void describe_unread(struct ledger *ledger, const struct ledger *inherited, size_t first) {
    ledger->since_ms = MIN(ledger->since_ms, inherited->since_ms);
    for (size_t i = first; i < inherited->job_count; i++) {
        ledger_add_job(ledger, inherited->jobs[i]);
    }
    for (int i = 0; i < inherited->move_count; i++) {
        if (inherited->moves[i].offset >= inherited->jobs[first].offset) {
            ledger->moves[ledger->move_count++] = inherited->moves[i];
        }
    }
}

/* The topic was recreated. Jobs that are in memory still run, as orphans. */
static void on_replaced(void *context, int64_t unread) {
    struct work_partition *partition = context;
    if (partition->inherited) {
        unread += (int64_t)(partition->inherited->job_count - partition->inherited_read);
    }
    count_lost(partition, unread);
    drop_inherited(partition);
    while (partition->queued_count > 0) {
        work_partition_claim(partition);
    }
    struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        run->is_orphan = true;
        if (!run->body) {
            run_restore_body(run, NULL);
        }
    }
    partition->ledger.next = 0;
    partition->ledger.lost_until = 0;
    partition->read_end = 0;
}

static json_t *describe(void *context, int64_t *offset) {
    struct work_partition *partition = context;
    struct ledger *ledger = &partition->ledger;
    ledger->job_count = 0;
    ledger->move_count = 0;
    ledger->orphans = 0;
    ledger->since_ms = now_ms(partition);
    const struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        ledger->orphans += run->is_orphan && !run_is_finished(run);
        if (run->is_orphan || run_is_finished(run)) {
            continue;
        }
        ledger_add_job(ledger, (struct ledger_job){run->offset, run->begun});
        ledger->since_ms = MIN(ledger->since_ms, run->since_ms);
        if (run->move.partition != NO_PARTITION) {
            ledger->moves[ledger->move_count++] = run->move;
        }
    }
    if (partition->inherited) {
        describe_unread(ledger, partition->inherited, partition->inherited_read);
    }
    partition->described++;
    return ledger_write(ledger, offset);
}

static void on_committed(void *context) {
    struct work_partition *partition = context;
    partition->committed = partition->described;
}

static bool is_idle(const void *context) {
    const struct work_partition *partition = context;
    return partition->claimed_count + partition->queued_count == 0 && !partition->inherited;
}

/* A stream whose destination is blocked may take long to end, and the partition's other jobs must not wait
 * for it. */
static bool drain(void *context) {
    struct work_partition *partition = context;
    bool is_drained = !partition->inherited;
    bool was_draining = partition->draining;
    partition->draining = true;
    const struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        if (run_has_delivered(run)) {
            is_drained = false;
            partition->draining &= !run->is_parked;
        }
    }
    partition->runs->partitions_changed |= partition->draining != was_draining;
    return is_drained;
}

static void on_leaving(void *context) {
    struct work_partition *partition = context;
    partition->runs->partitions_changed = true;
    partition->leaving = true;
    struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        run_hand_over(run);
    }
}

static bool is_flushed(const void *context) {
    const struct work_partition *partition = context;
    const struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        if (!run_is_idle(run)) {
            return false;
        }
    }
    return true;
}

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
        drop_inherited(partition);
    }
}

static struct run *next_without_body(struct run *run) {
    while (run && (run->body || run->is_parked)) {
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
        count_lost(partition, 1);
        pass_inherited(partition);
    }
}

static void on_removed(void *context, int64_t first, int64_t end) {
    struct work_partition *partition = context;
    first = MAX(first, partition->read_end);
    if (first < end) {
        log_error("retention removed offsets %" PRId64 " to %" PRId64
                  " of %s [%d] before they were done; their "
                  "jobs are lost: raise the topic's retention",
                  first, end - 1, topic_of(partition), group_partition_id(partition->handle));
        count_lost(partition, end - first);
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
    add_claimed(partition, run, ledger->since_ms);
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

const struct group_handler WORK_PARTITION_HANDLER = {
    .on_removed = on_removed,
    .on_replaced = on_replaced,
    .describe = describe,
    .on_committed = on_committed,
    .is_idle = is_idle,
    .drain = drain,
    .on_leaving = on_leaving,
    .is_flushed = is_flushed,
    .on_released = on_released,
};
