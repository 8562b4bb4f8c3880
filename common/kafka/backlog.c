#include "kafka/backlog.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "kafka/ledger.h"
#include "kafka/stored_commit.h"

enum {
    REQUEST_MS = 3000,
    DATE_PRECISION_MS = 250,
    FIRST_AGE_MS = 2000,
    AGE_FACTOR = 8
};

typedef rd_kafka_topic_partition_list_t partition_list;

/* One measurement. The lists have the same partitions, though perhaps not in one order. */
struct measurement {
    rd_kafka_t *client;
    struct group_readers *readers;
    const char *group;
    char *const *topics; /* [topic_count] by priority */
    int topic_count;
    partition_list *commits;
    partition_list *starts;
    partition_list *ends;
    partition_list *oldest; /* only those with unfinished jobs, each at the first of them */
    rd_kafka_resp_err_t failure;
};

static void note_failures(struct measurement *measurement, const partition_list *list) {
    for (int i = 0; i < list->cnt && !measurement->failure; i++) {
        measurement->failure = list->elems[i].err;
    }
}

static void list_partitions(struct measurement *measurement) {
    for (int i = 0; i < measurement->topic_count && !measurement->failure; i++) {
        int count = topic_partition_count(measurement->client, measurement->topics[i], REQUEST_MS);
        if (count == TOPIC_UNREACHABLE) {
            measurement->failure = RD_KAFKA_RESP_ERR__TIMED_OUT;
        } else if (count > 0) {
            rd_kafka_topic_partition_list_add_range(measurement->commits, measurement->topics[i], 0,
                                                    count - 1);
        }
    }
}

/* Each partition's first offset from `time_ms` on, which may be RD_KAFKA_OFFSET_BEGINNING or _END. */
static partition_list *offsets_at(struct measurement *measurement, const partition_list *partitions,
                                  int64_t time_ms) {
    partition_list *offsets = rd_kafka_topic_partition_list_new(partitions->cnt);
    for (int i = 0; i < partitions->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &partitions->elems[i];
        rd_kafka_topic_partition_list_add(offsets, partition->topic, partition->partition)->offset = time_ms;
    }
    if (!measurement->failure) {
        measurement->failure = rd_kafka_offsets_for_times(measurement->client, offsets, REQUEST_MS);
        note_failures(measurement, offsets);
    }
    return offsets;
}

static int64_t offset_in(const partition_list *list, const rd_kafka_topic_partition_t *partition) {
    return rd_kafka_topic_partition_list_find(list, partition->topic, partition->partition)->offset;
}

static void count_partition(struct backlog *backlog, struct measurement *measurement,
                            const rd_kafka_topic_partition_t *commit) {
    struct stored_commit stored;
    struct ledger ledger;
    stored_commit_read(&stored, commit->metadata, commit->metadata_size, commit->offset);
    ledger_read(&ledger, stored.state, commit->partition, commit->offset);
    stored_commit_free(&stored);

    int64_t start = offset_in(measurement->starts, commit);
    int64_t unfinished = MAX(offset_in(measurement->ends, commit) - MAX(ledger.next, start), 0);
    for (size_t i = 0; i < ledger.job_count; i++) {
        unfinished += ledger.jobs[i].offset >= start;
        backlog->begun += ledger.jobs[i].offset >= start && ledger.jobs[i].begun;
    }
    ledger_free(&ledger);
    bool is_interactive = strcmp(commit->topic, measurement->topics[PRIORITY_INTERACTIVE]) == 0;
    backlog->unfinished[is_interactive ? PRIORITY_INTERACTIVE : PRIORITY_BATCH] += unfinished;
    int64_t first = MAX(commit->offset, start);
    backlog->position += first;
    if (unfinished > 0) {
        rd_kafka_topic_partition_list_add(measurement->oldest, commit->topic, commit->partition)->offset =
            first;
    }
}

static bool has_job_before(struct measurement *measurement, int64_t time_ms) {
    partition_list *later = offsets_at(measurement, measurement->oldest, time_ms);
    bool has_job = false;
    for (int i = 0; i < later->cnt; i++) {
        int64_t offset = later->elems[i].offset;
        has_job |= offset < 0 || offset > offset_in(measurement->oldest, &later->elems[i]);
    }
    rd_kafka_topic_partition_list_destroy(later);
    return has_job;
}

/* Searches the broker's time index, since fetching each partition's oldest job could move megabytes. */
static int64_t find_date(struct measurement *measurement) {
    int64_t now_ms = clock_unix_ms();
    int64_t late_ms = now_ms;
    int64_t early_ms = now_ms - FIRST_AGE_MS;
    while (early_ms > 0 && has_job_before(measurement, early_ms)) {
        late_ms = early_ms;
        early_ms = MAX(now_ms - AGE_FACTOR * (now_ms - early_ms), 0);
    }
    while (late_ms - early_ms > MAX(DATE_PRECISION_MS, (now_ms - late_ms) / 100)) {
        int64_t middle_ms = (early_ms + late_ms) / 2;
        if (has_job_before(measurement, middle_ms)) {
            late_ms = middle_ms;
        } else {
            early_ms = middle_ms;
        }
    }
    return late_ms;
}

/* The commits are read before the ends, so that no job is missed. */
static void count(struct backlog *backlog, struct measurement *measurement) {
    measurement->failure =
        group_readers_read(measurement->readers, measurement->group, measurement->commits, REQUEST_MS);
    measurement->starts = offsets_at(measurement, measurement->commits, RD_KAFKA_OFFSET_BEGINNING);
    measurement->ends = offsets_at(measurement, measurement->commits, RD_KAFKA_OFFSET_END);
    for (int i = 0; i < measurement->commits->cnt && !measurement->failure; i++) {
        count_partition(backlog, measurement, &measurement->commits->elems[i]);
    }
    rd_kafka_topic_partition_list_destroy(measurement->starts);
    rd_kafka_topic_partition_list_destroy(measurement->ends);
}

static bool measure(struct backlog *backlog, struct measurement *measurement, bool dated,
                    struct error *error) {
    struct backlog found = {0};
    measurement->commits = rd_kafka_topic_partition_list_new(0);
    measurement->oldest = rd_kafka_topic_partition_list_new(0);
    list_partitions(measurement);
    if (!measurement->failure && measurement->commits->cnt > 0) {
        count(&found, measurement);
    }
    if (measurement->oldest->cnt > 0 && backlog->oldest_ms != 0 && backlog->position == found.position) {
        found.oldest_ms = backlog->oldest_ms;
    } else if (measurement->oldest->cnt > 0 && dated) {
        found.oldest_ms = find_date(measurement);
    }
    rd_kafka_topic_partition_list_destroy(measurement->commits);
    rd_kafka_topic_partition_list_destroy(measurement->oldest);
    if (measurement->failure) {
        return error_set(error, ERROR_SETUP, "cannot count the jobs in %s: %s", measurement->topics[0],
                         rd_kafka_err2str(measurement->failure));
    }
    *backlog = found;
    return true;
}

bool backlog_of_model(struct backlog *backlog, rd_kafka_t *client, struct group_readers *readers,
                      const char *model, bool dated, struct error *error) {
    struct work_topics topics = work_topics_of(readers->settings->namespace, model);
    struct measurement measurement = {client, readers, topics.names[PRIORITY_INTERACTIVE], topics.names,
                                      PRIORITY_COUNT};
    bool measured = measure(backlog, &measurement, dated, error);
    work_topics_free(&topics);
    return measured;
}

bool backlog_of_requests(int64_t *count, rd_kafka_t *client, struct group_readers *readers,
                         struct error *error) {
    const char *namespace = readers->settings->namespace;
    char *group = topics_intake_group(namespace);
    char *topic = topic_name(namespace, TOPIC_REQUESTS);
    struct backlog backlog = {0};
    bool measured = measure(&backlog, &(struct measurement){client, readers, group, &topic, 1}, false, error);
    *count = backlog_total(&backlog);
    free(topic);
    free(group);
    return measured;
}

int64_t backlog_total(const struct backlog *backlog) {
    return backlog->unfinished[PRIORITY_INTERACTIVE] + backlog->unfinished[PRIORITY_BATCH];
}
