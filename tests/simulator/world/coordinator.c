#include "tests/simulator/world/coordinator.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

static const int64_t CHECK_US = 250 * MS;
static const char *const NAMES[GROUP_COUNT] = {"intake", "work"};

static struct coordinator coordinators[GROUP_COUNT];

struct coordinator *coordinator_of(enum group_kind kind) {
    return &coordinators[kind];
}

static void finish_sync(void *argument) {
    struct coordinator *coordinator = argument;
    coordinator->state = COORDINATOR_STABLE;
    coordinator->on_stable();
    report_count(SEEN_REBALANCE, "%s has %zu members in generation %" PRId64, NAMES[coordinator->kind],
                 coordinator->membership_count, coordinator->generation);
    for (size_t i = 0; i < coordinator->membership_count; i++) {
        if (coordinator->memberships[i]->on_event) {
            timer_set(coordinator->memberships[i]->on_event, scenario_latency_us());
        }
    }
}

/* Begins a rebalance if none is under way, and the next generation once every member waits for it. */
static void rebalance(struct coordinator *coordinator) {
    timer_cancel(&coordinator->sync_timer);
    coordinator->state = COORDINATOR_PREPARING;
    for (size_t i = 0; i < coordinator->membership_count; i++) {
        if (!coordinator->memberships[i]->is_waiting) {
            return;
        }
    }
    for (size_t i = 0; i < coordinator->membership_count; i++) {
        coordinator->memberships[i]->is_waiting = false;
        coordinator->memberships[i]->gets_partitions = !coordinator->memberships[i]->has_unsubscribed;
        coordinator->memberships[i]->heard_us = now_us();
    }
    for (size_t i = 0; i < coordinator->topic_count; i++) {
        coordinator->assigned[i] = coordinator->topics[i].partition_count;
    }
    coordinator->generation++;
    coordinator->state = COORDINATOR_SYNCING;
    timer_set(&coordinator->sync_timer, scenario_latency_us());
}

struct membership *coordinator_add(struct coordinator *coordinator, struct process *process,
                                   const char *tag) {
    if (coordinator->membership_count == MAX_MEMBERSHIPS) {
        report_violation("the %s group has too many members", NAMES[coordinator->kind]);
    }
    struct membership *membership = memory_new(1, sizeof *membership);
    uint64_t bits = random_bits();
    snprintf(membership->id, sizeof membership->id, "%016" PRIx64 "%016" PRIx64 "-%.8s", bits, ~bits,
             process->name);
    membership->tag = memory_copy_text(tag);
    membership->process = process;
    size_t at = coordinator->membership_count++;
    for (; at > 0 && strcmp(coordinator->memberships[at - 1]->id, membership->id) > 0; at--) {
        coordinator->memberships[at] = coordinator->memberships[at - 1];
    }
    coordinator->memberships[at] = membership;
    return membership;
}

void coordinator_join(struct coordinator *coordinator, struct membership *membership) {
    membership->is_waiting = true;
    rebalance(coordinator);
}

void coordinator_remove(struct coordinator *coordinator, struct membership *membership) {
    size_t kept = 0;
    for (size_t i = 0; i < coordinator->membership_count; i++) {
        if (coordinator->memberships[i] != membership) {
            coordinator->memberships[kept++] = coordinator->memberships[i];
        }
    }
    coordinator->membership_count = kept;
    membership->is_gone = true;
    rebalance(coordinator);
}

static void expel_silent(struct coordinator *coordinator) {
    for (size_t i = coordinator->membership_count; i-- > 0;) {
        struct membership *membership = coordinator->memberships[i];
        if (!broker_is_up(coordinator->broker)) {
            membership->heard_us = now_us(); /* sessions begin again when the coordinator returns */
        } else if (!membership->is_waiting && now_us() - membership->heard_us > scenario.session_us) {
            report_count(SEEN_EXPULSION, "%s from %s", membership->id, NAMES[coordinator->kind]);
            if (coordinator->kind == GROUP_WORK) {
                membership->process->expelled_us = now_us();
                membership->process->expulsions++;
            }
            coordinator_remove(coordinator, membership);
        }
    }
}

static void check(void *argument) {
    struct coordinator *coordinator = argument;
    timer_set(&coordinator->check_timer, CHECK_US);
    expel_silent(coordinator);
    /* The group's leader sees a topic change only when it refreshes its metadata. */
    for (size_t i = 0; i < coordinator->topic_count; i++) {
        if (coordinator->state == COORDINATOR_STABLE && broker_is_up(coordinator->broker) &&
            coordinator->assigned[i] != coordinator->topics[i].partition_count && random_one_in(6)) {
            rebalance(coordinator);
        }
    }
}

void coordinators_reset(void (*on_stable)(void)) {
    for (int kind = 0; kind < GROUP_COUNT; kind++) {
        struct coordinator *coordinator = &coordinators[kind];
        *coordinator = (struct coordinator){
            .kind = kind,
            .broker = (int)random_between(0, REPLY_BROKER - 1),
            .topics = cluster_topic(kind == GROUP_INTAKE ? TOPIC_REQUESTS : TOPIC_WORK),
            .topic_count = kind == GROUP_INTAKE ? 1 : PRIORITY_COUNT,
            .on_stable = on_stable,
            .check_timer = {.run = check, .context = coordinator},
            .sync_timer = {.run = finish_sync, .context = coordinator},
        };
        timer_set(&coordinator->check_timer, random_between(0, CHECK_US));
    }
}

static bool is_throttled(struct log *log) {
    int64_t *times_us = log->commit_times_us;
    if (scenario.throttles_commits && now_us() - times_us[0] < SECOND) {
        return true;
    }
    memmove(times_us, times_us + 1, sizeof log->commit_times_us - sizeof *times_us);
    times_us[COUNT_OF(log->commit_times_us) - 1] = now_us();
    return false;
}

static rd_kafka_resp_err_t refusal_of(const struct coordinator *coordinator,
                                      const struct membership *membership, int64_t generation,
                                      struct log *log, const char *metadata) {
    if (!log_exists(log)) {
        return RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
    }
    if (!membership || membership->is_gone) {
        report_count(SEEN_ZOMBIE_COMMIT, "refused");
        return RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID;
    }
    if (generation != coordinator->generation) {
        return RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION;
    }
    if (coordinator->state == COORDINATOR_SYNCING) {
        return RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS;
    }
    if (strlen(metadata) > scenario.max_metadata_bytes) {
        report_count(SEEN_METADATA_REFUSED, "%zu bytes", strlen(metadata));
        return RD_KAFKA_RESP_ERR_OFFSET_METADATA_TOO_LARGE;
    }
    if (is_throttled(log)) {
        report_count(SEEN_COMMIT_THROTTLED, "refused");
        return RD_KAFKA_RESP_ERR_THROTTLING_QUOTA_EXCEEDED;
    }
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

rd_kafka_resp_err_t coordinator_commit(struct coordinator *coordinator, const struct membership *membership,
                                       int64_t generation, struct log *log, int64_t offset,
                                       const char *metadata) {
    rd_kafka_resp_err_t refusal = refusal_of(coordinator, membership, generation, log, metadata);
    report_trace("commit %s[%d] from %s: %" PRId64 " %.600s %s", log->topic->name, log->partition,
                 membership ? membership->process->name : "nobody", offset, metadata,
                 refusal ? rd_kafka_err2name(refusal) : "");
    if (!refusal) {
        free(log->metadata);
        log->metadata = memory_copy_text(metadata);
        log->committed = offset;
    }
    return refusal;
}
