#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/group_state.h"

enum {
    READ_COMMITS_MS = 2000,
    SETTLE_MS = 1000,
    LAST_COMMIT_MS = 1000,
    CHECK_MS = 2,
    RETRY_MS = 50
};
enum {
    ENDS_INTERVAL_MS = 1000,
    MAX_PROPERTY_WORDS = 24
};

static void end_rebalance(struct group *group, bool assign) {
    rd_kafka_assign(group->client, assign ? group->moving : NULL);
    rd_kafka_topic_partition_list_destroy(group->moving);
    group->moving = NULL;
    group->rebalance = REBALANCE_NONE;
    wakeup_ring(group->wakeup);
}

static void add_partition(struct group *group, rd_kafka_topic_partition_t *committed) {
    struct group_partition *partition = memory_new(1, sizeof *partition);
    partition->group = group;
    while (strcmp(group->topics[partition->topic_index], committed->topic) != 0) {
        partition->topic_index++;
    }
    partition->topic = group->topics[partition->topic_index];
    partition->id = committed->partition;
    partition->position = committed->offset;
    partition->queue = rd_kafka_queue_get_partition(group->client, partition->topic, partition->id);
    rd_kafka_queue_forward(partition->queue, NULL);
    wakeup_watch(group->wakeup, partition->queue);
    TAILQ_INSERT_TAIL(&group->partitions, partition, in_group);

    char *metadata = memory_copy(committed->metadata, committed->metadata_size);
    partition->owner = group->handler->on_assigned(group->context, partition, committed->offset, metadata);
    free(metadata);
    if (committed->offset < 0) {
        committed->offset = RD_KAFKA_OFFSET_BEGINNING;
    }
}

static void read_commits(void *argument) {
    struct group *group = argument;
    rd_kafka_resp_err_t problem = rd_kafka_committed(group->client, group->moving, READ_COMMITS_MS);
    if (problem) {
        group->moving->elems[0].err = problem;
    }
}

static void take_partitions(void *argument, bool abandoned) {
    struct group *group = argument;
    if (abandoned) {
        return;
    }
    bool complete = true;
    for (int i = 0; i < group->moving->cnt; i++) {
        group_check_rights(group, group->moving->elems[i].err, group->moving->elems[i].topic);
        complete = complete && !group->moving->elems[i].err;
        group->moving->elems[i].err = RD_KAFKA_RESP_ERR_NO_ERROR;
    }
    if (!complete) {
        watch_schedule(group->rebalance_timer, RETRY_MS);
        return;
    }
    for (int i = 0; i < group->moving->cnt; i++) {
        add_partition(group, &group->moving->elems[i]);
    }
    log_debug("was assigned %d partitions of %s", group->moving->cnt, group->topics[0]);
    end_rebalance(group, true);
    group->joined = true;
}

static void release_leaving(struct group *group) {
    struct group_partition *partition = TAILQ_FIRST(&group->partitions);
    while (partition) {
        struct group_partition *next = TAILQ_NEXT(partition, in_group);
        group->handler->on_released(partition->owner);
        TAILQ_REMOVE(&group->partitions, partition, in_group);
        wakeup_release(partition->queue);
        free(partition);
        partition = next;
    }
    end_rebalance(group, false);
}

static bool is_waiting_for_leavers(const struct group *group) {
    const struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        if (group->rebalance == REBALANCE_SETTLING ? !group->handler->is_settled(partition->owner)
                                                   : partition->dirty || partition->in_commit) {
            return clock_monotonic_ms() < group->rebalance_deadline_ms;
        }
    }
    return false;
}

static void continue_rebalance(void *argument) {
    struct group *group = argument;
    if (group->rebalance == REBALANCE_READING_COMMITS) {
        if (group->moving->cnt > 0) {
            background_submit(group->background, read_commits, take_partitions, group);
        } else {
            take_partitions(group, false);
        }
    } else if (is_waiting_for_leavers(group)) {
        watch_schedule(group->rebalance_timer, CHECK_MS);
    } else if (group->rebalance == REBALANCE_SETTLING) {
        group->rebalance = REBALANCE_COMMITTING;
        group->rebalance_deadline_ms = clock_monotonic_ms() + LAST_COMMIT_MS;
        group_start_commit(group);
        watch_schedule(group->rebalance_timer, 0);
    } else {
        release_leaving(group);
    }
}

static void begin_revoke(struct group *group) {
    group->joined = false;
    struct group_partition *partition;
    TAILQ_FOREACH (partition, &group->partitions, in_group) {
        partition->leaving = true;
        group->handler->on_leaving(partition->owner);
    }
    if (rd_kafka_assignment_lost(group->client)) {
        log_warning("lost its partitions of %s; their jobs continue from the last commit", group->topics[0]);
        release_leaving(group);
        return;
    }
    group->rebalance = REBALANCE_SETTLING;
    group->rebalance_deadline_ms = clock_monotonic_ms() + SETTLE_MS;
    continue_rebalance(group);
}

static void begin_rebalance(struct group *group, rd_kafka_event_t *event) {
    group->moving = rd_kafka_topic_partition_list_copy(rd_kafka_event_topic_partition_list(event));
    if (rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS) {
        begin_revoke(group);
    } else if (group->closing) {
        end_rebalance(group, true); /* a closing client takes nothing on */
    } else {
        group->rebalance = REBALANCE_READING_COMMITS;
        continue_rebalance(group);
    }
}

static void note_error(const struct group *group, rd_kafka_event_t *event) {
    group_check_rights(group, rd_kafka_event_error(event), NULL);
    struct error error;
    if (!kafka_client_note_error(group->client, event, false, &error)) {
        kafka_link_fail(group->link, &error);
    }
}

static void serve(void *argument) {
    struct group *group = argument;
    rd_kafka_event_t *event;
    while ((event = rd_kafka_queue_poll(group->queue, 0))) {
        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE) {
            begin_rebalance(group, event);
        } else if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_OFFSET_COMMIT) {
            group_finish_commit(group, event);
        } else {
            note_error(group, event);
        }
        rd_kafka_event_destroy(event);
    }
    if (group->wants_to_leave && !group->closing && group->rebalance == REBALANCE_NONE) {
        group->closing = true;
        rd_kafka_error_destroy(rd_kafka_consumer_close_queue(group->client, group->queue));
    }
    group->handler->on_records(group->context);
}

static rd_kafka_t *new_member(const struct kafka_link *link, const struct group_settings *settings,
                              struct error *error) {
    /* clang-format off */
    const char *properties[MAX_PROPERTY_WORDS] = {
        "group.id", settings->name,
        "session.timeout.ms", "6000", /* how long a crash goes unnoticed: the least that brokers allow */
        "heartbeat.interval.ms", "200", /* how long a join or a leave does */
        /* It spreads each topic over the workers, which the cooperative assignor does not. */
        "partition.assignment.strategy", "roundrobin",
        "enable.partition.eof", "true",
    };
    /* clang-format on */
    size_t count = 0;
    while (properties[count]) {
        count++;
    }
    for (const char *const *word = settings->properties; *word; word++) {
        properties[count++] = *word;
    }
    return kafka_client_new(link->settings, RD_KAFKA_CONSUMER, properties, RD_KAFKA_EVENT_REBALANCE, error);
}

struct group *group_new(const struct kafka_link *link, const struct group_settings *settings,
                        struct error *error) {
    rd_kafka_t *client = new_member(link, settings, error);
    if (!client) {
        return NULL;
    }
    struct group *group = memory_new(1, sizeof *group);
    group->link = link;
    group->name = memory_copy_text(settings->name);
    group->topics = settings->topics;
    group->handler = settings->handler;
    group->context = settings->context;
    group->client = client;
    TAILQ_INIT(&group->partitions);
    group->background = background_new(link->loop, "kafka-group");
    group->rebalance_timer = watch_timer(link->loop, continue_rebalance, group);
    group->commit_timer = watch_timer(link->loop, group_start_commit, group);
    group->ends_timer = watch_interval(link->loop, ENDS_INTERVAL_MS, group_read_ends, group);
    group->wakeup = wakeup_new(link->loop, serve, group);
    rd_kafka_poll_set_consumer(client);
    group->queue = rd_kafka_queue_get_consumer(client);
    wakeup_watch(group->wakeup, group->queue);

    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    for (size_t i = 0; i < settings->topic_count; i++) {
        rd_kafka_topic_partition_list_add(topics, settings->topics[i], RD_KAFKA_PARTITION_UA);
    }
    rd_kafka_subscribe(client, topics);
    rd_kafka_topic_partition_list_destroy(topics);
    return group;
}

bool group_has_joined(const struct group *group) {
    return group->joined;
}

void group_leave(struct group *group) {
    group->wants_to_leave = true;
    wakeup_ring(group->wakeup);
}

bool group_has_left(const struct group *group) {
    return group->closing && TAILQ_EMPTY(&group->partitions) && rd_kafka_consumer_closed(group->client);
}

void group_free(struct group *group) {
    background_free(group->background);
    watch_free(group->rebalance_timer);
    watch_free(group->commit_timer);
    watch_free(group->ends_timer);
    wakeup_release(group->queue);
    wakeup_free(group->wakeup);
    rd_kafka_destroy(group->client);
    free(group->name);
    free(group);
}

size_t group_partition_topic(const struct group_partition *partition) {
    return partition->topic_index;
}

int32_t group_partition_id(const struct group_partition *partition) {
    return partition->id;
}
