/* Finds partitions' latest states in the commits topic. */
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/group/inspection.h"

/* A commit that releases a partition is always checked against the copies: librdkafka may retry it after the
 * next owner has committed. */
bool copies_are_wanted(struct inspection *inspection) {
    const struct group *group = inspection->group;
    for (size_t i = 0; i < inspection->view.partition_count; i++) {
        struct info *info = &inspection->infos[i];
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
    struct info *info = record->key && record->value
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

void copies_read(void *argument) {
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
static void adopt_copy(struct info *info) {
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

bool copies_adopt(struct inspection *inspection) {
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
        struct info *info = &inspection->infos[i];
        bool is_restored = info->status != STORED_READ && info->copy.state;
        adopt_copy(info);
        info->owner = inspection_find_peer(inspection, info->stored.owner);
        restored += is_restored && info->owner == NO_PEER &&
                    inspection->view.partitions[i].peer == inspection->view.self;
    }
    if (restored > 0) {
        log_warning("the offsets of the group %s were reset or have expired; %d partitions go on from %s",
                    group->settings.name, restored, topic);
    }
    return true;
}
