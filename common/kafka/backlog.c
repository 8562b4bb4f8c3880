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
struct inquiry {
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

static void note_failures(struct inquiry *inquiry, const partition_list *list) {
    for (int i = 0; i < list->cnt && !inquiry->failure; i++) {
        inquiry->failure = list->elems[i].err;
    }
}

static void list_partitions(struct inquiry *inquiry) {
    for (int i = 0; i < inquiry->topic_count && !inquiry->failure; i++) {
        int count = topic_partition_count(inquiry->client, inquiry->topics[i], REQUEST_MS);
        if (count == TOPIC_UNREACHABLE) {
            inquiry->failure = RD_KAFKA_RESP_ERR__TIMED_OUT;
        } else if (count > 0) {
            rd_kafka_topic_partition_list_add_range(inquiry->commits, inquiry->topics[i], 0, count - 1);
        }
    }
}

/* Each partition's first offset from `time_ms` on, which may be RD_KAFKA_OFFSET_BEGINNING or _END. */
static partition_list *offsets_at(struct inquiry *inquiry, const partition_list *partitions,
                                  int64_t time_ms) {
    partition_list *offsets = rd_kafka_topic_partition_list_new(partitions->cnt);
    for (int i = 0; i < partitions->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &partitions->elems[i];
        rd_kafka_topic_partition_list_add(offsets, partition->topic, partition->partition)->offset = time_ms;
    }
    if (!inquiry->failure) {
        inquiry->failure = rd_kafka_offsets_for_times(inquiry->client, offsets, REQUEST_MS);
        note_failures(inquiry, offsets);
    }
    return offsets;
}

static int64_t offset_in(const partition_list *list, const rd_kafka_topic_partition_t *partition) {
    return rd_kafka_topic_partition_list_find(list, partition->topic, partition->partition)->offset;
}

static void count_partition(struct backlog *backlog, struct inquiry *inquiry,
                            const rd_kafka_topic_partition_t *commit) {
    struct stored_commit stored;
    struct ledger ledger;
    stored_commit_read(&stored, commit->metadata, commit->metadata_size, commit->offset);
    ledger_read(&ledger, stored.state, commit->partition, commit->offset);
    stored_commit_free(&stored);

    int64_t start = offset_in(inquiry->starts, commit);
    int64_t unfinished = MAX(offset_in(inquiry->ends, commit) - MAX(ledger.next, start), 0);
    for (size_t i = 0; i < ledger.job_count; i++) {
        unfinished += ledger.jobs[i].offset >= start;
        backlog->begun += ledger.jobs[i].offset >= start && ledger.jobs[i].begun;
    }
    ledger_free(&ledger);
    bool is_interactive = strcmp(commit->topic, inquiry->topics[PRIORITY_INTERACTIVE]) == 0;
    backlog->unfinished[is_interactive ? PRIORITY_INTERACTIVE : PRIORITY_BATCH] += unfinished;
    int64_t first = MAX(commit->offset, start);
    backlog->position += first;
    if (unfinished > 0) {
        rd_kafka_topic_partition_list_add(inquiry->oldest, commit->topic, commit->partition)->offset = first;
    }
}

static bool has_job_before(struct inquiry *inquiry, int64_t time_ms) {
    partition_list *later = offsets_at(inquiry, inquiry->oldest, time_ms);
    bool has_job = false;
    for (int i = 0; i < later->cnt; i++) {
        int64_t offset = later->elems[i].offset;
        has_job |= offset < 0 || offset > offset_in(inquiry->oldest, &later->elems[i]);
    }
    rd_kafka_topic_partition_list_destroy(later);
    return has_job;
}

/* Searches the broker's time index, since fetching each partition's oldest job could move megabytes. */
static int64_t find_date(struct inquiry *inquiry) {
    int64_t now_ms = clock_unix_ms();
    int64_t late_ms = now_ms;
    int64_t early_ms = now_ms - FIRST_AGE_MS;
    while (early_ms > 0 && has_job_before(inquiry, early_ms)) {
        late_ms = early_ms;
        early_ms = MAX(now_ms - AGE_FACTOR * (now_ms - early_ms), 0);
    }
    while (late_ms - early_ms > MAX(DATE_PRECISION_MS, (now_ms - late_ms) / 100)) {
        int64_t middle_ms = (early_ms + late_ms) / 2;
        if (has_job_before(inquiry, middle_ms)) {
            late_ms = middle_ms;
        } else {
            early_ms = middle_ms;
        }
    }
    return late_ms;
}

/* The commits are read before the ends, so that no job is missed. */
static void count(struct backlog *backlog, struct inquiry *inquiry) {
    inquiry->failure = group_readers_read(inquiry->readers, inquiry->group, inquiry->commits, REQUEST_MS);
    inquiry->starts = offsets_at(inquiry, inquiry->commits, RD_KAFKA_OFFSET_BEGINNING);
    inquiry->ends = offsets_at(inquiry, inquiry->commits, RD_KAFKA_OFFSET_END);
    for (int i = 0; i < inquiry->commits->cnt && !inquiry->failure; i++) {
        count_partition(backlog, inquiry, &inquiry->commits->elems[i]);
    }
    rd_kafka_topic_partition_list_destroy(inquiry->starts);
    rd_kafka_topic_partition_list_destroy(inquiry->ends);
}

static bool measure(struct backlog *backlog, struct inquiry *inquiry, bool dated, struct error *error) {
    struct backlog found = {0};
    inquiry->commits = rd_kafka_topic_partition_list_new(0);
    inquiry->oldest = rd_kafka_topic_partition_list_new(0);
    list_partitions(inquiry);
    if (!inquiry->failure && inquiry->commits->cnt > 0) {
        count(&found, inquiry);
    }
    if (inquiry->oldest->cnt > 0 && backlog->oldest_ms != 0 && backlog->position == found.position) {
        found.oldest_ms = backlog->oldest_ms;
    } else if (inquiry->oldest->cnt > 0 && dated) {
        found.oldest_ms = find_date(inquiry);
    }
    rd_kafka_topic_partition_list_destroy(inquiry->commits);
    rd_kafka_topic_partition_list_destroy(inquiry->oldest);
    if (inquiry->failure) {
        return error_set(error, ERROR_SETUP, "cannot count the jobs in %s: %s", inquiry->topics[0],
                         rd_kafka_err2str(inquiry->failure));
    }
    *backlog = found;
    return true;
}

bool backlog_of_model(struct backlog *backlog, rd_kafka_t *client, struct group_readers *readers,
                      const char *model, bool dated, struct error *error) {
    struct work_topics topics = work_topics_of(readers->settings->namespace, model);
    struct inquiry inquiry = {client, readers, topics.names[PRIORITY_INTERACTIVE], topics.names,
                              PRIORITY_COUNT};
    bool measured = measure(backlog, &inquiry, dated, error);
    work_topics_free(&topics);
    return measured;
}

bool backlog_of_requests(int64_t *count, rd_kafka_t *client, struct group_readers *readers,
                         struct error *error) {
    const char *namespace = readers->settings->namespace;
    char *group = topics_intake_group(namespace);
    char *topic = topic_name(namespace, TOPIC_REQUESTS);
    struct backlog backlog = {0};
    bool measured = measure(&backlog, &(struct inquiry){client, readers, group, &topic, 1}, false, error);
    *count = backlog_total(&backlog);
    free(topic);
    free(group);
    return measured;
}

int64_t backlog_total(const struct backlog *backlog) {
    return backlog->unfinished[PRIORITY_INTERACTIVE] + backlog->unfinished[PRIORITY_BATCH];
}
