/* Decides which partitions to acquire and which to release, from a view of the group's members and commits.
 * Where a commit lacks its state, as after an offset reset, that is read from the commits topic.
 *
 * Safety: a partition's commit names its owner, and nobody else commits to it while that owner is a member.
 * Otherwise only its assignee may, and a generation has one assignee for each partition.
 *
 * Balance: an owner releases a partition that is assigned elsewhere once it is idle, or at once if the
 * assignee has less than half of its share. So a worker that joins gets its share, and one that leaves
 * disturbs nobody. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "transport/kafka/group/group_state.h"

/* Partitions move soon after a rebalance, if at all, so polling backs off from then on. */
enum {
    LEAST_POLL_MS = 10, /* for awaited partitions; such a poll reads only their commits */
    MOST_POLL_MS = 200,
    LEAST_FULL_VIEW_MS = 100,
    MOST_FULL_VIEW_MS = 10000,
    SLOW_VIEW_MS = 15000,
};

enum {
    NO_PEER = -1
};

/* What is known about one partition of the view. */
struct partition_info {
    struct stored_commit stored;
    enum stored_status status; /* of the commit */
    int owner;                 /* the peer that it names, or NO_PEER */
    bool needs_copy;
    struct stored_commit copy; /* the latest; without a state if there is none */
    int64_t reserved_epoch;    /* the highest that any copy has, with a state or without */
};

/* One look at the group: its members, their partitions and the commits. It belongs to the background thread
 * while that reads. */
struct inspection {
    struct group *group;
    int64_t changes;
    struct group_view view;
    bool has_view;
    char (*owners)[DIGEST_TEXT_SIZE]; /* [peer_count] as commits name them */
    struct partition_info *infos;     /* [partition_count] */
    struct map wanted_copies;         /* from a key without its epoch to its partition_info */
    enum read_status copies_status;
    bool has_newer_copy;
};

static int find_peer(const struct inspection *inspection, const char *owner) {
    for (size_t i = 0; *owner && i < inspection->view.peer_count; i++) {
        if (strcmp(inspection->owners[i], owner) == 0) {
            return (int)i;
        }
    }
    return NO_PEER;
}

/* ---- Copies in the commits topic ---- */

/* Notes which partitions need their copy, and returns whether any does. A commit that releases a partition is
 * always checked against the copies: librdkafka may retry it after the next owner has committed. */
static bool copies_are_wanted(struct inspection *inspection) {
    const struct group *group = inspection->group;
    for (size_t i = 0; i < inspection->view.partition_count; i++) {
        struct partition_info *info = &inspection->infos[i];
        const struct stored_commit *stored = &info->stored;
        const struct commit *commit = &inspection->view.partitions[i].commit;
        bool is_enough = stored->state && (stored->owner[0] || stored->is_version_1);
        info->needs_copy = !is_enough && !group_find(group, commit->topic, commit->partition) &&
                           (info->owner == NO_PEER || (size_t)info->owner == inspection->view.self);
        if (info->needs_copy) {
            char *key = stored_commit_key(group->settings.topics[commit->topic], commit->partition, 0);
            map_put(&inspection->wanted_copies, key, stored_commit_key_stem(key, strlen(key)), info);
            free(key);
        }
    }
    return inspection->wanted_copies.count > 0;
}

static void note_copy(void *argument, const struct kafka_message *message) {
    struct inspection *inspection = argument;
    const struct kafka_record *record = &message->record;
    struct partition_info *info = record->key && record->value
                                      ? map_get(&inspection->wanted_copies, record->key,
                                                stored_commit_key_stem(record->key, record->key_length))
                                      : NULL;
    if (!info) {
        return;
    }
    struct stored_commit copy;
    inspection->has_newer_copy |=
        stored_commit_read(&copy, record->value, record->value_length, -1) == STORED_NEWER;
    info->reserved_epoch = MAX(info->reserved_epoch, copy.epoch);
    if (copy.state && stored_commit_is_later(&copy, &info->copy)) {
        stored_commit_free(&info->copy);
        info->copy = copy;
        info->copy.copy_offset = message->offset;
    } else {
        stored_commit_free(&copy);
    }
}

/* Blocks. */
static void copies_read(void *argument) {
    struct inspection *inspection = argument;
    const struct group *group = inspection->group;
    struct log_range range = {.topic = group->link->topics[TOPIC_COMMITS], .position = INT64_MAX};
    for (size_t i = 0; i < inspection->view.partition_count; i++) {
        if (inspection->infos[i].needs_copy) {
            range.position = MIN(range.position, inspection->infos[i].stored.copy_offset);
        }
    }
    bool is_whole = range.position == 0;
    range.to_log_end = true;
    inspection->copies_status = log_reader_read(group->copy_reader, &range, note_copy, inspection);

    /* The commits topic may have been recreated since the commit pointed into it, so read all of it. */
    bool lacks_copy = false;
    for (size_t i = 0; i < inspection->view.partition_count; i++) {
        lacks_copy |= inspection->infos[i].needs_copy && !inspection->infos[i].copy.state;
    }
    if (inspection->copies_status == READ_COMPLETE && lacks_copy && !is_whole) {
        range.position = 0;
        inspection->copies_status = log_reader_read(group->copy_reader, &range, note_copy, inspection);
    }
}

/* It is safe to continue from a copy whose offset commit failed: it may list more jobs than the one before,
 * and every job that it leaves out is finished. */
static void adopt_copy(struct partition_info *info) {
    struct stored_commit *stored = &info->stored;
    struct stored_commit *copy = &info->copy;
    if (!copy->state || (stored->state && !stored_commit_is_later(copy, stored))) {
        return;
    }
    if (copy->epoch <= stored->epoch) {
        copy->epoch = stored->epoch;
        memcpy(copy->owner, stored->owner, sizeof copy->owner);
    }
    stored_commit_free(stored);
    *stored = *copy;
    copy->state = NULL;
}

/* Replaces commits with their later copies. False if those could not be read yet. */
static bool copies_adopt(struct inspection *inspection) {
    const struct group *group = inspection->group;
    const char *topic = group->link->topics[TOPIC_COMMITS];
    if (inspection->has_newer_copy) {
        kafka_link_fail_newer(group->link, "a commit");
    }
    if (inspection->copies_status == READ_IMPOSSIBLE) {
        struct error error;
        error_set(&error, ERROR_SETUP, "cannot read %s: check that it exists, and our right to Read it",
                  topic);
        kafka_link_fail(group->link, &error);
    }
    if (inspection->copies_status != READ_COMPLETE) {
        return false;
    }
    int restored = 0;
    for (size_t i = 0; i < inspection->view.partition_count; i++) {
        struct partition_info *info = &inspection->infos[i];
        bool is_restored = info->status != STORED_READ && info->copy.state;
        adopt_copy(info);
        info->owner = find_peer(inspection, info->stored.owner);
        restored += is_restored && info->owner == NO_PEER &&
                    inspection->view.partitions[i].peer == inspection->view.self;
    }
    if (restored > 0) {
        log_warning("the offsets of the group %s were reset or have expired; %d partitions go on from %s",
                    group->settings.name, restored, topic);
    }
    return true;
}

/* ---- Acquiring and releasing ---- */

/* Its owner; or if it has none, its assignee, who is about to take it. */
static size_t effective_owner(const struct inspection *inspection, size_t index) {
    int owner = inspection->infos[index].owner;
    return owner == NO_PEER ? inspection->view.partitions[index].peer : (size_t)owner;
}

static struct group_partition *own_partition(const struct inspection *inspection, size_t index) {
    const struct commit *commit = &inspection->view.partitions[index].commit;
    return group_find(inspection->group, commit->topic, commit->partition);
}

static void end_inspection(struct inspection *inspection, bool succeeded) {
    struct group *group = inspection->group;
    int64_t now_ms = clock_monotonic_ms();
    int64_t poll_ms = MIN(MAX((now_ms - group->joined_ms) / 10, LEAST_POLL_MS), MOST_POLL_MS);
    if (!succeeded && !inspection->view.is_partial) {
        group->full_view_ms = now_ms;
    }
    group->viewing = false;
    watch_schedule(group->view_timer,
                   !succeeded || group->awaits_partitions ? poll_ms : MAX(group->full_view_ms - now_ms, 0));
    for (size_t i = 0; inspection->infos && i < inspection->view.partition_count; i++) {
        stored_commit_free(&inspection->infos[i].stored);
        stored_commit_free(&inspection->infos[i].copy);
    }
    map_free(&inspection->wanted_copies, NULL);
    group_view_free(&inspection->view);
    free(inspection->infos);
    free(inspection->owners);
    free(inspection);
}

static void take_partitions(struct inspection *inspection) {
    struct group *group = inspection->group;
    const struct group_view *view = &inspection->view;
    group->awaits_partitions = false;
    for (size_t i = 0; i < view->partition_count; i++) {
        const struct commit *commit = &view->partitions[i].commit;
        struct partition_info *info = &inspection->infos[i];
        bool is_assigned = view->partitions[i].peer == view->self;
        bool is_free = !own_partition(inspection, i) && !group->wants_to_leave &&
                       effective_owner(inspection, i) == view->self;
        if (is_free && is_assigned) {
            group_acquire(group, commit, &info->stored, MAX(info->stored.epoch, info->reserved_epoch) + 1);
        } else if (is_free) {
            group_disown(group, commit, &info->stored);
        }
        group->awaits_partitions |= is_assigned && !own_partition(inspection, i);
    }
    end_inspection(inspection, true);
}

static bool is_current(const struct inspection *inspection) {
    return inspection->changes == inspection->group->changes;
}

static void use_copies(void *argument, bool abandoned) {
    struct inspection *inspection = argument;
    if (!abandoned && is_current(inspection) && copies_adopt(inspection)) {
        take_partitions(inspection);
    } else {
        end_inspection(inspection, false);
    }
}

static bool has_other_tag(const struct group *group, const struct peer *peer) {
    return *peer->tag && strcmp(peer->tag, group->settings.tag) != 0;
}

/* For each peer and topic: above 0 if it holds under half of the partitions that it is assigned. */
static int *count_shortfalls(const struct inspection *inspection) {
    size_t topic_count = inspection->group->settings.topic_count;
    int *shortfalls = memory_new(inspection->view.peer_count * topic_count, sizeof *shortfalls);
    for (size_t i = 0; i < inspection->view.partition_count; i++) {
        const struct assigned_partition *partition = &inspection->view.partitions[i];
        shortfalls[partition->peer * topic_count + partition->commit.topic] += 1;
        shortfalls[effective_owner(inspection, i) * topic_count + partition->commit.topic] -= 2;
    }
    return shortfalls;
}

static void reconcile(const struct inspection *inspection, size_t index, const int *shortfalls) {
    struct group *group = inspection->group;
    struct group_partition *partition = own_partition(inspection, index);
    const struct stored_commit *stored = &inspection->infos[index].stored;
    size_t assignee = inspection->view.partitions[index].peer;
    partition->assignment = assignee == inspection->view.self ? ASSIGNED_HERE : ASSIGNED_ELSEWHERE;
    bool names_another = stored->owner[0] && strcmp(stored->owner, group->self) != 0;
    if (names_another && stored->epoch >= partition->stored.epoch) {
        group_drop(partition);
        return;
    }
    if (partition->phase != PARTITION_OWNED || !partition->is_stored) {
        return;
    }
    if (stored->epoch < partition->stored.epoch) {
        group_commit(partition, 0); /* ours was deleted with the topic, or a release was stored twice */
    }
    if (partition->assignment == ASSIGNED_ELSEWHERE &&
        shortfalls[assignee * group->settings.topic_count + partition->topic_index] > 0) {
        group_hand_over(partition, has_other_tag(group, &inspection->view.peers[assignee]));
    }
}

static void reconcile_all(const struct inspection *inspection) {
    struct group *group = inspection->group;
    struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        partition->assignment = ASSIGNED_NOWHERE;
    }
    int *shortfalls = count_shortfalls(inspection);
    bool is_moving = false;
    group->assigned_count = 0;
    for (size_t i = 0; i < inspection->view.partition_count; i++) {
        const struct assigned_partition *assigned = &inspection->view.partitions[i];
        group->assigned_count += assigned->peer == inspection->view.self && assigned->commit.topic == 0;
        if (own_partition(inspection, i)) {
            is_moving |= assigned->peer != inspection->view.self;
            reconcile(inspection, i, shortfalls);
        }
    }
    free(shortfalls);
    int64_t now_ms = clock_monotonic_ms();
    int64_t wait_ms = is_moving ? MAX(now_ms - group->joined_ms, LEAST_FULL_VIEW_MS) : MOST_FULL_VIEW_MS;
    group->full_view_ms = MIN(group->full_view_ms, now_ms + MIN(wait_ms, MOST_FULL_VIEW_MS));
    watch_schedule(group->partition_timer, 0);
}

static void note_members(const struct inspection *inspection) {
    struct group *group = inspection->group;
    const struct group_view *view = &inspection->view;
    if (strcmp(group->self, inspection->owners[view->self]) != 0) {
        group_drop_all(group); /* it was expelled in the middle of a rebalance */
        memcpy(group->self, inspection->owners[view->self], sizeof group->self);
    }
    group->has_other_tags = false;
    for (size_t i = 0; i < view->peer_count; i++) {
        group->has_other_tags |= has_other_tag(group, &view->peers[i]);
    }
    if (!group->may_commit) {
        group->may_commit = true;
        group->awaits_partitions = true;
        watch_schedule(group->commit_timer, 0);
    }
}

static void warn_if_slow(struct group *group) {
    if (!group->may_commit && group->is_member && clock_monotonic_ms() - group->joined_ms > SLOW_VIEW_MS &&
        group->warned_of_changes != group->changes) {
        group->warned_of_changes = group->changes;
        log_warning(
            "Kafka does not describe the group %s, so no job starts: check the brokers, and our rights to "
            "Describe the group and its topics",
            group->settings.name);
    }
}

static void use_view(void *argument, bool abandoned) {
    struct inspection *inspection = argument;
    struct group *group = inspection->group;
    if (abandoned || !inspection->has_view || !is_current(inspection)) {
        warn_if_slow(group);
        end_inspection(inspection, false);
        return;
    }
    for (size_t i = 0; i < inspection->view.partition_count; i++) {
        if (inspection->infos[i].status == STORED_NEWER) {
            kafka_link_fail_newer(group->link, "a commit");
        }
    }
    note_members(inspection);
    if (!inspection->view.is_partial) {
        reconcile_all(inspection);
    }
    inspection->changes = group->changes;
    if (!group->wants_to_leave && copies_are_wanted(inspection)) {
        background_submit(group->lookups, copies_read, use_copies, inspection);
    } else {
        take_partitions(inspection);
    }
}

static void read_view(void *argument) {
    struct inspection *inspection = argument;
    const struct group_view *view = &inspection->view;
    inspection->has_view = member_read_view(inspection->group->member, &inspection->view);
    if (!inspection->has_view) {
        return;
    }
    inspection->owners = memory_new(view->peer_count, sizeof *inspection->owners);
    for (size_t i = 0; i < view->peer_count; i++) {
        stored_commit_name_owner(inspection->owners[i], view->peers[i].id);
    }
    inspection->infos = memory_new(view->partition_count, sizeof *inspection->infos);
    for (size_t i = 0; i < view->partition_count; i++) {
        const struct commit *commit = &view->partitions[i].commit;
        struct partition_info *info = &inspection->infos[i];
        info->status =
            stored_commit_read(&info->stored, commit->metadata, strlen(commit->metadata), commit->offset);
        info->owner = find_peer(inspection, info->stored.owner);
    }
}

void group_read_view(void *argument) {
    struct group *group = argument;
    if (!group->is_member || group->viewing || group->is_leaving) {
        return;
    }
    struct inspection *inspection = memory_new(1, sizeof *inspection);
    inspection->group = group;
    inspection->changes = group->changes;
    inspection->view.is_partial = group->may_commit && clock_monotonic_ms() < group->full_view_ms;
    if (!inspection->view.is_partial) {
        group->full_view_ms = INT64_MAX;
    }
    group->viewing = true;
    background_submit(group->lookups, read_view, use_view, inspection);
}
