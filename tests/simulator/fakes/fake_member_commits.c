#include "base/memory.h"
#include "tests/simulator/fakes/fake_member.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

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
