/* What workers leave in Kafka: commit metadata, forward headers, and the records of the registry and of
 * streams. Each part is one record. What is read and written again must read the same. */
#include "kafka/forward_header.h"
#include "kafka/ledger.h"
#include "kafka/stored_commit.h"
#include "records/history.h"
#include "registry/registry.h"
#include "tests/fuzz/harness.h"
#include "transport/kafka/intake/forward_plan.h"

enum {
    OFFSET = 7,
    NOW_MS = 1000000
};

static void check_ledger(const json_t *state) {
    struct ledger ledger;
    if (!ledger_read(&ledger, state, 0, OFFSET)) {
        assert(ledger.job_count == 0 && ledger.next == OFFSET);
        return;
    }
    for (size_t i = 0; i < ledger.job_count; i++) {
        assert(ledger.jobs[i].offset > (i > 0 ? ledger.jobs[i - 1].offset : OFFSET - 1));
        assert(ledger.jobs[i].offset < ledger.next);
    }
    /* A partition writes only the moves of jobs that it lists. */
    ledger.move_count = 0;
    int64_t offset;
    json_t *written = ledger_write(&ledger, &offset);
    struct ledger next;
    bool is_whole = ledger_read(&next, written, 0, offset);
    assert(is_whole && next.job_count == ledger.job_count && next.mark_count == ledger.mark_count);
    for (size_t i = 0; i < next.job_count; i++) {
        assert(next.jobs[i].offset == ledger.jobs[i].offset && next.jobs[i].begun == ledger.jobs[i].begun);
    }
    json_decref(written);
    ledger_free(&ledger);
    ledger_free(&next);
}

static void check_forward_plan(const json_t *state) {
    struct forward_plan plan = {0};
    struct forward_plan again = {0};
    if (forward_plan_read(&plan, state, 0, OFFSET)) {
        json_t *written = forward_plan_write(&plan);
        bool is_whole = forward_plan_read(&again, written, 0, OFFSET);
        assert(is_whole);
        json_decref(written);
    }
    assert(again.count == plan.count);
    for (int i = 0; i < plan.count; i++) {
        const struct destination *first = &plan.destinations[i];
        const struct destination *second = &again.destinations[i];
        assert(first->partition == second->partition && first->unknown_model == second->unknown_model);
        assert(first->topic ? strcmp(first->topic, second->topic) == 0 : !second->topic);
    }
    forward_plan_free(&plan);
    forward_plan_free(&again);
}

static void check_commit(const char *metadata) {
    struct stored_commit commit;
    if (stored_commit_read(&commit, metadata, strlen(metadata), OFFSET) == STORED_READ) {
        assert(commit.offset == OFFSET && commit.epoch >= 0 && commit.copy_offset >= 0);
    }
    check_ledger(commit.state);
    check_forward_plan(commit.state);
    stored_commit_free(&commit);
}

static void check_forward(const char *header) {
    struct kafka_record record = {0};
    record.headers = kafka_record_headers_with(&record, "sluice-forward", header);
    struct forward forward = {0};
    struct forward again = {0};
    if (forward_detach(&forward, &record) == STORED_READ) {
        struct kafka_record moved = {.headers = forward_attach(&forward, &record)};
        enum stored_status status = forward_detach(&again, &moved);
        assert(status == STORED_READ && strcmp(again.id, forward.id) == 0);
        assert(again.counter == forward.counter && again.rejection == forward.rejection);
        assert(forward_default_seed(&again) == forward_default_seed(&forward));
        rd_kafka_headers_destroy(moved.headers);
    }
    forward_free(&forward);
    forward_free(&again);
    rd_kafka_headers_destroy(record.headers);
}

static void check_name(const struct registry *registry, const char *name) {
    const struct registry_name *model = registry_resolve(registry, name, NOW_MS);
    if (model) {
        assert(registry_base(model)->is_model && !registry_base(model)->model_retired &&
               !registry_is_retired(model));
    } else {
        struct error error;
        registry_explain_missing(registry, name, NOW_MS, &error);
        harness_check_error(&error, ERROR_MODEL_NOT_FOUND);
    }
}

static void check_registry(const struct part *records, int count) {
    struct registry registry = {0};
    for (int i = 0; i < count; i++) {
        registry_apply(&registry, records[i].data, records[i].length, NOW_MS);
    }
    check_name(&registry, NULL);
    for (size_t i = 0; i < registry.count; i++) {
        assert(i == 0 || strcmp(registry.names[i - 1]->text, registry.names[i]->text) < 0);
        check_name(&registry, registry.names[i]->text);
    }
    registry_free(&registry);
}

static void check_stream(const struct part *records, int count) {
    struct history history = {0};
    for (int i = 0; i < count; i++) {
        struct stream_record record =
            stream_record_view(json_loadb(records[i].data, records[i].length, JSON_ALLOW_NUL, NULL));
        struct history before = history;
        history_add(&history, &record, NOW_MS);
        assert(history.rule.next_seq >= before.rule.next_seq && history.rule.attempt >= before.rule.attempt);
        assert(history.choice_count <= MAX_CHOICES && history.rule.done >= before.rule.done);
        stream_record_free(&record);
    }
    history_free(&history);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct part records[MAX_PARTS];
    int count = harness_split(records, MAX_PARTS, data, size);
    char *text = memory_copy(records[0].data, records[0].length);
    check_commit(text);
    check_forward(text);
    free(text);
    check_registry(records, count);
    check_stream(records, count);
    return 0;
}
