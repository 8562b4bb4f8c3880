#include "producer-tools/shared/queue_offsets.h"

#include "base/memory.h"
#include "kafka/ledger.h"
#include "kafka/stored_commit.h"
#include "producer-tools/shared/bootstrap.h"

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

rd_kafka_resp_err_t queue_offsets_read(struct queue_offsets *offsets, rd_kafka_t *client,
                                       struct group_readers *readers, const char *topic, const char *group) {
    *offsets = (struct queue_offsets){0};
    int count;
    rd_kafka_resp_err_t code = connection_describe(&count, client, topic, SILENCE_MS);
    if (code) {
        return code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ? RD_KAFKA_RESP_ERR_NO_ERROR : code;
    }
    rd_kafka_topic_partition_list_t *commits = rd_kafka_topic_partition_list_new(count);
    rd_kafka_topic_partition_list_add_range(commits, topic, 0, count - 1);
    int64_t *starts = memory_new(count, sizeof *starts);
    int64_t *ends = memory_new(count, sizeof *ends);
    code = group_readers_read(readers, group, commits, SILENCE_MS);
    code = code ? code
                : topic_find_offsets(starts, client, topic, 0, count, RD_KAFKA_OFFSET_BEGINNING, SILENCE_MS);
    code = code ? code : topic_find_offsets(ends, client, topic, 0, count, RD_KAFKA_OFFSET_END, SILENCE_MS);
    for (int i = 0; !code && i < count; i++) {
        int32_t partition = commits->elems[i].partition;
        starts[partition] = first_unfinished(&commits->elems[i], starts[partition], ends[partition]);
    }
    rd_kafka_topic_partition_list_destroy(commits);
    *offsets = (struct queue_offsets){.partition_count = count, .unfinished = starts, .ends = ends};
    return code;
}

void queue_offsets_free(struct queue_offsets *offsets) {
    free(offsets->unfinished);
    free(offsets->ends);
    *offsets = (struct queue_offsets){0};
}
