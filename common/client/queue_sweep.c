#include "client/queue_sweep.h"

#include <stdatomic.h>
#include <string.h>
#include <threads.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "client/timeouts.h"
#include "kafka/group_readers.h"
#include "kafka/ledger.h"
#include "kafka/stored_commit.h"
#include "kafka/topics.h"

enum {
    ROUNDS = 3, /* workers may move a queued job to the end of another partition twice */
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_MS = 10000,
    NAP_MS = 20
};

/* Which records of a topic its consumer group has yet to finish. A zeroed one has no partitions. */
struct queue_offsets {
    int partition_count;
    int64_t *unfinished; /* [partition_count] the first uncommitted; -1 if a job runs that the log lacks */
    int64_t *ends;       /* [partition_count] */
};

struct queue_sweep {
    const struct kafka_settings *settings;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_closing;
    _Atomic enum sweep_state state;

    /* The thread's, while the state is SWEEP_RUNNING. */
    rd_kafka_t *client;
    struct group_readers groups;
    int64_t since_ms;
    int64_t pause_ms;
    struct queue_offsets requests;
    struct error problem;
};

/* A work topic, and how far its group must get. */
struct goal {
    char *topic;
    char *group;
    struct queue_offsets offsets; /* only `ends` counts */
};

struct goals {
    struct goal *items;
    size_t count;
};

/* A worker finishes the jobs that it holds, also when retention or a deletion has taken their records. */
static int64_t first_unfinished(const rd_kafka_topic_partition_t *commit, int64_t start, int64_t end) {
    struct stored_commit stored;
    struct ledger ledger;
    stored_commit_read(&stored, commit->metadata, commit->metadata_size, commit->offset);
    ledger_read(&ledger, stored.state, commit->partition, commit->offset);
    bool holds_removed_jobs = ledger.orphans > 0 || (ledger.job_count > 0 && commit->offset < start);
    stored_commit_free(&stored);
    ledger_free(&ledger);
    /* A commit without metadata is an operator's reset, which the next worker undoes. The commit was read
     * first, so one past the end is for an earlier topic of this name. */
    bool counts = commit->metadata_size > 0 && commit->offset <= end;
    return holds_removed_jobs ? -1 : MAX(counts ? commit->offset : 0, start);
}

/* A missing topic has no partitions. Call free_offsets whatever the result. */
static rd_kafka_resp_err_t read_offsets(struct queue_offsets *offsets, struct queue_sweep *sweep,
                                        const char *topic, const char *group) {
    *offsets = (struct queue_offsets){0};
    int count;
    rd_kafka_resp_err_t code = topic_describe(&count, sweep->client, topic, SILENCE_MS);
    if (code) {
        return code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ? RD_KAFKA_RESP_ERR_NO_ERROR : code;
    }
    rd_kafka_topic_partition_list_t *commits = rd_kafka_topic_partition_list_new(count);
    rd_kafka_topic_partition_list_add_range(commits, topic, 0, count - 1);
    int64_t *starts = memory_new(count, sizeof *starts);
    int64_t *ends = memory_new(count, sizeof *ends);
    code = group_readers_read(&sweep->groups, group, commits, SILENCE_MS);
    code = code ? code
                : topic_find_offsets(starts, sweep->client, topic, 0, count, RD_KAFKA_OFFSET_BEGINNING,
                                     SILENCE_MS);
    code = code ? code
                : topic_find_offsets(ends, sweep->client, topic, 0, count, RD_KAFKA_OFFSET_END, SILENCE_MS);
    for (int i = 0; !code && i < count; i++) {
        int32_t partition = commits->elems[i].partition;
        starts[partition] = first_unfinished(&commits->elems[i], starts[partition], ends[partition]);
    }
    rd_kafka_topic_partition_list_destroy(commits);
    *offsets = (struct queue_offsets){.partition_count = count, .unfinished = starts, .ends = ends};
    return code;
}

static void free_offsets(struct queue_offsets *offsets) {
    free(offsets->unfinished);
    free(offsets->ends);
    *offsets = (struct queue_offsets){0};
}

static bool is_denial(rd_kafka_resp_err_t code) {
    return code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           code == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED;
}

/* False when the sweep is to end. */
static bool pause_sweep(struct queue_sweep *sweep) {
    kafka_client_discard_errors(sweep->client);
    int64_t end_ms = clock_monotonic_ms() + sweep->pause_ms;
    while (!sweep->is_closing && clock_monotonic_ms() < end_ms) {
        thrd_sleep(&(struct timespec){.tv_nsec = NAP_MS * 1000000L}, NULL);
    }
    sweep->pause_ms = MIN(sweep->pause_ms + sweep->pause_ms / 4, LONGEST_PAUSE_MS);
    return !sweep->is_closing;
}

/* Topics that we may not describe are left out of the list in silence, and their jobs would seem lost. */
static rd_kafka_resp_err_t check_rights(const struct queue_sweep *sweep) {
    struct work_topics unused = work_topics_of(sweep->settings->namespace, "");
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;
    for (int priority = 0; priority < PRIORITY_COUNT && !code; priority++) {
        code = topic_describe(&(int){0}, sweep->client, unused.names[priority], SILENCE_MS);
        code = code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ? RD_KAFKA_RESP_ERR_NO_ERROR : code;
    }
    work_topics_free(&unused);
    return code;
}

static rd_kafka_resp_err_t read_requests(struct queue_sweep *sweep) {
    char *topic = topic_name(sweep->settings->namespace, TOPIC_REQUESTS);
    char *group = topics_intake_group(sweep->settings->namespace);
    free_offsets(&sweep->requests);
    rd_kafka_resp_err_t code = read_offsets(&sweep->requests, sweep, topic, group);
    free(topic);
    free(group);
    return code;
}

static rd_kafka_resp_err_t set_goal(struct queue_sweep *sweep, struct goal *goal) {
    rd_kafka_resp_err_t code = read_offsets(&goal->offsets, sweep, goal->topic, goal->group);
    int count = goal->offsets.partition_count;
    if (code || count == 0) {
        return code;
    }
    int64_t *recent = memory_new(count, sizeof *recent);
    code = topic_find_offsets(recent, sweep->client, goal->topic, 0, count, sweep->since_ms, SILENCE_MS);
    for (int i = 0; i < count; i++) {
        goal->offsets.ends[i] = recent[i] < 0 ? 0 : goal->offsets.ends[i];
    }
    free(recent);
    return code;
}

static rd_kafka_resp_err_t set_goals(struct queue_sweep *sweep, struct goals *goals) {
    const rd_kafka_metadata_t *metadata;
    rd_kafka_resp_err_t code = rd_kafka_metadata(sweep->client, true, NULL, &metadata, SILENCE_MS);
    if (code) {
        return code;
    }
    goals->items = memory_new(metadata->topic_cnt, sizeof *goals->items);
    for (int i = 0; i < metadata->topic_cnt && !code && !sweep->is_closing; i++) {
        const char *topic = metadata->topics[i].topic;
        char *group = topics_work_group(sweep->settings->namespace, topic);
        if (group) {
            goals->items[goals->count] = (struct goal){.topic = memory_copy_text(topic), .group = group};
            code = set_goal(sweep, &goals->items[goals->count++]);
        }
    }
    rd_kafka_metadata_destroy(metadata);
    return code;
}

static bool is_reached(const struct goal *goal, const struct queue_offsets *now) {
    for (int i = 0; i < MIN(now->partition_count, goal->offsets.partition_count); i++) {
        if (now->unfinished[i] < MIN(goal->offsets.ends[i], now->ends[i])) {
            return false;
        }
    }
    return true;
}

static rd_kafka_resp_err_t await_goal(struct queue_sweep *sweep, const struct goal *goal) {
    bool reached = is_reached(goal, &goal->offsets);
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;
    while (!reached && !code && pause_sweep(sweep)) {
        log_debug("jobs are still queued in %s", goal->topic);
        struct queue_offsets now;
        code = read_offsets(&now, sweep, goal->topic, goal->group);
        reached = is_reached(goal, &now);
        free_offsets(&now);
    }
    return code;
}

static rd_kafka_resp_err_t await_work_topics(struct queue_sweep *sweep) {
    struct goals goals = {0};
    rd_kafka_resp_err_t code = set_goals(sweep, &goals);
    for (size_t i = 0; i < goals.count; i++) {
        code = code ? code : await_goal(sweep, &goals.items[i]);
        free(goals.items[i].topic);
        free(goals.items[i].group);
        free_offsets(&goals.items[i].offsets);
    }
    free(goals.items);
    return code;
}

/* A job is in its next topic before the commit passes it in the last, so reading in that order misses none.
 */
static rd_kafka_resp_err_t try_sweep(struct queue_sweep *sweep) {
    rd_kafka_resp_err_t code = check_rights(sweep);
    code = code ? code : read_requests(sweep);
    for (int round = 0; round < ROUNDS && !code && !sweep->is_closing; round++) {
        code = await_work_topics(sweep);
    }
    return code;
}

static void *run(void *argument) {
    struct queue_sweep *sweep = argument;
    if (!sweep->client) {
        sweep->client = kafka_client_new(sweep->settings, RD_KAFKA_CONSUMER, NULL, 0, &sweep->problem);
    }
    if (!sweep->client) {
        sweep->state = SWEEP_IMPOSSIBLE;
        return NULL;
    }
    kafka_client_discard_errors(sweep->client);
    rd_kafka_resp_err_t code;
    while ((code = try_sweep(sweep)) && !is_denial(code) && pause_sweep(sweep)) {
        log_debug("cannot read the queues' offsets: %s", rd_kafka_err2str(code));
    }
    const char *namespace = sweep->settings->namespace;
    error_set(&sweep->problem, ERROR_SETUP,
              "grant this user the right to Describe the groups %s.intake and %s.work.*, and the topics "
              "%s.work.* and %s.batch.*",
              namespace, namespace, namespace, namespace);
    sweep->state = is_denial(code) ? SWEEP_IMPOSSIBLE : SWEEP_ENDED;
    return NULL;
}

struct queue_sweep *queue_sweep_new(const struct kafka_settings *settings) {
    struct queue_sweep *sweep = memory_new(1, sizeof *sweep);
    sweep->settings = settings;
    sweep->groups.settings = settings;
    return sweep;
}

static void join(struct queue_sweep *sweep) {
    if (sweep->has_thread) {
        pthread_join(sweep->thread, NULL);
    }
}

void queue_sweep_free(struct queue_sweep *sweep) {
    if (!sweep) {
        return;
    }
    sweep->is_closing = true;
    join(sweep);
    if (sweep->client) {
        kafka_client_free(sweep->client);
    }
    group_readers_free(&sweep->groups);
    free_offsets(&sweep->requests);
    free(sweep);
}

void queue_sweep_start(struct queue_sweep *sweep, int64_t since_ms) {
    join(sweep);
    sweep->is_closing = false;
    sweep->since_ms = MAX(since_ms, 0);
    sweep->pause_ms = FIRST_PAUSE_MS;
    sweep->state = SWEEP_RUNNING;
    sweep->has_thread = true;
    thread_start(&sweep->thread, "queue-sweep", run, sweep);
}

void queue_sweep_abandon(struct queue_sweep *sweep) {
    sweep->is_closing = true;
}

enum sweep_state queue_sweep_state(const struct queue_sweep *sweep) {
    return sweep->state;
}

bool queue_sweep_covers(const struct queue_sweep *sweep, int32_t partition, int64_t offset) {
    const struct queue_offsets *requests = &sweep->requests;
    for (int i = 0; i < requests->partition_count; i++) {
        int64_t at = offset == RD_KAFKA_OFFSET_INVALID ? requests->unfinished[i] : offset;
        if ((partition < 0 || partition == i) && at >= requests->unfinished[i] && at < requests->ends[i]) {
            return false;
        }
    }
    return true;
}

const char *queue_sweep_problem(const struct queue_sweep *sweep) {
    return sweep->problem.message;
}
