/* Stores each commit twice: as the metadata of an offset commit, and as a copy in the compacted commits
 * topic. The two writes usually run in parallel. The copy goes first when the state is too large for the
 * metadata, which then only points to it. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/group/group_state.h"

enum {
    RETRY_MS = 100,
    MISSING_RETRY_MS = 1000,
    THROTTLED_GAP_MS = 260, /* Event Hubs allows four commits a second */
    LEAST_METADATA_BYTES = 256,
    /* Within this time of sending a commit, its member cannot have been expelled and the offsets reset. */
    FENCE_MS = 1000,
};

void group_commit(struct group_partition *partition, int64_t delay_ms) {
    partition->dirty = true;
    watch_schedule(partition->group->commit_timer, delay_ms);
}

/* Periodic, so that an idle partition gets its copy back if the commits topic is recreated. */
void group_refresh_commits(void *argument) {
    struct group *group = argument;
    struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        if (partition->phase == PARTITION_OWNED) {
            group_commit(partition, 0);
        }
    }
}

static void send_copy(const struct group_partition *partition, struct outbox *outbox, int64_t epoch,
                      const struct buffer *value) {
    char *key = stored_commit_key(partition->topic, partition->id, epoch);
    struct kafka_record record = {key, strlen(key), value->data, value->length, NULL};
    outbox_send(outbox, partition->group->link->topics[TOPIC_COMMITS], 0, &record);
    free(key);
}

/* A zombie's first copy may land at any time. If an owner that found no commit had chosen a lower epoch by
 * then, that copy would look like the latest. So each epoch is first reserved, by a record without a state
 * under the key of epoch 0. A state of format version 1 is included, since it has no copy that a commit could
 * point to. */
void group_reserve_epoch(struct group_partition *partition) {
    struct buffer text = {0};
    stored_commit_write(&text, &partition->stored, partition->stored.is_version_1);
    send_copy(partition, partition->copies, 0, &text);
    partition->copy = WRITE_SENT;
    buffer_free(&text);
}

static void begin_commit(struct group_partition *partition) {
    const struct group *group = partition->group;
    struct stored_commit *stored = &partition->stored;
    stored_commit_free(stored);
    stored->state = group->settings.handler->describe(partition->opaque, &stored->offset);
    stored->serial++;
    stored->log = partition->log;
    if (partition->phase == PARTITION_RELEASING) {
        stored->owner[0] = '\0';
    }
    struct buffer text = {0};
    stored_commit_write(&text, stored, true);
    send_copy(partition, partition->copies, stored->epoch, &text);
    partition->dirty = false;
    partition->missing_ms = 0; /* the topic may be back, and this state may list its new records */
    partition->copy = WRITE_SENT;
    partition->commit = text.length <= group->metadata_bytes && stored->owner[0] ? WRITE_DUE : WRITE_WAITING;
    buffer_free(&text);
}

static void remove_inherited_copy(struct group_partition *partition) {
    struct outbox *outbox = outbox_new(partition->group->link->producer, NULL, NULL);
    send_copy(partition, outbox, partition->inherited_epoch, &(struct buffer){0});
    outbox_close(outbox);
    partition->inherited_epoch = -1;
}

static void finish_storing(struct group_partition *partition) {
    struct group *group = partition->group;
    if (partition->commit != WRITE_DONE || partition->copy != WRITE_DONE) {
        return;
    }
    if (partition->phase == PARTITION_ACQUIRING) {
        (partition->stored.owner[0] ? group_open : group_drop)(partition);
        return;
    }
    partition->is_stored = true;
    if (partition->inherited_epoch >= 0) {
        remove_inherited_copy(partition);
    }
    if (!partition->stored.owner[0]) {
        log_debug("released %s [%d]", partition->topic, partition->id);
        group_drop(partition);
    } else if (partition->phase <= PARTITION_DRAINING) {
        group->settings.handler->on_committed(partition->opaque);
    }
}

/* False while the commit would point to a copy that has not arrived. */
static bool describe_commit(struct commit *commit, const struct group_partition *partition) {
    struct buffer text = {0};
    stored_commit_write(&text, &partition->stored, true);
    if (text.length > partition->group->metadata_bytes) {
        buffer_free(&text);
        if (partition->copy != WRITE_DONE) {
            return false;
        }
        stored_commit_write(&text, &partition->stored, false);
    }
    *commit = (struct commit){partition->topic_index, partition->id, partition->stored.offset, text.data};
    return true;
}

/* Begins the commits that are due. Returns a partition that must commit alone now, or NULL: librdkafka
 * reports one partition's error for every partition in the request. */
static struct group_partition *prepare_commits(struct group *group, int64_t now_ms) {
    struct group_partition *alone = NULL;
    bool others_are_due = false;
    struct group_partition *partition = TAILQ_FIRST(&group->partitions);
    while (partition) {
        struct group_partition *next = TAILQ_NEXT(partition, in_group);
        if (partition->dirty && partition->commit == WRITE_DONE && partition->copy == WRITE_DONE) {
            begin_commit(partition);
        }
        group->commit_is_wanted |= partition->dirty || partition->commits_alone;
        bool is_due = partition->commit == WRITE_DUE;
        if (is_due && partition->missing_ms > 0 && partition->assignment == ASSIGNED_NOWHERE &&
            partition->opaque) {
            partition->commit = WRITE_DONE; /* nobody else can get it, so the copy is enough */
            finish_storing(partition);
            watch_schedule(group->records_timer, 0);
        } else if (is_due && partition->missing_ms > 0 && now_ms < partition->missing_ms + MISSING_RETRY_MS) {
            watch_schedule(group->commit_timer, partition->missing_ms + MISSING_RETRY_MS - now_ms);
        } else if (is_due && partition->commits_alone) {
            alone = partition;
        } else {
            others_are_due |= is_due;
        }
        partition = next;
    }
    return others_are_due && group->last_was_alone ? NULL : alone;
}

/* One commit at a time, for all partitions that have changed: an older one can never overtake a newer. */
void group_write_commits(void *argument) {
    struct group *group = argument;
    int64_t now_ms = clock_monotonic_ms();
    group->commit_is_wanted = true;
    if (!group->may_commit || group->committing) {
        return;
    }
    if (now_ms < group->next_commit_ms) {
        watch_schedule(group->commit_timer, group->next_commit_ms - now_ms);
        return;
    }
    group->commit_is_wanted = false;
    const struct group_partition *alone = prepare_commits(group, now_ms);
    group->last_was_alone = alone;
    group->commit_is_wanted |= alone != NULL;
    struct commit *commits = NULL;
    size_t count = 0;
    size_t capacity = 0;
    struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        if (partition->commit == WRITE_DUE && (alone ? partition == alone : !partition->commits_alone)) {
            commits = memory_grow(commits, &capacity, count + 1, sizeof *commits);
            bool is_ready = describe_commit(&commits[count], partition);
            partition->commit = is_ready ? WRITE_SENT : WRITE_WAITING;
            partition->commit_sent_ms = now_ms;
            count += is_ready;
        }
    }
    if (count > 0) {
        group->committing = true;
        group->next_commit_ms = now_ms + group->commit_gap_ms;
        member_commit(group->member, commits, count);
    }
    for (size_t i = 0; i < count; i++) {
        free(commits[i].metadata);
    }
    free(commits);
}

static void schedule_next_steps(struct group *group) {
    if (group->commit_is_wanted) {
        watch_schedule(group->commit_timer, 0);
    }
    watch_schedule(group->records_timer, 0);
}

void group_finish_copy(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    struct group_partition *partition = context;
    struct group *group = partition->group;
    if (refusal) {
        kafka_link_fail_write(group->link, group->link->topics[TOPIC_COMMITS], refusal);
    }
    partition->copy = WRITE_DONE;
    /* A retry can be acknowledged without its offset. */
    if (offset >= 0 && partition->phase != PARTITION_ACQUIRING) {
        partition->stored.copy_offset = offset;
    }
    /* A copy that came late may have been missed by an owner who found no commit. */
    bool is_late =
        partition->commit != WRITE_DUE && clock_monotonic_ms() - partition->commit_sent_ms > FENCE_MS;
    if (partition->commit == WRITE_WAITING || is_late) {
        partition->commit = WRITE_DUE;
        group->commit_is_wanted = true;
    }
    finish_storing(partition);
    schedule_next_steps(group);
}

static void adapt_to_refusal(struct group *group, rd_kafka_resp_err_t refusal, size_t refused_limit) {
    if (refusal == RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE && group->metadata_bytes == refused_limit) {
        group->metadata_bytes /= 2;
        log_info("Kafka limits a commit's metadata, so %s keeps it within %zu bytes", group->settings.name,
                 group->metadata_bytes);
    }
    if (group->metadata_bytes < LEAST_METADATA_BYTES) {
        struct error error;
        error_set(&error, ERROR_SETUP,
                  "cannot commit in the group %s: the broker's offset.metadata.max.bytes must be at least %d",
                  group->settings.name, LEAST_METADATA_BYTES);
        kafka_link_fail(group->link, &error);
    }
    if (refusal == RD_KAFKA_RESP_ERR_THROTTLING_QUOTA_EXCEEDED ||
        refusal == RD_KAFKA_RESP_ERR_POLICY_VIOLATION) {
        group->commit_gap_ms = THROTTLED_GAP_MS;
    }
    if (refusal != RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) {
        group->next_commit_ms = clock_monotonic_ms() + MAX(RETRY_MS, group->commit_gap_ms);
    }
    group->commit_is_wanted = true;
}

void group_finish_commit(void *argument, const struct commit *commits, size_t count) {
    struct group *group = argument;
    size_t limit = group->metadata_bytes;
    group->committing = false;
    for (const struct commit *commit = commits; commit < commits + count; commit++) {
        struct group_partition *partition = group_find(group, commit->topic, commit->partition);
        if (!partition || partition->commit != WRITE_SENT) {
            continue;
        }
        partition->commit = commit->refusal ? WRITE_DUE : WRITE_DONE;
        partition->commits_alone = commit->refusal == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
        partition->missing_ms = partition->commits_alone && count == 1 ? clock_monotonic_ms() : 0;
        if (commit->refusal) {
            log_debug("a commit on %s [%d] failed: %s", partition->topic, partition->id,
                      rd_kafka_err2str(commit->refusal));
            adapt_to_refusal(group, commit->refusal, limit);
        }
        finish_storing(partition);
    }
    schedule_next_steps(group);
}
