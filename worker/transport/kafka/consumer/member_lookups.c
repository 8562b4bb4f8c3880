/* What a member asks the brokers, off the loop. */
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "transport/kafka/consumer/member_state.h"

enum {
    VIEW_MS = 2000,
    LONGEST_REQUEST_MS = 3600000,
    OFFSETS_MS = 1000
};

/* librdkafka's admin calls never notice that a group has moved to another broker, unless the old one is down.
 * A new client has to ask. */
static void replace_admin_client(struct member *member) {
    struct error error;
    if (member->admin_client) {
        kafka_client_free(member->admin_client);
    }
    member->admin_client = kafka_client_new(member->link->settings, RD_KAFKA_CONSUMER, NULL, 0, &error);
}

static rd_kafka_event_t *await_description(struct member *member) {
    rd_kafka_event_t *answer = rd_kafka_queue_poll(member->description, VIEW_MS);
    if (answer) {
        rd_kafka_queue_destroy(member->description);
        member->description = NULL;
    }
    return answer;
}

/* NULL if no answer has come yet. The request then stays open, since librdkafka crashes if a broker comes
 * back just after one has timed out. */
static rd_kafka_event_t *describe_group(struct member *member) {
    if (member->description) {
        rd_kafka_event_t *outdated = await_description(member);
        if (!outdated) {
            return NULL;
        }
        rd_kafka_event_destroy(outdated);
    }
    rd_kafka_t *client = member->admin_client ? member->admin_client : member->client;
    if (member->admin_client) {
        kafka_client_discard_errors(client);
    }
    char problem[128];
    rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_ANY);
    rd_kafka_AdminOptions_set_request_timeout(options, LONGEST_REQUEST_MS, problem, sizeof problem);
    member->description = rd_kafka_queue_new(client);
    const char *group = member->settings.group;
    rd_kafka_DescribeConsumerGroups(client, &group, 1, options, member->description);
    rd_kafka_AdminOptions_destroy(options);
    return await_description(member);
}

static void add_peer(struct group_view *view, size_t *capacity, const struct member_settings *settings,
                     const rd_kafka_MemberDescription_t *peer) {
    const char *mark = strstr(rd_kafka_MemberDescription_client_id(peer), MEMBER_TAG_MARK);
    view->peers[view->peer_count] = (struct peer){
        .id = memory_copy_text(rd_kafka_MemberDescription_consumer_id(peer)),
        .tag = memory_copy_text(mark ? mark + strlen(MEMBER_TAG_MARK) : ""),
    };
    const rd_kafka_topic_partition_list_t *assigned =
        rd_kafka_MemberAssignment_partitions(rd_kafka_MemberDescription_assignment(peer));
    for (int i = 0; assigned && i < assigned->cnt; i++) {
        for (size_t topic = 0; topic < settings->topic_count; topic++) {
            if (strcmp(settings->topics[topic], assigned->elems[i].topic) == 0) {
                view->partitions = memory_grow(view->partitions, capacity, view->partition_count + 1,
                                               sizeof *view->partitions);
                view->partitions[view->partition_count++] = (struct assigned_partition){
                    .commit = {.topic = topic, .partition = assigned->elems[i].partition},
                    .peer = view->peer_count,
                };
            }
        }
    }
    view->peer_count++;
}

static const rd_kafka_ConsumerGroupDescription_t *description_in(rd_kafka_event_t *answer) {
    size_t count;
    return rd_kafka_DescribeConsumerGroups_result_groups(rd_kafka_event_DescribeConsumerGroups_result(answer),
                                                         &count)[0];
}

static bool read_peers(const struct member *member, struct group_view *view,
                       const rd_kafka_ConsumerGroupDescription_t *group) {
    if (rd_kafka_ConsumerGroupDescription_state(group) != RD_KAFKA_CONSUMER_GROUP_STATE_STABLE) {
        return false;
    }
    size_t count = rd_kafka_ConsumerGroupDescription_member_count(group);
    view->peers = memory_new(count, sizeof *view->peers);
    size_t capacity = 0;
    for (size_t i = 0; i < count; i++) {
        add_peer(view, &capacity, &member->settings, rd_kafka_ConsumerGroupDescription_member(group, i));
    }
    char *id = rd_kafka_memberid(member->client);
    while (view->self < count && (!id || strcmp(view->peers[view->self].id, id) != 0)) {
        view->self++;
    }
    rd_kafka_mem_free(member->client, id);
    return view->self < count;
}

static void keep_own_partitions(struct group_view *view) {
    size_t kept = 0;
    for (size_t i = 0; i < view->partition_count; i++) {
        if (view->partitions[i].peer == view->self) {
            view->partitions[kept++] = view->partitions[i];
        }
    }
    view->partition_count = kept;
}

static bool read_commits(const struct member *member, struct group_view *view) {
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new((int)view->partition_count);
    for (size_t i = 0; i < view->partition_count; i++) {
        struct commit *commit = &view->partitions[i].commit;
        rd_kafka_topic_partition_list_add(list, member->settings.topics[commit->topic], commit->partition)
            ->opaque = commit;
    }
    bool complete = list->cnt == 0 || !rd_kafka_committed(member->client, list, VIEW_MS);
    for (int i = 0; complete && i < list->cnt; i++) {
        const rd_kafka_topic_partition_t *found = &list->elems[i];
        struct commit *commit = found->opaque;
        commit->offset = found->offset;
        commit->metadata = memory_copy(found->metadata, found->metadata_size);
        complete = !found->err;
    }
    rd_kafka_topic_partition_list_destroy(list);
    return complete;
}

bool member_read_view(struct member *member, struct group_view *view) {
    rd_kafka_event_t *answer = describe_group(member);
    if (!answer) {
        return false;
    }
    rd_kafka_resp_err_t problem = rd_kafka_event_error(answer);
    if (!problem) {
        problem = rd_kafka_error_code(rd_kafka_ConsumerGroupDescription_error(description_in(answer)));
    }
    bool read = !problem && read_peers(member, view, description_in(answer));
    rd_kafka_event_destroy(answer);
    if (problem) {
        log_debug("cannot describe the group %s: %s", member->settings.group, rd_kafka_err2str(problem));
    }
    if (problem == RD_KAFKA_RESP_ERR_NOT_COORDINATOR) {
        replace_admin_client(member);
    }
    if (read && view->is_partial) {
        keep_own_partitions(view);
    }
    return read && read_commits(member, view);
}

void member_find_offsets(struct member *member, struct offset_query *queries, size_t count) {
    char *const *topics = member->settings.topics;
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new((int)count);
    for (struct offset_query *query = queries; query < queries + count; query++) {
        rd_kafka_topic_partition_t *entry =
            rd_kafka_topic_partition_list_add(list, topics[query->topic], query->partition);
        entry->offset = query->when;
        entry->opaque = query;
    }
    bool succeeded = count > 0 && !rd_kafka_offsets_for_times(member->client, list, OFFSETS_MS);
    for (int i = 0; i < list->cnt; i++) {
        struct offset_query *query = list->elems[i].opaque;
        query->answered = succeeded && !list->elems[i].err;
        query->offset = list->elems[i].offset;
    }
    rd_kafka_topic_partition_list_destroy(list);
}
