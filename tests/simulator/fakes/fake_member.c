#include "base/memory.h"
#include "tests/simulator/world/coordinator.h"
#include "tests/simulator/world/coroutine.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"
#include "transport/kafka/consumer/member.h"

enum member_state {
    MEMBER_OUTSIDE,
    MEMBER_JOINING,
    MEMBER_JOINED,
    MEMBER_LEFT,
};

/* It outlives its member. */
struct commit_request {
    struct member *member; /* NULL once that is freed */
    struct coordinator *coordinator;
    struct process *process;
    const struct membership *membership;
    int64_t generation;
    struct commit *commits;
    size_t count;
};

struct member {
    struct member_settings settings;
    struct process *process;
    struct coordinator *coordinator;
    struct membership *membership;
    enum member_state state;
    bool unsubscribing;
    bool leaving;
    int64_t generation;
    int64_t answered_us; /* its last heartbeat */
    struct timer timer;
    struct commit_request *request;
};

static void end_generation(struct member *member, bool lost) {
    bool had_joined = member->state == MEMBER_JOINED;
    member->state = MEMBER_OUTSIDE;
    if (had_joined) {
        report_trace("%s is revoked%s", member->settings.group, lost ? ", and lost" : "");
        member->settings.handler->on_revoked(member->settings.context, lost);
    }
}

/* As librdkafka does, it forgets its id, which the coordinator may keep for a session more. */
static void give_up_membership(struct member *member) {
    if (member->membership) {
        member->membership->on_event = NULL;
        member->membership = NULL;
    }
}

static void join(struct member *member) {
    if (!member->membership) {
        member->membership = coordinator_add(member->coordinator, member->process, member->settings.tag);
        member->membership->on_event = &member->timer;
    }
    member->state = MEMBER_JOINING;
    member->membership->has_unsubscribed = member->unsubscribing;
    coordinator_join(member->coordinator, member->membership);
}

static void leave(struct member *member, bool reachable) {
    if (reachable && member->membership && !member->membership->is_gone) {
        coordinator_remove(member->coordinator, member->membership);
    }
    give_up_membership(member);
    member->state = MEMBER_LEFT;
    timer_cancel(&member->timer);
}

static void talk_to_coordinator(struct member *member) {
    const struct coordinator *coordinator = member->coordinator;
    member->answered_us = now_us();
    if (member->membership && member->membership->is_gone) {
        give_up_membership(member);
        end_generation(member, true);
    } else if (member->membership) {
        member->membership->heard_us = now_us();
    }
    if (member->membership && member->state == MEMBER_JOINED &&
        (coordinator->state != COORDINATOR_STABLE ||
         member->unsubscribing != member->membership->has_unsubscribed)) {
        end_generation(member, false);
    }
    if (member->membership && member->state == MEMBER_JOINING && coordinator->state == COORDINATOR_STABLE) {
        member->state = MEMBER_JOINED;
        member->generation = coordinator->generation;
        report_trace("has joined %s as %s", member->settings.group, member->membership->id);
        member->settings.handler->on_joined(member->settings.context);
    } else if (member->state == MEMBER_JOINING ? coordinator->state == COORDINATOR_PREPARING
                                               : member->state == MEMBER_OUTSIDE && !member->request) {
        join(member);
    }
}

static void heartbeat(void *argument) {
    struct member *member = argument;
    timer_set(&member->timer, scenario.heartbeat_us);
    bool reachable = broker_is_reachable(member->coordinator->broker, member->process);
    bool overdue = member->state == MEMBER_JOINED && now_us() - member->answered_us > scenario.session_us;
    if (member->leaving) {
        leave(member, reachable);
    } else if (overdue && random_one_in(2)) { /* or it stays a zombie for a heartbeat more */
        give_up_membership(member);
        end_generation(member, true);
    } else if (reachable && !overdue) {
        talk_to_coordinator(member);
    }
}

struct member *member_new(const struct kafka_link *link, const struct member_settings *settings,
                          struct error *error) {
    (void)link;
    (void)error;
    struct member *member = memory_new(1, sizeof *member);
    member->settings = *settings;
    member->process = process_running();
    member->coordinator =
        coordinator_of(topic_is_work(cluster_find(settings->topics[0])) ? GROUP_WORK : GROUP_INTAKE);
    member->timer = (struct timer){.process = member->process, .run = heartbeat, .context = member};
    timer_set(&member->timer, scenario_latency_us());
    return member;
}

void member_unsubscribe(struct member *member) {
    process_fault_point();
    report_count(SEEN_DRAINING, "resigns from %s", member->settings.group);
    member->unsubscribing = true;
    timer_set(&member->timer, scenario_latency_us());
}

void member_leave(struct member *member) {
    process_fault_point();
    if (!member->leaving) {
        member->leaving = true;
        timer_set(&member->timer, scenario_latency_us());
    }
}

bool member_has_left(const struct member *member) {
    return member->state == MEMBER_LEFT;
}

void member_free(struct member *member) {
    if (member->request) {
        member->request->member = NULL;
    }
    give_up_membership(member);
    timer_cancel(&member->timer);
    free(member);
}

static struct commit *copy_commits(const struct commit *commits, size_t count) {
    struct commit *copy = memory_copy(commits, count * sizeof *commits);
    for (size_t i = 0; i < count; i++) {
        copy[i].metadata = memory_copy_text(commits[i].metadata);
    }
    return copy;
}

static void answer_commit(void *argument) {
    struct commit_request *request = argument;
    struct member *member = request->member;
    if (member) {
        member->request = NULL;
        if (member->state == MEMBER_OUTSIDE) {
            timer_set(&member->timer, scenario_latency_us());
        }
        member->settings.handler->on_committed(member->settings.context, request->commits, request->count);
    }
    for (size_t i = 0; i < request->count; i++) {
        free(request->commits[i].metadata);
    }
    free(request->commits);
    free(request);
}

static void store(const struct commit_request *request) {
    struct coordinator *coordinator = request->coordinator;
    rd_kafka_resp_err_t refusal = RD_KAFKA_RESP_ERR_NO_ERROR;
    for (struct commit *commit = request->commits; commit < request->commits + request->count; commit++) {
        struct log *log = topic_log(&coordinator->topics[commit->topic], commit->partition);
        commit->refusal = coordinator_commit(coordinator, request->membership, request->generation, log,
                                             commit->offset, commit->metadata);
        refusal = commit->refusal ? commit->refusal : refusal;
    }
    for (size_t i = 0; i < request->count; i++) {
        request->commits[i].refusal = refusal; /* librdkafka reports one partition's refusal for all */
    }
}

static void send_commit(void *request);

static void arrive(void *argument) {
    struct commit_request *request = argument;
    bool times_out = true;
    if (broker_is_reachable(request->coordinator->broker, request->process) &&
        !scenario_strikes(FAULT_LOST_COMMIT, 12)) {
        store(request);
        times_out = scenario_strikes(FAULT_COMMIT_STORED_UNKNOWN, 12);
    }
    if (!times_out && scenario_strikes(FAULT_REPEATED_COMMIT, 12)) { /* by librdkafka, which had no answer */
        timeline_after(random_between(50 * MS, 1500 * MS), request->process, send_commit, request);
        return;
    }
    for (size_t i = 0; times_out && i < request->count; i++) {
        request->commits[i].refusal = RD_KAFKA_RESP_ERR__TIMED_OUT;
    }
    int64_t delay_us = times_out ? random_between(50 * MS, 1500 * MS) : scenario_latency_us();
    timeline_after(delay_us, request->process, answer_commit, request);
}

static void send_commit(void *request) {
    timeline_after(scenario_latency_us(), NULL, arrive, request);
}

void member_commit(struct member *member, const struct commit *commits, size_t count) {
    process_fault_point();
    if (member->request || member->state != MEMBER_JOINED) {
        report_violation("a commit was made %s", member->request ? "during another" : "outside a generation");
    }
    struct commit_request *request = memory_new(1, sizeof *request);
    *request = (struct commit_request){
        .member = member,
        .coordinator = member->coordinator,
        .process = member->process,
        .membership = member->membership,
        .generation = member->generation,
        .commits = copy_commits(commits, count),
        .count = count,
    };
    member->request = request;
    timeline_after(random_between(0, 100), member->process, send_commit, request);
}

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
