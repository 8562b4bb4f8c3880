#include "tests/simulator/injector.h"

#include <inttypes.h>

#include "base/memory.h"
#include "tests/simulator/admin.h"
#include "tests/simulator/fleet.h"
#include "tests/simulator/world/coordinator.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

/* Long enough for a worker to start, and for the group to settle. */
static const int64_t ROLL_US = 3 * SECOND;

static struct faults {
    int64_t maintenance_ends_us; /* 0 unless the fleet is being taken down for a reset or an expiry */
    enum sim_event maintenance;
    int rolled;
} faults;

/* Half of them outlast a session. */
static int64_t draw_absence_us(void) {
    return random_between(10 * MS, 2 * scenario.session_us + SECOND);
}

static void crash(struct process *process) {
    report_count(FAULT_CRASH, "%s", process->name);
    process->dead = true;
}

static void freeze_for(struct process *process, int64_t duration_us) {
    report_count(FAULT_FREEZE, "%s, for %" PRId64 " ms", process->name, duration_us / MS);
    process->wakes_us = now_us() + scenario_last_for(duration_us);
}

static void freeze(struct process *process) {
    freeze_for(process, draw_absence_us());
}

static void crash_at_call(struct process *process) {
    process->calls_left = (int)random_between(1, random_one_in(2) ? 8 : 40);
    process->interruption = INTERRUPT_CRASH;
}

static void freeze_at_call(struct process *process) {
    crash_at_call(process);
    process->interruption = INTERRUPT_FREEZE;
    process->freeze_us = draw_absence_us();
}

static void cut_off(struct process *process) {
    int64_t duration_us = draw_absence_us();
    report_count(FAULT_CUT_OFF, "%s, for %" PRId64 " ms", process->name, duration_us / MS);
    process->reconnects_us = now_us() + scenario_last_for(duration_us);
}

static void terminate(struct process *process) {
    report_count(FAULT_SIGTERM, "%s", process->name);
    fleet_resize(-random_one_in(3));
    fleet_terminate(process);
}

static void add_worker(enum sim_event fault) {
    report_count(fault, "one more");
    fleet_resize(1);
}

static void stop_broker(enum sim_event fault) {
    int broker = (int)random_between(0, BROKER_COUNT - 1);
    int64_t duration_us = draw_absence_us();
    if (broker_is_up(broker)) {
        report_count(fault, "broker %d, for %" PRId64 " ms", broker, duration_us / MS);
        broker_set_down(broker, now_us() + scenario_last_for(duration_us));
    }
}

static void continue_maintenance(void *context) {
    bool is_empty =
        coordinator_of(GROUP_INTAKE)->membership_count + coordinator_of(GROUP_WORK)->membership_count == 0;
    if (!is_empty && now_us() < faults.maintenance_ends_us) {
        timeline_after(100 * MS, NULL, continue_maintenance, context);
        return;
    }
    if (is_empty) {
        clients_publish((int)random_between(0, 2));
        report_count(faults.maintenance, "now");
        int64_t spared = random_between(0, GROUP_COUNT);
        for (int kind = 0; kind < GROUP_COUNT; kind++) {
            if (kind != spared) {
                admin_reset_offsets(faults.maintenance, coordinator_of(kind));
            }
        }
        clients_publish((int)random_between(0, 2));
    }
    faults.maintenance_ends_us = 0;
    fleet_hold(false);
}

static void take_down(struct process *process) {
    if (random_one_in(2)) {
        fleet_terminate(process);
    } else if (random_one_in(3)) {
        freeze_for(process, scenario.session_us + random_between(SECOND, 4 * SECOND));
    } else {
        crash(process);
    }
}

/* Kafka resets and expires offsets only in a group that has no members. */
static void begin_maintenance(enum sim_event fault) {
    if (faults.maintenance_ends_us == 0) {
        faults.maintenance = fault;
        faults.maintenance_ends_us = now_us() + 2 * scenario.session_us + SECOND;
        fleet_hold(true);
        fleet_each(take_down);
        timeline_after(0, NULL, continue_maintenance, NULL);
    }
}

static const struct fault {
    enum sim_event kind;
    void (*to_worker)(struct process *process);
    void (*to_cluster)(enum sim_event fault);
} FAULTS[] = {
    {FAULT_CRASH, .to_worker = crash},
    {FAULT_CRASH_AT_CALL, .to_worker = crash_at_call},
    {FAULT_FREEZE, .to_worker = freeze},
    {FAULT_FREEZE_AT_CALL, .to_worker = freeze_at_call},
    {FAULT_CUT_OFF, .to_worker = cut_off},
    {FAULT_SIGTERM, .to_worker = terminate},
    {FAULT_JOIN, .to_cluster = add_worker},
    {FAULT_BROKER_OUTAGE, .to_cluster = stop_broker},
    {FAULT_RESET, .to_cluster = begin_maintenance},
    {FAULT_EXPIRY, .to_cluster = begin_maintenance},
    {FAULT_RECREATED_REQUESTS, .to_cluster = admin_recreate_topic},
    {FAULT_RECREATED_WORK, .to_cluster = admin_recreate_topic},
    {FAULT_RECREATED_COMMITS, .to_cluster = admin_recreate_topic},
    {FAULT_RECREATED_TOKENS, .to_cluster = admin_recreate_topic},
    {FAULT_DELETED_REPLIES, .to_cluster = admin_delete_replies},
    {FAULT_ADDED_PARTITIONS, .to_cluster = admin_add_partitions},
    {FAULT_JOB_RETENTION, .to_cluster = admin_apply_retention},
    {FAULT_STREAM_RETENTION, .to_cluster = admin_apply_retention},
    {FAULT_COMPACTION, .to_cluster = admin_compact},
};

static void inject(void *context) {
    (void)context;
    const struct fault *fault = NULL;
    int candidates = 0;
    for (size_t i = 0; i < COUNT_OF(FAULTS); i++) {
        if (scenario.has_fault[FAULTS[i].kind] && random_one_in(++candidates)) {
            fault = &FAULTS[i];
        }
    }
    struct process *process = fleet_pick();
    if (fault && fault->to_cluster) {
        fault->to_cluster(fault->kind);
    } else if (fault && process) {
        fault->to_worker(process);
    }
}

void injector_note_rebalance(void) {
    int64_t delay_us = random_between(0, 40 * MS);
    if (now_us() + delay_us < scenario.calm_us && random_one_in(5)) {
        timeline_after(delay_us, NULL, inject, NULL);
    }
}

static void disarm(struct process *process) {
    process->calls_left = 0;
    scenario_last_for(process->wakes_us - now_us());
}

static void calm_down(void *context) {
    (void)context;
    report_trace("no more faults begin");
    fleet_each(disarm);
}

static void begin_reply_outage(void *context) {
    (void)context;
    report_count(SEEN_REPLY_OUTAGE, "until all other jobs have ended");
    broker_set_down(REPLY_BROKER, INT64_MAX);
}

/* In turn a worker joins, and the oldest is stopped. */
static void roll(void *context) {
    if (faults.rolled++ % 2 == 0) {
        fleet_resize(1);
    } else {
        report_count(SEEN_ROLLING_RESTART, "one is replaced");
        fleet_resize(-1);
        fleet_terminate(fleet_oldest());
    }
    clients_publish((int)random_between(0, 2));
    if (faults.rolled < 2 * scenario.workers) {
        timeline_after(scenario_last_for(ROLL_US), NULL, roll, context);
    }
}

/* A lost state no longer tells which forwards are repeats. So this waits until none could be repeated. */
static void lose_state(void *context) {
    const struct topic *requests = cluster_topic(TOPIC_REQUESTS);
    bool is_forwarded = true;
    for (int partition = 0; partition < requests->partition_count; partition++) {
        is_forwarded &= requests->logs[partition]->committed == requests->logs[partition]->end;
    }
    if (is_forwarded) {
        report_count(SEEN_LOST_STATE, "now");
        admin_recreate_topic(FAULT_RECREATED_COMMITS);
        fleet_each(crash);
    } else {
        timeline_after(scenario_last_for(100 * MS), NULL, lose_state, context);
    }
}

void injector_reset(void) {
    faults = (struct faults){0};
    for (int i = 0; i < scenario.fault_count; i++) {
        timeline_after(clients_busy_delay_us(), NULL, inject, NULL);
    }
    timeline_after(scenario.calm_us - now_us(), NULL, calm_down, NULL);
    if (scenario.theme == THEME_ROLLING_RESTART) {
        timeline_after(scenario_last_for(FIRST_ROLL_US), NULL, roll, NULL);
    } else if (scenario.theme == THEME_LOST_STATE) {
        timeline_after(clients_busy_delay_us(), NULL, lose_state, NULL);
    } else if (scenario.theme == THEME_REPLY_OUTAGE || scenario.theme == THEME_REPLY_FLOOD) {
        int64_t delay_us = scenario.theme == THEME_REPLY_FLOOD ? 0 : clients_busy_delay_us();
        timeline_after(delay_us, NULL, begin_reply_outage, NULL);
    }
}

bool injector_is_done(void) {
    return now_us() > scenario.over_us && faults.maintenance_ends_us == 0 && !admin_is_busy();
}

void injector_end_reply_outage(void) {
    broker_set_down(REPLY_BROKER, 0);
}
