#include "tests/simulator/stored_state.h"

#include <string.h>

#include "base/memory.h"
#include "kafka/ledger.h"
#include "kafka/stored_commit.h"

/* Zeroed if there is none. */
static struct stored_commit latest_copy(const struct log *log) {
    const struct log *copies = topic_log(cluster_topic(TOPIC_COMMITS), 0);
    char *key = stored_commit_key(log->topic->name, log->partition, 0);
    size_t stem_length = stored_commit_key_stem(key, strlen(key));
    struct stored_commit latest = {0};
    for (int64_t offset = 0; offset < copies->end; offset++) {
        const struct kafka_record *record = &copies->entries[offset].record;
        struct stored_commit copy = {0};
        if (record->value && stored_commit_key_stem(record->key, record->key_length) == stem_length &&
            memcmp(record->key, key, stem_length) == 0) {
            stored_commit_read(&copy, record->value, record->value_length, -1);
        }
        bool is_later = copy.state && stored_commit_is_later(&copy, &latest);
        stored_commit_free(is_later ? &latest : &copy);
        latest = is_later ? copy : latest;
    }
    free(key);
    return latest;
}

/* Its epoch is 0 if there is none. */
static struct stored_commit committed(const struct log *log) {
    const char *metadata = log->metadata ? log->metadata : "";
    struct stored_commit stored;
    stored_commit_read(&stored, metadata, strlen(metadata), log->committed);
    return stored;
}

/* The next owner may go on from either place, so what is known must be in both. */
enum stored_state stored_state_of(const struct log *log) {
    struct stored_commit copy = latest_copy(log);
    struct stored_commit commit = committed(log);
    stored_commit_free(&copy);
    stored_commit_free(&commit);
    if (copy.log.offset == 0 || (commit.epoch > 0 && commit.log.offset == 0)) {
        return copy.serial == 0 ? KNOWS_NOTHING : KNOWS_PARTITION;
    }
    return log->deleted_us > 0 && copy.log.latest_ms <= log->deleted_us / MS ? KNOWS_EARLIER_LOG : KNOWS_LOG;
}

/* Frees `stored`. */
static bool lists_as_unbegun(struct stored_commit *stored, const struct log *log,
                             const struct client_job *job) {
    struct ledger ledger;
    ledger_read(&ledger, stored->state, log->partition, stored->offset);
    bool lists = false;
    for (const struct ledger_job *listed = ledger.jobs; listed < ledger.jobs + ledger.job_count; listed++) {
        lists |= !listed->begun && listed->offset < log->end && clients_job_in(log, listed->offset) == job;
    }
    ledger_free(&ledger);
    stored_commit_free(stored);
    return lists;
}

bool stored_state_lacks_stream(const struct client_job *job) {
    const struct topic *topic = cluster_topic(TOPIC_WORK + job->priority);
    for (int partition = 0; partition < topic->partition_count; partition++) {
        const struct log *log = topic->logs[partition];
        struct stored_commit stored[] = {latest_copy(log), committed(log)};
        if (lists_as_unbegun(&stored[0], log, job) + lists_as_unbegun(&stored[1], log, job) > 0) {
            return true;
        }
    }
    return false;
}
