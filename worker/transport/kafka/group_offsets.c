/* A group's positions: what has been taken, what is committed, and where each log ends. */
#include <inttypes.h>

#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/group_state.h"

enum {
    COMMIT_RETRY_MS = 100,
    READ_ENDS_MS = 500
};

/* Offsets also skip over transaction markers, so only the log's start tells that records are gone. */
static void check_nothing_removed(const struct group_partition *partition, int64_t offset) {
    const struct group *group = partition->group;
    int64_t start;
    int64_t end;
    if (partition->position >= 0 && offset > partition->position &&
        !rd_kafka_get_watermark_offsets(group->client, partition->topic, partition->id, &start, &end) &&
        start > partition->position) {
        log_error("retention removed offsets %" PRId64 " to %" PRId64 " of %s [%d] before they were done; "
                  "their jobs are lost: raise the topic's retention",
                  partition->position, start - 1, partition->topic, partition->id);
    }
}

rd_kafka_message_t *group_take(struct group_partition *partition) {
    rd_kafka_message_t *message;
    while (!partition->leaving && (message = rd_kafka_consume_queue(partition->queue, 0))) {
        if (!message->err || message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
            check_nothing_removed(partition, message->offset);
            partition->position = message->offset + !message->err;
            return message;
        }
        struct error error;
        if (!kafka_client_note_fetch_error(message, &error)) {
            kafka_link_fail(partition->group->link, &error);
        }
        rd_kafka_message_destroy(message);
    }
    return NULL;
}

void group_skip(struct group_partition *partition, const rd_kafka_message_t *last, int64_t offset) {
    rd_kafka_seek(last->rkt, partition->id, offset, 0);
    partition->position = offset;
}

void group_commit(struct group_partition *partition, int64_t delay_ms) {
    partition->dirty = true;
    watch_schedule(partition->group->commit_timer, delay_ms);
}

static void add_description(rd_kafka_topic_partition_list_t *offsets, struct group_partition *partition) {
    struct buffer metadata = {0};
    int64_t offset = partition->group->handler->describe(partition->owner, &metadata);
    partition->dirty = false;
    if (offset < 0) {
        buffer_free(&metadata);
        return;
    }
    rd_kafka_topic_partition_t *entry =
        rd_kafka_topic_partition_list_add(offsets, partition->topic, partition->id);
    entry->offset = offset;
    entry->metadata = metadata.data; /* the list frees it */
    entry->metadata_size = metadata.length;
    partition->in_commit = true;
}

/* One commit at a time, for all partitions that have changed: an older one can never overtake a newer. */
void group_start_commit(void *argument) {
    struct group *group = argument;
    group->commit_overdue = group->committing;
    if (group->committing) {
        return;
    }
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new(0);
    struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        if (partition->dirty) {
            add_description(offsets, partition);
        }
    }
    if (offsets->cnt > 0) {
        group->committing = true;
        rd_kafka_commit_queue(group->client, offsets, group->queue, NULL, NULL);
    }
    rd_kafka_topic_partition_list_destroy(offsets);
}

void group_check_rights(const struct group *group, rd_kafka_resp_err_t refusal, const char *topic) {
    struct error error;
    if (refusal == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED) {
        kafka_client_lacks_right(&error, "Read", "group", group->name);
        kafka_link_fail(group->link, &error);
    } else if (refusal == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED && topic) {
        kafka_client_lacks_right(&error, "Read", "topic", topic);
        kafka_link_fail(group->link, &error);
    }
}

static void note_refusal(struct group_partition *partition, rd_kafka_resp_err_t refusal) {
    const struct group *group = partition->group;
    group_check_rights(group, refusal, partition->topic);
    if (refusal == RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE) {
        struct error error;
        error_set(&error, ERROR_SETUP,
                  "cannot commit on %s (%s): the broker's offset.metadata.max.bytes must be at least 4096",
                  partition->topic, rd_kafka_err2str(refusal));
        kafka_link_fail(group->link, &error);
    }
    log_debug("a commit on %s [%d] failed: %s", partition->topic, partition->id, rd_kafka_err2str(refusal));
    if (!partition->leaving) {
        group_commit(partition, COMMIT_RETRY_MS);
    }
}

void group_finish_commit(struct group *group, rd_kafka_event_t *result) {
    group->committing = false;
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_event_topic_partition_list(result);
    struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        if (!partition->in_commit) {
            continue;
        }
        partition->in_commit = false;
        rd_kafka_resp_err_t refusal = rd_kafka_event_error(result);
        if (!refusal) {
            refusal = rd_kafka_topic_partition_list_find(offsets, partition->topic, partition->id)->err;
        }
        if (refusal) {
            note_refusal(partition, refusal);
        } else if (!partition->leaving) {
            group->handler->on_committed(partition->owner);
        }
    }
    if (group->commit_overdue) {
        watch_schedule(group->commit_timer, 0);
    }
}

struct ends_query {
    struct group *group;
    rd_kafka_topic_partition_list_t *ends;
};

static void query_ends(void *argument) {
    struct ends_query *query = argument;
    rd_kafka_offsets_for_times(query->group->client, query->ends, READ_ENDS_MS);
}

static void store_ends(void *argument, bool abandoned) {
    (void)abandoned;
    struct ends_query *query = argument;
    struct group_partition *partition;
    TAILQ_FOREACH (partition, &query->group->partitions, in_group) {
        const rd_kafka_topic_partition_t *end =
            rd_kafka_topic_partition_list_find(query->ends, partition->topic, partition->id);
        if (end && !end->err) {
            partition->end = MAX(partition->end, end->offset);
        }
    }
    query->group->reading_ends = false;
    rd_kafka_topic_partition_list_destroy(query->ends);
    free(query);
}

/* A partition whose queue is full is not fetched, so nothing else would tell how far its log has grown. */
void group_read_ends(void *argument) {
    struct group *group = argument;
    if (group->reading_ends || group->wants_to_leave) {
        return;
    }
    rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_new(0);
    const struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        if (rd_kafka_queue_length(partition->queue) > 0) {
            rd_kafka_topic_partition_list_add(ends, partition->topic, partition->id)->offset =
                RD_KAFKA_OFFSET_END;
        }
    }
    if (ends->cnt == 0) {
        rd_kafka_topic_partition_list_destroy(ends);
        return;
    }
    struct ends_query query = {group, ends};
    group->reading_ends = true;
    background_submit(group->background, query_ends, store_ends, memory_copy(&query, sizeof query));
}

int64_t group_backlog(const struct group_partition *partition) {
    int64_t start = 0;
    int64_t fetched_end = 0;
    rd_kafka_get_watermark_offsets(partition->group->client, partition->topic, partition->id, &start,
                                   &fetched_end);
    return partition->position < 0 ? 0 : MAX(0, MAX(fetched_end, partition->end) - partition->position);
}
