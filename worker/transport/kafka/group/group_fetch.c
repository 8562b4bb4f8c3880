/* Fetches a partition's records, and detects that its topic was deleted and recreated.
 *
 * Kafka does not tell a consumer about that. If the new log is shorter, offsets go back. If it has already
 * grown past the consumer's position, only the timestamps differ. So a record that follows a pause is held
 * back for a probe: a ListOffsets request for the first record later than all that we have seen. If that is
 * an offset that we have already passed, the log is a new one.
 *
 * To spare most jobs that wait, the end offset of an active log is tracked. As long as it is polled often
 * enough and never goes back, the log cannot have been recreated. */
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/group/group_state.h"

enum {
    REPLACING_MS = 100, /* no topic is deleted, recreated and refilled in less */
    TRACK_INTERVAL_MS = 70,
    TRACKING_MS = 60000, /* after the group's last record */
    MAX_TRACKED = 256,
    RETRY_MS = 100,
    POLLS_PER_CHECK = 5, /* every so many polls probe every log's identity */
};

/* The largest timestamp that a commit can store. A producer that stamps nanoseconds exceeds it. */
static const int64_t LATEST_MS = INT64_MAX >> 4;

/* A partition's state when it was probed. By the time of the answer, it may be gone or have had a seek. */
struct probe_snapshot {
    int64_t fetch_epoch;
    struct log_mark log;
    int64_t fetched; /* a count of messages */
    int64_t asked_ms;
};

struct probe {
    struct group *group;
    bool *is_running;
    struct offset_query *queries;
    struct probe_snapshot *snapshots;
    size_t count;
};

void group_seek(struct group_partition *partition, int64_t offset) {
    if (partition->next) {
        fetched_message_free(partition->next);
        partition->next = NULL;
    }
    fetch_seek(partition->fetch, offset);
    partition->position = offset;
    if (offset > partition->log.offset) {
        partition->log = (struct log_mark){.offset = offset, .latest_ms = partition->log.latest_ms};
    }
    partition->verified = partition->taken;
    partition->intact_ms = 0;
    partition->fetch_epoch = ++partition->group->fetch_epochs;
}

int64_t group_position(const struct group_partition *partition) {
    return partition->position;
}

int64_t group_backlog(const struct group_partition *partition) {
    return partition->position < 0 ? 0
                                   : MAX(partition->end - MAX(partition->position, partition->furthest), 0);
}

static void start_new_log(struct group_partition *partition) {
    log_error("%s [%d] was deleted and made again; any jobs that were waiting in it are lost",
              partition->topic, partition->id);
    int64_t unread = group_backlog(partition);
    partition->is_replaced = false;
    partition->log = (struct log_mark){0};
    partition->end = 0;
    partition->furthest = 0;
    group_seek(partition, 0);
    partition->group->settings.handler->on_replaced(partition->opaque, unread);
    group_commit(partition, 0);
}

void group_abandon_log(struct group_partition *partition) {
    int64_t unread = group_backlog(partition);
    log_error("%s [%d] was deleted; any jobs that were waiting in it are lost", partition->topic,
              partition->id);
    partition->group->settings.handler->on_replaced(partition->opaque, unread);
}

/* Offsets also skip over transaction markers, so only the log's start tells that records are gone. */
static void note_message(struct group_partition *partition, const struct kafka_message *message) {
    int64_t start;
    int64_t end;
    fetch_bounds(partition->fetch, &start, &end);
    if (partition->position >= 0 && MIN(start, message->offset) > partition->position) {
        partition->group->settings.handler->on_removed(partition->opaque, partition->position,
                                                       MIN(start, message->offset));
    }
    partition->position = message->offset + !message->is_end;
    partition->furthest = MAX(partition->furthest, partition->position);
    partition->end = message->is_end ? message->offset : MAX(partition->end, end);
    partition->taken++;
    struct log_mark *log = &partition->log;
    if (MIN(start, message->offset) > log->offset) { /* only another log can have a record before that */
        log->offset = MIN(start, message->offset);
        log->is_complete = message->offset <= start;
    }
    log->is_complete |= start > 0 && start == log->offset;
    if (!message->is_end && message->offset >= log->offset) {
        /* LogAppendTime only rises, so a skipped transaction marker is no later than this record. */
        bool follows = message->offset == log->offset || message->has_broker_time;
        log->is_complete = message->offset == 0 || (log->is_complete && follows);
        log->offset = message->offset + 1;
        log->latest_ms = MAX(log->latest_ms, MIN(message->timestamp_ms, LATEST_MS));
        log->is_complete &= log->latest_ms < LATEST_MS;
    }
}

static bool is_tracked(const struct group_partition *partition, int64_t now_ms) {
    return partition->intact_ms > 0 && now_ms - partition->intact_ms <= REPLACING_MS;
}

/* The record is verified, so the log was intact when the record was written. */
static void start_tracking(struct group_partition *partition, const struct kafka_message *record) {
    struct group *group = partition->group;
    int64_t now_ms = clock_monotonic_ms();
    int64_t age_ms = MAX(producer_now_ms(group->link->producer) - record->timestamp_ms, 0);
    if (record->has_broker_time && partition->log.is_complete && age_ms < REPLACING_MS) {
        partition->intact_ms = MAX(partition->intact_ms, now_ms - age_ms);
        group->last_record_ms = now_ms;
        watch_schedule(group->track_timer, TRACK_INTERVAL_MS);
    }
}

struct kafka_message *group_take(struct group_partition *partition) {
    if (partition->phase > PARTITION_DRAINING || partition->is_replaced) {
        return NULL;
    }
    struct kafka_message *message = partition->next ? partition->next : fetch_take(partition->fetch);
    if (!message) {
        return NULL;
    }
    const struct log_mark *log = &partition->log;
    partition->is_replaced =
        message->offset < partition->position || (message->is_end && message->offset < log->offset);
    bool is_verified = message->is_end || !log->is_complete || partition->taken < partition->verified ||
                       message->timestamp_ms <= log->latest_ms + REPLACING_MS ||
                       is_tracked(partition, clock_monotonic_ms());
    if (partition->is_replaced || !is_verified) {
        if (!partition->next) {
            watch_schedule(partition->group->verify_timer, 0);
        }
        partition->next = message;
        return NULL;
    }
    partition->next = NULL;
    note_message(partition, message);
    if (!message->is_end) {
        start_tracking(partition, message);
    }
    return message;
}

static bool is_waiting(const struct group_partition *partition) {
    return partition->next && partition->taken >= partition->verified &&
           partition->phase <= PARTITION_DRAINING;
}

static void ask(void *argument) {
    struct probe *probe = argument;
    member_find_offsets(probe->group->member, probe->queries, probe->count);
}

static void take_answer(struct group_partition *partition, const struct offset_query *query,
                        const struct probe_snapshot *snapshot) {
    if (query->when == RD_KAFKA_OFFSET_END) {
        partition->end = MAX(partition->end, query->offset);
        if (query->offset < snapshot->log.offset) {
            partition->intact_ms = 0;
        } else if (is_tracked(partition, clock_monotonic_ms())) {
            partition->intact_ms = MAX(partition->intact_ms, snapshot->asked_ms);
        }
    } else if (query->offset >= 0 && query->offset < snapshot->log.offset) {
        partition->is_replaced |= snapshot->log.is_complete;
    } else {
        partition->verified = MAX(partition->verified, snapshot->fetched);
        partition->log.is_complete |= partition->log.offset == snapshot->log.offset;
    }
}

static void take_answers(void *argument, bool abandoned) {
    struct probe *probe = argument;
    struct group *group = probe->group;
    *probe->is_running = false;
    bool all_answered = true;
    for (size_t i = 0; !abandoned && i < probe->count; i++) {
        const struct offset_query *query = &probe->queries[i];
        struct group_partition *partition = group_find(group, query->topic, query->partition);
        all_answered &= query->answered;
        if (partition && (query->answered || is_waiting(partition))) {
            partition->is_unanswered = !query->answered;
        }
        if (query->answered && partition && partition->fetch_epoch == probe->snapshots[i].fetch_epoch) {
            take_answer(partition, query, &probe->snapshots[i]);
        }
    }
    if (!abandoned) {
        group->settings.handler->on_records(group->settings.context);
        watch_schedule(group->verify_timer, all_answered ? 0 : RETRY_MS);
    }
    free(probe->queries);
    free(probe->snapshots);
    free(probe);
}

enum probe_kind {
    PROBE_NOTHING,
    PROBE_END,
    PROBE_IDENTITY,
};

static void start_probe(struct group *group, struct background *thread, bool *is_running,
                        enum probe_kind (*kind_for)(const struct group_partition *partition)) {
    struct probe probe = {.group = group, .is_running = is_running};
    size_t capacities[2] = {0};
    const struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        bool is_read = partition->opaque && partition->phase <= PARTITION_DRAINING;
        enum probe_kind kind = is_read && !*is_running ? kind_for(partition) : PROBE_NOTHING;
        if (kind == PROBE_NOTHING) {
            continue;
        }
        probe.queries = memory_grow(probe.queries, &capacities[0], probe.count + 1, sizeof *probe.queries);
        probe.snapshots =
            memory_grow(probe.snapshots, &capacities[1], probe.count + 1, sizeof *probe.snapshots);
        probe.queries[probe.count] = (struct offset_query){
            .topic = partition->topic_index,
            .partition = partition->id,
            .when = kind == PROBE_END ? RD_KAFKA_OFFSET_END : partition->log.latest_ms + 1,
        };
        int64_t fetched =
            partition->taken + (partition->next != NULL) + (int64_t)fetch_queued(partition->fetch);
        probe.snapshots[probe.count++] =
            (struct probe_snapshot){partition->fetch_epoch, partition->log, fetched, clock_monotonic_ms()};
    }
    if (probe.count > 0) {
        *is_running = true;
        background_submit(thread, ask, take_answers, memory_copy(&probe, sizeof probe));
    }
}

static enum probe_kind kind_for_waiting(const struct group_partition *partition) {
    return is_waiting(partition) && !partition->is_unanswered ? PROBE_IDENTITY : PROBE_NOTHING;
}

static enum probe_kind kind_for_retry(const struct group_partition *partition) {
    return partition == partition->group->retried ? PROBE_IDENTITY : PROBE_NOTHING;
}

/* One unreachable partition leader fails the whole request. So after a failure, partitions are probed one at
 * a time. */
static void retry_one(struct group *group) {
    struct group_partition *partition = group->polling ? NULL : TAILQ_FIRST(&group->partitions);
    while (partition && !(is_waiting(partition) && partition->is_unanswered)) {
        partition = TAILQ_NEXT(partition, in_group);
    }
    if (partition) {
        TAILQ_REMOVE(&group->partitions, partition, in_group);
        TAILQ_INSERT_TAIL(&group->partitions, partition, in_group);
        group->retried = partition;
        start_probe(group, group->lookups, &group->polling, kind_for_retry);
    }
}

void group_verify(void *argument) {
    struct group *group = argument;
    struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        if (partition->is_replaced && partition->phase <= PARTITION_DRAINING) {
            start_new_log(partition);
        }
    }
    start_probe(group, group->verifier, &group->verifying, kind_for_waiting);
    retry_one(group);
}

/* A partition with a full queue is not fetched, so only this poll keeps its lag current. And a recreated log
 * that is exactly as long as the old one gives no record to verify. */
static enum probe_kind kind_for_poll(const struct group_partition *partition) {
    if (partition->log.offset > 0 && partition->group->polls % POLLS_PER_CHECK == 0) {
        return PROBE_IDENTITY;
    }
    if (fetch_queued(partition->fetch) > 0) {
        return PROBE_END;
    }
    return partition->log.offset > 0 && !partition->log.is_complete ? PROBE_IDENTITY : PROBE_NOTHING;
}

void group_poll_logs(void *argument) {
    struct group *group = argument;
    group->polls++;
    start_probe(group, group->lookups, &group->polling, kind_for_poll);
}

static enum probe_kind kind_for_tracking(const struct group_partition *partition) {
    return is_tracked(partition, clock_monotonic_ms()) ? PROBE_END : PROBE_NOTHING;
}

void group_track_log_ends(void *argument) {
    struct group *group = argument;
    if (clock_monotonic_ms() - group->last_record_ms < TRACKING_MS && group->by_key.count <= MAX_TRACKED) {
        start_probe(group, group->lookups, &group->tracking, kind_for_tracking);
    }
    if (group->tracking) {
        watch_schedule(group->track_timer, TRACK_INTERVAL_MS);
    }
}
