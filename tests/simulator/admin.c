#include "tests/simulator/admin.h"

#include <inttypes.h>

#include "base/memory.h"
#include "tests/simulator/checker.h"
#include "tests/simulator/stored_state.h"
#include "tests/simulator/world/random.h"
#include "tests/simulator/world/scenario.h"

enum {
    MAX_REFILL = 12
};

/* Where no worker has been yet, an offset is the operator's choice of where to begin, and jobs before it are
 * meant to be passed over. */
void admin_reset_offsets(enum sim_event fault, const struct coordinator *coordinator) {
    int64_t manner = random_between(0, 3);
    for (struct topic *topic = coordinator->topics; topic < coordinator->topics + coordinator->topic_count;
         topic++) {
        for (int partition = 0; partition < topic->partition_count; partition++) {
            struct log *log = topic->logs[partition];
            const int64_t offsets[] = {log->start, log->end, MAX(log->committed, log->start),
                                       random_between(log->start, log->end)};
            int64_t offset = stored_state_of(log) != KNOWS_NOTHING ? offsets[manner] : log->start;
            log->committed = fault == FAULT_RESET ? offset : RD_KAFKA_OFFSET_INVALID;
            log->metadata = NULL;
            report_trace("%s[%d] is now at %" PRId64, topic->name, partition, log->committed);
        }
    }
}

static struct topic *draw_work_topic(void) {
    return cluster_topic(TOPIC_WORK + (random_one_in(5) ? PRIORITY_BATCH : PRIORITY_INTERACTIVE));
}

/* Some deletions leave no trace, so they are not injected: of a new topic's first records before any worker
 * has read it, of a whole stream whose worker vanished before committing that it had begun, and of a fence
 * that a zombie outlives. */
static bool would_go_unseen(const struct log *log, int64_t offset) {
    if (log->topic->kind == TOPIC_TOKENS) {
        const struct client_job *job = clients_job_in(log, offset);
        return job->streams && (stored_state_lacks_stream(job) || checker_is_fenced(job));
    }
    return offset == 0 && log->deleted_us > 0 && stored_state_of(log) == KNOWS_EARLIER_LOG;
}

static bool would_streams_go_unseen(void) {
    const struct topic *topic = cluster_topic(TOPIC_TOKENS);
    bool unseen = false;
    for (int partition = 0; partition < topic->partition_count; partition++) {
        const struct log *log = topic->logs[partition];
        for (int64_t offset = log->start; !unseen && offset < log->end; offset++) {
            unseen = would_go_unseen(log, offset);
        }
    }
    return unseen;
}

/* A forward that was rerouted around a missing partition is not recognized as a duplicate if that partition
 * comes back. */
static bool may_change(const struct topic *topic) {
    return topic->partition_count > 0 && !topic->has_shrunk;
}

/* It may be filled past its old end before a consumer looks again. */
static void create_again(void *argument) {
    struct topic *topic = argument;
    report_trace("%s is made again", topic->name);
    int count = topic->deleted_partition_count;
    topic->has_shrunk = count > 1 && scenario_strikes(FAULT_FEWER_PARTITIONS, 1);
    topic_grow(topic, topic->has_shrunk
                          ? (int)random_between(1, count - 1)
                          : count + (scenario.has_fault[FAULT_ADDED_PARTITIONS] && random_one_in(2)));
    if (topic->has_shrunk && topic->kind != TOPIC_TOKENS) {
        checker_note_fewer_partitions(topic);
    }
    clients_publish((int)random_between(0, MAX_REFILL));
}

void admin_recreate_topic(enum sim_event fault) {
    struct topic *topic = fault == FAULT_RECREATED_WORK
                              ? draw_work_topic()
                              : cluster_topic(fault == FAULT_RECREATED_TOKENS    ? TOPIC_TOKENS
                                              : fault == FAULT_RECREATED_COMMITS ? TOPIC_COMMITS
                                                                                 : TOPIC_REQUESTS);
    if (may_change(topic) && !(fault == FAULT_RECREATED_TOKENS && would_streams_go_unseen())) {
        report_count(fault, "%s is deleted", topic->name);
        topic_delete(topic);
        int64_t absence_us = random_between(101 * MS, random_one_in(2) ? 200 * MS : 3 * SECOND);
        timeline_after(absence_us, NULL, create_again, topic);
    }
}

void admin_delete_replies(enum sim_event fault) {
    struct topic *topic = cluster_topic(TOPIC_REPLIES);
    if (may_change(topic)) {
        report_count(fault, "for good");
        topic_delete(topic);
    }
}

void admin_add_partitions(enum sim_event fault) {
    struct topic *topics[] = {cluster_topic(TOPIC_REQUESTS), draw_work_topic(), cluster_topic(TOPIC_TOKENS),
                              cluster_topic(TOPIC_REPLIES)};
    struct topic *topic = topics[random_between(0, COUNT_OF(topics) - 1)];
    if (may_change(topic)) {
        report_count(fault, "to %s", topic->name);
        topic_grow(topic, topic->partition_count + (int)random_between(1, 2));
    }
}

void admin_apply_retention(enum sim_event fault) {
    struct topic *of_jobs[] = {cluster_topic(TOPIC_REQUESTS), draw_work_topic()};
    struct topic *of_streams[] = {cluster_topic(TOPIC_TOKENS), cluster_topic(TOPIC_JOURNAL)};
    struct topic *topic = (fault == FAULT_JOB_RETENTION ? of_jobs : of_streams)[random_between(0, 1)];
    int64_t kept_us = random_between(fault == FAULT_JOB_RETENTION ? 0 : 500 * MS, 2 * SECOND);
    report_count(fault, "%s keeps %" PRId64 " ms", topic->name, kept_us / MS);
    for (int partition = 0; partition < topic->partition_count; partition++) {
        struct log *log = topic->logs[partition];
        int64_t offset = log->start;
        while (offset < log->end && log->entries[offset].appended_us < now_us() - kept_us &&
               !would_go_unseen(log, offset)) {
            offset++;
        }
        log_remove_before(log, offset);
    }
}

void admin_compact(enum sim_event fault) {
    report_count(fault, "now");
    const int kinds[] = {TOPIC_COMMITS, TOPIC_MODELS};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct log *log = topic_log(cluster_topic(kinds[i]), 0);
        log_compact(log, random_one_in(2) ? log->end : random_between(0, log->end));
    }
}

bool admin_is_busy(void) {
    bool is_busy = false;
    for (int kind = 0; kind < TOPIC_REPLIES; kind++) {
        is_busy |= cluster_topic(kind)->partition_count == 0;
    }
    return is_busy;
}
