#include "transport/kafka/work/work_partition.h"

#include <string.h>

#include "base/log.h"
#include "base/memory.h"

static int64_t now_ms(const struct work_partition *partition) {
    return producer_now_ms(partition->runs->streams.link->producer);
}

void work_partition_count_lost(struct work_partition *partition, int64_t count) {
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
        work_partition_count_lost(partition, ledger->orphans);
    }
    return partition;
}

void work_partition_drop_inherited(struct work_partition *partition) {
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

void work_partition_free(struct work_partition *partition) {
    free_runs(&partition->claimed);
    free_runs(&partition->queued);
    work_partition_drop_inherited(partition);
    ledger_free(&partition->ledger);
    free(partition);
}

void work_partition_add_claimed(struct work_partition *partition, struct run *run, int64_t since_ms) {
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
        work_partition_add_claimed(partition, run,
                                   run->inherited ? run->job.published_ms : now_ms(partition));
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
void work_partition_replace(struct work_partition *partition, int64_t unread) {
    if (partition->inherited) {
        unread += (int64_t)(partition->inherited->job_count - partition->inherited_read);
    }
    work_partition_count_lost(partition, unread);
    work_partition_drop_inherited(partition);
    while (partition->queued_count > 0) {
        work_partition_claim(partition);
    }
    struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        run->is_orphan = true;
        if (run->lacks_body) {
            run_restore_body(run, NULL);
        }
    }
    partition->ledger.next = 0;
    partition->ledger.lost_until = 0;
    partition->read_end = 0;
}

json_t *work_partition_describe(struct work_partition *partition, int64_t *offset) {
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

void work_partition_note_commit(struct work_partition *partition) {
    partition->committed = partition->described;
}

bool work_partition_is_idle(const struct work_partition *partition) {
    return partition->claimed_count + partition->queued_count == 0 && !partition->inherited;
}

/* A stream whose destination is blocked may take long to end, and the partition's other jobs must not wait
 * for it. */
bool work_partition_drain(struct work_partition *partition) {
    bool is_drained = !partition->inherited;
    partition->draining = true;
    const struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        if (run_has_delivered(run)) {
            is_drained = false;
            partition->draining &= !run->is_parked;
        }
    }
    return is_drained;
}

void work_partition_hand_over(struct work_partition *partition) {
    partition->leaving = true;
    struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        run_hand_over(run);
    }
}

bool work_partition_is_flushed(const struct work_partition *partition) {
    const struct run *run;
    TAILQ_FOREACH (run, &partition->claimed, in_partition) {
        if (!run_is_idle(run)) {
            return false;
        }
    }
    return true;
}
