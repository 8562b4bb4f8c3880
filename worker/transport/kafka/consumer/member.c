#include "transport/kafka/consumer/member.h"

#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "kafka/wakeup.h"

/* A member's client id ends with this and its tag. */
#define MEMBER_TAG_MARK ".tag-"

struct member {
    const struct kafka_link *link;
    struct member_settings settings;
    rd_kafka_t *client;
    rd_kafka_t *admin_client;      /* or NULL. It belongs to the thread that reads views */
    rd_kafka_queue_t *description; /* that thread's open request, or NULL */
    rd_kafka_queue_t *queue;
    struct wakeup *wakeup;
    size_t session_index; /* into the timeouts that it tries */
    bool session_is_refused;
    bool has_ever_joined;

    struct commit *commits; /* [commit_count] in flight, or NULL */
    size_t commit_count;
    bool revoke_is_pending; /* librdkafka waits for us to confirm a revoke */
    bool wants_to_leave;
    bool closing;
};

/* Tried in turn. The session timeout is how long a crash goes unnoticed; the first is the brokers' default
 * minimum. */
static const char *const SESSION_TIMEOUTS_MS[] = {"6000",  "8000",  "10000", "15000",  "20000",
                                                  "30000", "45000", "60000", "120000", "300000"};

static const char *users_property(const struct kafka_settings *settings, const char *key_and_sign) {
    const char *value = NULL;
    for (size_t i = 0; i < settings->property_count; i++) {
        if (strncmp(settings->properties[i], key_and_sign, strlen(key_and_sign)) == 0) {
            value = settings->properties[i] + strlen(key_and_sign);
        }
    }
    return value;
}

static rd_kafka_t *new_client(const struct member *member, struct error *error) {
    /* clang-format off */
    const char *const defaults[] = {
        "group.id", member->settings.group,
        "session.timeout.ms", SESSION_TIMEOUTS_MS[member->session_index],
        "heartbeat.interval.ms", "200", /* how long a join or a leave goes unnoticed */
        "topic.metadata.refresh.interval.ms", "3000", /* and a partition that is added or deleted */
        /* It spreads each topic over the workers, which the cooperative assignor does not. */
        "partition.assignment.strategy", "roundrobin",
        NULL,
    };
    /* clang-format on */
    struct kafka_settings settings = *member->link->settings;
    const char *name = users_property(&settings, "client.id=");
    char *tagged =
        memory_format("client.id=%s" MEMBER_TAG_MARK "%s", name ? name : "sluice", member->settings.tag);
    char **properties = memory_new(settings.property_count + 1, sizeof *properties);
    for (size_t i = 0; i < settings.property_count; i++) {
        properties[i] = settings.properties[i];
    }
    properties[settings.property_count++] = tagged;
    settings.properties = properties;
    rd_kafka_t *client =
        kafka_client_new(&settings, RD_KAFKA_CONSUMER, defaults, RD_KAFKA_EVENT_REBALANCE, error);
    free(properties);
    free(tagged);
    return client;
}

static void subscribe(const struct member *member, char *const *names, size_t count) {
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    for (size_t i = 0; i < count; i++) {
        rd_kafka_topic_partition_list_add(topics, names[i], RD_KAFKA_PARTITION_UA);
    }
    rd_kafka_subscribe(member->client, topics);
    rd_kafka_topic_partition_list_destroy(topics);
}

static bool join(struct member *member, struct error *error) {
    member->client = new_client(member, error);
    if (!member->client) {
        return false;
    }
    rd_kafka_poll_set_consumer(member->client);
    member->queue = rd_kafka_queue_get_consumer(member->client);
    wakeup_watch(member->wakeup, member->queue);
    subscribe(member, member->settings.topics, member->settings.topic_count);
    return true;
}

/* The broker does not say what its minimum is. A client that has joined may be in use on other threads. */
static void join_with_longer_session(struct member *member) {
    struct error error;
    member->session_is_refused = false;
    if (users_property(member->link->settings, "session.timeout.ms=") || member->has_ever_joined ||
        ++member->session_index == COUNT_OF(SESSION_TIMEOUTS_MS)) {
        error_set(
            &error, ERROR_SETUP,
            "Kafka refuses this worker's session timeout: start it without -X session.timeout.ms, or with "
            "one between the broker's group.min.session.timeout.ms and group.max.session.timeout.ms");
        kafka_link_fail(member->link, &error);
    }
    log_info("Kafka wants a longer session in the group %s, so a crash will be noticed after %s ms",
             member->settings.group, SESSION_TIMEOUTS_MS[member->session_index]);
    wakeup_release(member->queue);
    rd_kafka_destroy_flags(member->client, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    if (!join(member, &error)) {
        kafka_link_fail(member->link, &error);
    }
}

static void note_rebalance(struct member *member, rd_kafka_event_t *event) {
    const struct member_settings *settings = &member->settings;
    if (rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS) {
        member->revoke_is_pending = true;
        settings->handler->on_revoked(settings->context, rd_kafka_assignment_lost(member->client));
        return;
    }
    rd_kafka_topic_partition_list_t *none = rd_kafka_topic_partition_list_new(0);
    rd_kafka_assign(member->client, none);
    rd_kafka_topic_partition_list_destroy(none);
    member->has_ever_joined = true;
    if (!member->wants_to_leave) {
        settings->handler->on_joined(settings->context);
    }
}

static void check_rights(const struct member *member, rd_kafka_resp_err_t refusal, const char *topic) {
    struct error error;
    if (refusal == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED) {
        kafka_client_lacks_right(&error, "Read", "group", member->settings.group);
        kafka_link_fail(member->link, &error);
    } else if (refusal == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED && topic) {
        kafka_client_lacks_right(&error, "Read", "topic", topic);
        kafka_link_fail(member->link, &error);
    }
}

static void finish_commit(struct member *member, rd_kafka_event_t *result) {
    struct commit *commits = member->commits;
    member->commits = NULL;
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_event_topic_partition_list(result);
    for (size_t i = 0; i < member->commit_count; i++) {
        commits[i].refusal = rd_kafka_event_error(result);
        commits[i].metadata = "";
    }
    for (int i = 0; offsets && i < offsets->cnt; i++) {
        struct commit *commit = offsets->elems[i].opaque;
        commit->refusal = offsets->elems[i].err ? offsets->elems[i].err : commit->refusal;
        check_rights(member, commit->refusal, offsets->elems[i].topic);
    }
    member->settings.handler->on_committed(member->settings.context, commits, member->commit_count);
    free(commits);
}

static void note_error(struct member *member, rd_kafka_event_t *event) {
    struct error error;
    check_rights(member, rd_kafka_event_error(event), NULL);
    if (rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT) {
        member->session_is_refused = true;
    } else if (!kafka_client_note_error(member->client, event, false, &error)) {
        kafka_link_fail(member->link, &error);
    }
}

static void serve(void *argument) {
    struct member *member = argument;
    rd_kafka_event_t *event;
    while ((event = rd_kafka_queue_poll(member->queue, 0))) {
        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE) {
            note_rebalance(member, event);
        } else if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_OFFSET_COMMIT) {
            finish_commit(member, event);
        } else {
            note_error(member, event);
        }
        rd_kafka_event_destroy(event);
    }
    /* The revoke waits for the commit in flight, which librdkafka could otherwise send in the next
     * generation. */
    if (member->revoke_is_pending && !member->commits) {
        member->revoke_is_pending = false;
        rd_kafka_assign(member->client, NULL);
    }
    if (member->wants_to_leave && !member->closing && !member->revoke_is_pending) {
        member->closing = true;
        rd_kafka_error_destroy(rd_kafka_consumer_close_queue(member->client, member->queue));
    } else if (member->session_is_refused && !member->wants_to_leave) {
        join_with_longer_session(member);
    }
}

struct member *member_new(const struct kafka_link *link, const struct member_settings *settings,
                          struct error *error) {
    struct member *member = memory_new(1, sizeof *member);
    member->link = link;
    member->settings = *settings;
    member->wakeup = wakeup_new(link->loop, serve, member);
    if (!join(member, error)) {
        wakeup_free(member->wakeup);
        free(member);
        return NULL;
    }
    return member;
}

void member_commit(struct member *member, const struct commit *commits, size_t count) {
    member->commits = memory_copy(commits, count * sizeof *commits);
    member->commit_count = count;
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new((int)count);
    for (struct commit *commit = member->commits; commit < member->commits + count; commit++) {
        rd_kafka_topic_partition_t *entry = rd_kafka_topic_partition_list_add(
            offsets, member->settings.topics[commit->topic], commit->partition);
        entry->opaque = commit;
        entry->offset = commit->offset;
        entry->metadata = memory_copy_text(commit->metadata); /* the list frees it */
        entry->metadata_size = strlen(commit->metadata);
    }
    rd_kafka_commit_queue(member->client, offsets, member->queue, NULL, NULL);
    rd_kafka_topic_partition_list_destroy(offsets);
}

/* A member must subscribe to something, so it takes a topic whose assignment means nothing. */
void member_unsubscribe(struct member *member) {
    subscribe(member, &member->link->topics[TOPIC_COMMITS], 1);
}

void member_leave(struct member *member) {
    member->wants_to_leave = true;
    wakeup_ring(member->wakeup);
}

bool member_has_left(const struct member *member) {
    return member->closing && rd_kafka_consumer_closed(member->client);
}

void member_free(struct member *member) {
    if (member->description) {
        rd_kafka_queue_destroy(member->description);
    }
    wakeup_release(member->queue);
    wakeup_free(member->wakeup);
    kafka_client_free(member->client);
    if (member->admin_client) {
        kafka_client_free(member->admin_client);
    }
    free(member->commits);
    free(member);
}

/* ---- Lookups, which block ---- */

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
