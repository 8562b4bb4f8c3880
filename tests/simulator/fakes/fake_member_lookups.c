#include "base/memory.h"
#include "tests/simulator/fakes/fake_member.h"
#include "tests/simulator/world/coroutine.h"
#include "tests/simulator/world/scenario.h"

static bool call_coordinator(const struct member *member) {
    process_fault_point();
    coroutine_sleep(scenario_latency_us());
    if (!broker_is_reachable(member->coordinator->broker, member->process)) {
        coroutine_sleep(SECOND);
        return false;
    }
    return true;
}

static bool describe_group(const struct member *member, struct group_view *view) {
    const struct coordinator *coordinator = member->coordinator;
    if (coordinator->state != COORDINATOR_STABLE || !member->membership || member->membership->is_gone) {
        return false;
    }
    view->peer_count = coordinator->membership_count;
    view->peers = memory_new(view->peer_count, sizeof *view->peers);
    size_t takers[MAX_MEMBERSHIPS];
    size_t taker_count = 0;
    for (size_t i = 0; i < view->peer_count; i++) {
        const struct membership *membership = coordinator->memberships[i];
        view->peers[i] =
            (struct peer){.id = memory_copy_text(membership->id), .tag = memory_copy_text(membership->tag)};
        view->self = membership == member->membership ? i : view->self;
        takers[taker_count] = i;
        taker_count += membership->gets_partitions;
    }
    size_t capacity = 0;
    for (size_t topic = 0; taker_count > 0 && topic < coordinator->topic_count; topic++) {
        for (int32_t partition = 0; partition < coordinator->assigned[topic]; partition++) {
            size_t at = view->partition_count++;
            view->partitions = memory_grow(view->partitions, &capacity, at + 1, sizeof *view->partitions);
            view->partitions[at] = (struct assigned_partition){
                .commit = {.topic = topic, .partition = partition}, .peer = takers[at % taker_count]};
        }
    }
    return true;
}

bool member_read_view(struct member *member, struct group_view *view) {
    if (!call_coordinator(member) || !describe_group(member, view) || !call_coordinator(member)) {
        return false;
    }
    size_t count = view->partition_count;
    view->partition_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (view->is_partial && view->partitions[i].peer != view->self) {
            continue;
        }
        view->partitions[view->partition_count] = view->partitions[i];
        struct commit *commit = &view->partitions[view->partition_count++].commit;
        const struct log *log = topic_log(&member->coordinator->topics[commit->topic], commit->partition);
        commit->offset = log->committed;
        commit->metadata = memory_copy_text(log->metadata ? log->metadata : "");
    }
    coroutine_sleep(scenario_latency_us());
    return true;
}

void member_find_offsets(struct member *member, struct offset_query *queries, size_t count) {
    process_fault_point();
    coroutine_sleep(scenario_latency_us());
    bool all_answered = true;
    for (struct offset_query *query = queries; query < queries + count; query++) {
        const struct log *log = topic_log(&member->coordinator->topics[query->topic], query->partition);
        query->answered = log_is_reachable(log, member->process);
        if (query->answered) {
            query->offset = query->when == RD_KAFKA_OFFSET_END ? log->end : log_find_time(log, query->when);
        }
        all_answered &= query->answered;
    }
    for (size_t i = 0; i < count; i++) {
        queries[i].answered = all_answered; /* as librdkafka has it */
    }
    coroutine_sleep(all_answered ? scenario_latency_us() : SECOND);
}
