/* A group's life cycle (joining, rebalances, leaving), and each partition's: acquired, owned, handed over. */
#include "transport/kafka/group/group.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/group/group_state.h"

enum {
    HANDOVER_WAIT_MS = 2000, /* for partitions that another member has yet to release */
    POLL_MS = 1000,
    REFRESH_MS = 60000,
    USUAL_METADATA_BYTES = 4096,
    FLUSH_MS = 1000,
    RELEASE_MS = 1500, /* when leaving the group, which frees the partitions anyway */
    CHECK_MS = 2,
    DRAIN_CHECK_MS = 20,
    IDLE_CHECK_MS = 50,
};

static uint64_t partition_key(size_t topic_index, int32_t id) {
    return (uint64_t)topic_index << 32 | (uint32_t)id;
}

struct group_partition *group_find(const struct group *group, size_t topic_index, int32_t id) {
    uint64_t key = partition_key(topic_index, id);
    return map_get(&group->by_key, &key, sizeof key);
}

static struct group_partition *add_partition(struct group *group, const struct commit *commit,
                                             struct stored_commit *last) {
    struct group_partition *partition = memory_new(1, sizeof *partition);
    *partition = (struct group_partition){
        .group = group,
        .topic_index = commit->topic,
        .topic = group->settings.topics[commit->topic],
        .id = commit->partition,
        .stored = *last,
        .commit = WRITE_DUE,
        .inherited_epoch = last->serial > 0 ? last->epoch : -1,
        .copies = outbox_new(group->link->producer, group_finish_copy, partition),
        .log = last->log,
        .position = last->offset,
    };
    if (last->serial == 0 && last->log.offset == 0) {
        partition->log.offset = MAX(last->offset, 0); /* nothing is known of the records before it */
    }
    last->state = NULL;
    partition->stored.offset = MAX(last->offset, 0);
    TAILQ_INSERT_TAIL(&group->partitions, partition, in_group);
    uint64_t key = partition_key(partition->topic_index, partition->id);
    map_put(&group->by_key, &key, sizeof key, partition);
    watch_schedule(group->commit_timer, 0);
    return partition;
}

/* The commit goes before any copy of the state, so that no two members write those under one epoch. */
void group_acquire(struct group *group, const struct commit *commit, struct stored_commit *last,
                   int64_t epoch) {
    struct group_partition *partition = add_partition(group, commit, last);
    struct stored_commit *stored = &partition->stored;
    if (!stored->state && stored->log.offset > stored->offset) {
        log_error(
            "the state of %s [%d] was only in %s, which has lost it; its latest jobs are all taken over",
            partition->topic, partition->id, group->link->topics[TOPIC_COMMITS]);
        partition->lost_until = stored->log.offset;
    }
    partition->was_released = !stored->owner[0] && !stored->is_version_1;
    stored->epoch = epoch;
    stored->serial = 0;
    memcpy(stored->owner, group->self, sizeof stored->owner);
    group_reserve_epoch(partition);
}

/* It must not just acquire the partition again: if the topic is deleted meanwhile, and the commit with it,
 * the assignee would acquire it too. */
void group_disown(struct group *group, const struct commit *commit, struct stored_commit *last) {
    add_partition(group, commit, last)->stored.owner[0] = '\0';
}

void group_open(struct group_partition *partition) {
    struct group *group = partition->group;
    log_debug("acquired %s [%d]", partition->topic, partition->id);
    partition->phase = PARTITION_OWNED;
    partition->fetch_epoch = ++group->fetch_epochs;
    partition->fetch =
        fetch_start(group->fetcher, partition->topic, partition->id, MAX(partition->position, 0));
    partition->opaque = group->settings.handler->on_acquired(group->settings.context, partition,
                                                             partition->position, partition->stored.state);
    group_commit(partition, 0);
}

void group_hand_over(struct group_partition *partition, bool drain) {
    const struct group_handler *handler = partition->group->settings.handler;
    if (drain && handler->drain && !handler->drain(partition->opaque)) {
        partition->phase = PARTITION_DRAINING;
    } else {
        partition->phase = PARTITION_FLUSHING;
        partition->deadline_ms = clock_monotonic_ms() + FLUSH_MS;
        handler->on_leaving(partition->opaque);
        watch_schedule(partition->group->records_timer, 0);
    }
    watch_schedule(partition->group->partition_timer,
                   partition->phase == PARTITION_DRAINING ? DRAIN_CHECK_MS : 0);
}

void group_drop(struct group_partition *partition) {
    struct group *group = partition->group;
    if (partition->opaque) {
        group->settings.handler->on_released(partition->opaque);
        fetch_stop(partition->fetch);
    }
    if (partition->next) {
        fetched_message_free(partition->next);
    }
    outbox_close(partition->copies);
    stored_commit_free(&partition->stored);
    TAILQ_REMOVE(&group->partitions, partition, in_group);
    uint64_t key = partition_key(partition->topic_index, partition->id);
    map_remove(&group->by_key, &key, sizeof key);
    if (partition->assignment == ASSIGNED_HERE || partition->stored.owner[0]) {
        group->full_view_ms = 0; /* it may have to be acquired again, or disowned */
        watch_schedule(group->view_timer, IDLE_CHECK_MS);
    }
    free(partition);
    group->changes++;
    watch_schedule(group->partition_timer, 0);
    watch_schedule(group->records_timer, 0);
}

static void drop_partitions(struct group *group, bool stored_too) {
    struct group_partition *partition = TAILQ_FIRST(&group->partitions);
    while (partition) {
        struct group_partition *next = TAILQ_NEXT(partition, in_group);
        if (stored_too || !partition->is_stored) {
            group_drop(partition);
        }
        partition = next;
    }
}

void group_drop_all(struct group *group) {
    if (!TAILQ_EMPTY(&group->partitions)) {
        log_warning("lost its partitions of %s; their jobs continue from the last commit",
                    group->settings.topics[0]);
    }
    drop_partitions(group, true);
}

/* While it drains some partitions, the assignor must be able to give the others to other members. */
static void unsubscribe(struct group *group) {
    if (!group->has_unsubscribed) {
        log_info("finishing its streams first, since another worker of the model has other weights");
        group->has_unsubscribed = true;
        member_unsubscribe(group->member);
    }
}

/* A partition that is assigned elsewhere stays until it is idle, even if its topic has been deleted. */
static void give_up_if_idle(struct group_partition *partition) {
    const struct group_handler *handler = partition->group->settings.handler;
    bool is_idle = !partition->opaque || !handler->is_idle || handler->is_idle(partition->opaque);
    if (is_idle && partition->assignment == ASSIGNED_NOWHERE) {
        if (partition->opaque) {
            group_abandon_log(partition);
        }
        group_drop(partition);
    } else if (is_idle && partition->is_stored && partition->phase == PARTITION_OWNED) {
        group_hand_over(partition, false);
    } else {
        watch_schedule(partition->group->partition_timer, IDLE_CHECK_MS);
    }
}

static void advance_partition(struct group_partition *partition) {
    struct group *group = partition->group;
    int64_t now_ms = clock_monotonic_ms();
    if (group->wants_to_leave && (!partition->is_stored || (partition->phase == PARTITION_RELEASING &&
                                                            now_ms >= partition->deadline_ms))) {
        group_drop(partition);
    } else if (group->wants_to_leave && partition->phase <= PARTITION_DRAINING) {
        /* In the middle of a rebalance, it is not known yet who has joined. */
        bool may_differ =
            group->has_other_tags || (!group->may_commit && now_ms < group->leave_ms + FLUSH_MS);
        group_hand_over(partition, may_differ && now_ms < group->leave_ms + group->drain_ms);
        if (partition->phase == PARTITION_DRAINING && group->has_other_tags) {
            unsubscribe(group);
        }
    } else if (partition->phase == PARTITION_DRAINING) {
        group_hand_over(partition, true);
    } else if (partition->phase == PARTITION_FLUSHING &&
               (group->settings.handler->is_flushed(partition->opaque) || now_ms >= partition->deadline_ms)) {
        partition->phase = PARTITION_RELEASING;
        partition->deadline_ms = now_ms + RELEASE_MS;
        group_commit(partition, 0);
        watch_schedule(group->partition_timer, CHECK_MS);
    } else if (partition->phase == PARTITION_FLUSHING || group->wants_to_leave) {
        watch_schedule(group->partition_timer, CHECK_MS);
    } else if (partition->assignment != ASSIGNED_HERE && group->may_commit) {
        give_up_if_idle(partition);
    }
}

static void advance_partitions(void *argument) {
    struct group *group = argument;
    struct group_partition *partition = TAILQ_FIRST(&group->partitions);
    while (partition) {
        struct group_partition *next = TAILQ_NEXT(partition, in_group);
        advance_partition(partition);
        partition = next;
    }
    if (group->wants_to_leave && !group->is_leaving && TAILQ_EMPTY(&group->partitions)) {
        group->is_leaving = true;
        member_leave(group->member);
    }
}

static void on_joined(void *argument) {
    struct group *group = argument;
    group->is_member = true;
    group->changes++;
    group->joined_ms = clock_monotonic_ms();
    watch_schedule(group->view_timer, 0);
}

/* Partitions are kept through a rebalance, except those with no copy of this epoch yet: they could look
 * unowned in the next generation. */
static void on_revoked(void *argument, bool lost) {
    struct group *group = argument;
    group->is_member = false;
    group->may_commit = false;
    group->changes++;
    if (lost) {
        group_drop_all(group);
    } else {
        drop_partitions(group, false);
    }
}

struct group *group_new(const struct kafka_link *link, const struct group_settings *settings,
                        struct error *error) {
    static const struct member_handler handler = {on_joined, on_revoked, group_finish_commit};
    struct group *group = memory_new(1, sizeof *group);
    group->link = link;
    group->settings = *settings;
    group->settings.name = memory_copy_text(settings->name);
    group->settings.tag = memory_copy_text(settings->tag);
    group->metadata_bytes = USUAL_METADATA_BYTES;
    TAILQ_INIT(&group->partitions);
    group->lookups = background_new(link->loop, "kafka-group");
    group->verifier = background_new(link->loop, "kafka-verify");
    group->view_timer = watch_timer(link->loop, group_read_view, group);
    group->partition_timer = watch_timer(link->loop, advance_partitions, group);
    group->commit_timer = watch_timer(link->loop, group_write_commits, group);
    group->refresh_timer = watch_interval(link->loop, REFRESH_MS, group_refresh_commits, group);
    group->records_timer = watch_timer(link->loop, settings->handler->on_records, settings->context);
    group->verify_timer = watch_timer(link->loop, group_verify, group);
    group->track_timer = watch_timer(link->loop, group_track_log_ends, group);
    group->poll_timer = watch_interval(link->loop, POLL_MS, group_poll_logs, group);

    struct member_settings member = {
        .group = group->settings.name,
        .topics = settings->topics,
        .topic_count = settings->topic_count,
        .tag = group->settings.tag,
        .handler = &handler,
        .context = group,
    };
    group->copy_reader = log_reader_new(link, error);
    if (group->copy_reader) {
        group->fetcher =
            fetcher_new(link, settings->properties, settings->handler->on_records, settings->context, error);
    }
    group->member = group->fetcher ? member_new(link, &member, error) : NULL;
    if (!group->member) {
        group_free(group);
        return NULL;
    }
    return group;
}

bool group_has_joined(const struct group *group) {
    const struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        if (!partition->is_stored) {
            return false;
        }
    }
    return group->may_commit &&
           (!group->awaits_partitions || clock_monotonic_ms() - group->joined_ms > HANDOVER_WAIT_MS);
}

int group_assigned_count(const struct group *group) {
    return group->assigned_count;
}

void group_leave(struct group *group, int64_t drain_ms) {
    if (!group->wants_to_leave) {
        group->wants_to_leave = true;
        group->leave_ms = clock_monotonic_ms();
        group->drain_ms = drain_ms;
        advance_partitions(group);
    }
}

bool group_is_draining(const struct group *group) {
    const struct group_partition *partition = TAILQ_FIRST(&group->partitions);
    while (partition && partition->phase != PARTITION_DRAINING) {
        partition = TAILQ_NEXT(partition, in_group);
    }
    return partition;
}

bool group_has_left(const struct group *group) {
    return group->is_leaving && member_has_left(group->member);
}

void group_free(struct group *group) {
    if (group->copy_reader) {
        log_reader_stop(group->copy_reader);
    }
    background_free(group->lookups);
    background_free(group->verifier);
    if (group->member) {
        member_free(group->member);
    }
    if (group->fetcher) {
        fetcher_free(group->fetcher);
    }
    if (group->copy_reader) {
        log_reader_free(group->copy_reader);
    }
    struct watch *timers[] = {group->view_timer,    group->partition_timer, group->commit_timer,
                              group->refresh_timer, group->records_timer,   group->verify_timer,
                              group->poll_timer,    group->track_timer};
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        watch_free(timers[i]);
    }
    map_free(&group->by_key, NULL);
    free((char *)group->settings.name);
    free((char *)group->settings.tag);
    free(group);
}

size_t group_partition_topic(const struct group_partition *partition) {
    return partition->topic_index;
}

int32_t group_partition_id(const struct group_partition *partition) {
    return partition->id;
}

bool group_partition_was_released(const struct group_partition *partition) {
    return partition->was_released;
}

int64_t group_partition_lost_until(const struct group_partition *partition) {
    return partition->lost_until;
}

int64_t group_partition_epoch(const struct group_partition *partition) {
    return partition->stored.epoch;
}
