#include "tests/simulator/fakes/fake_member.h"

#include "base/memory.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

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
