/* A group's life: joining, rebalances and leaving. */
#include "base/clock.h"
#include "base/memory.h"
#include "transport/kafka/group/group_state.h"

enum {
    HANDOVER_WAIT_MS = 2000, /* for partitions that another member has yet to release */
    POLL_MS = 1000,
    REFRESH_MS = 60000,
    USUAL_METADATA_BYTES = 4096,
};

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
        group_drop_partitions(group, false);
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
    group->partition_timer = watch_timer(link->loop, group_advance_partitions, group);
    group->commit_timer = watch_timer(link->loop, group_write_commits, group);
    group->refresh_timer = watch_interval(link->loop, REFRESH_MS, group_refresh_commits, group);
    group->records_timer = watch_timer(link->loop, settings->handler->on_records, settings->context);
    group->verify_timer = watch_timer(link->loop, group_verify, group);
    group->watch_timer = watch_timer(link->loop, group_track_log_ends, group);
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
        group_advance_partitions(group);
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
                              group->poll_timer,    group->watch_timer};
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
