/* What workers leave in Kafka for each other. Every later release must still read the texts that are
 * spelt out here. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "base/memory.h"
#include "kafka/forward_header.h"
#include "kafka/ledger.h"
#include "kafka/stored_commit.h"
#include "protocol/json_text.h"
#include "registry/registry.h"
#include "transport/kafka/intake/forward_plan.h"

static const char LEDGER_V1[] =
    "{\"offset\":10,\"epoch\":3,\"next\":20,\"since_ms\":1700000000000,"
    "\"counter\":70,\"jobs\":[1,8],\"moves\":[[4,9,1]],\"marks\":[2,5000,0,-1000],\"v\":1}";
static const char FORWARD_PLAN_V1[] =
    "{\"offset\":7,\"counter\":900,\"topics\":[\"a\",\"b\"],\"to\":[12,-1,3],\"v\":1}";
static const char FORWARD_V1[] =
    "{\"source\":3,\"offset\":17,\"sender\":3,\"counter\":900,\"moves\":0,\"load\":128,\"published_ms\":"
    "1700000000000,\"deadline_ms\":0,\"id\":"
    "\"a\","
    "\"reply_partition\":-1,\"tokens_partition\":2,\"rejection\":\"model_not_found\",\"reason\":\"why\","
    "\"dead_letter\":false,\"v\":1}";

static const char COMMIT_V2[] =
    "{\"offset\":10,\"epoch\":4,\"serial\":2,\"owner\":\"00112233445566ff\",\"log\":[20,1700000000000,true],"
    "\"copy\":55,\"state\":{\"next\":20,\"since_ms\":1700000000000,\"sender\":8796093022209,\"counter\":0,"
    "\"jobs\":[1],\"moves\":[],\"marks\":[8796093022210,7]},\"v\":2}";

static bool read_ledger(struct ledger *ledger, const char *text, int64_t offset) {
    struct stored_commit commit;
    stored_commit_read(&commit, text, strlen(text), offset);
    bool is_whole = ledger_read(ledger, commit.state, 5, offset);
    stored_commit_free(&commit);
    return is_whole;
}

static bool read_forward_plan(struct forward_plan *plan, const char *text, int64_t offset) {
    struct stored_commit commit;
    stored_commit_read(&commit, text, strlen(text), offset);
    bool is_whole = forward_plan_read(plan, commit.state, 5, offset);
    stored_commit_free(&commit);
    return is_whole;
}

static void a_commit_of_version_1_keeps_its_epoch_and_has_no_owner(void **state) {
    (void)state;
    struct stored_commit commit;
    assert_int_equal(stored_commit_read(&commit, LEDGER_V1, strlen(LEDGER_V1), 10), STORED_READ);
    assert_int_equal(commit.epoch, 3);
    assert_string_equal(commit.owner, "");
    assert_false(commit.log.is_complete);
    stored_commit_free(&commit);
}

static void a_commit_of_version_2_is_written_as_it_was_read(void **state) {
    (void)state;
    struct stored_commit commit;
    struct ledger ledger;
    assert_int_equal(stored_commit_read(&commit, COMMIT_V2, strlen(COMMIT_V2), 10), STORED_READ);
    assert_true(ledger_read(&ledger, commit.state, 5, 10));
    stored_commit_free(&commit);
    commit.state = ledger_write(&ledger, &commit.offset);
    struct buffer text = {0};
    stored_commit_write(&text, &commit, true);
    assert_string_equal(text.data, COMMIT_V2);
    buffer_free(&text);
    stored_commit_free(&commit);
    ledger_free(&ledger);
}

static void a_ledger_of_version_1_has_its_jobs_moves_and_marks(void **state) {
    (void)state;
    struct ledger ledger;
    assert_true(read_ledger(&ledger, LEDGER_V1, 10));
    assert_int_equal(ledger.next, 20);
    assert_int_equal(ledger.job_count, 2);
    assert_true(ledger.jobs[0].offset == 10 && ledger.jobs[0].begun);
    assert_true(ledger.jobs[1].offset == 14 && !ledger.jobs[1].begun);
    assert_int_equal(ledger.move_count, 1);
    assert_int_equal(ledger.sender, 1000005);
    assert_true(ledger.moves[0].offset == 14 && ledger.moves[0].partition == 9 &&
                ledger.moves[0].counter == 69);
    assert_true(ledger_is_repeat(&ledger, 0, 4000));
    assert_false(ledger_is_repeat(&ledger, 0, 4001));
    assert_true(ledger_is_repeat(&ledger, 0, 4001));
    assert_true(ledger_is_repeat(&ledger, 2, 4999));
    assert_false(ledger_is_repeat(&ledger, 1, 1));
    assert_false(ledger_is_repeat(&ledger, 2, 0));
    ledger_free(&ledger);
}

static void a_commit_that_an_operator_moved_is_not_believed(void **state) {
    (void)state;
    static const char *const texts[] = {LEDGER_V1, COMMIT_V2, "", "{\"v\":1}", "[]"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct ledger ledger;
        assert_false(read_ledger(&ledger, texts[i], 5));
        assert_true(ledger.next == 5 && ledger.job_count == 0 && ledger.mark_count == 0);
    }
}

static void the_fullest_ledger_keeps_all_its_jobs_and_marks_in_one_record(void **state) {
    (void)state;
    unsigned seed = 1;
    struct ledger ledger = {.next = 1000000000000, .since_ms = 1700000000000};
    while (ledger.job_count < MAX_LEDGER_JOBS) {
        ledger_add_job(&ledger, (struct ledger_job){ledger.next, rand_r(&seed) % 2});
        ledger.next += 1 + rand_r(&seed) % 1000000;
    }
    while (ledger.mark_count < MAX_LEDGER_MARKS) {
        ledger_is_repeat(&ledger, forward_new_sender(), 1 + (int64_t)rand_r(&seed) * 1000);
    }
    int64_t offset;
    json_t *stored = ledger_write(&ledger, &offset);
    assert_in_range(json_dumpb(stored, NULL, 0, JSON_COMPACT), 1, 768 << 10);

    struct ledger read;
    assert_true(ledger_read(&read, stored, 0, offset));
    assert_int_equal(read.job_count, MAX_LEDGER_JOBS);
    for (size_t i = 0; i < MAX_LEDGER_JOBS; i++) {
        assert_true(read.jobs[i].offset == ledger.jobs[i].offset &&
                    read.jobs[i].begun == ledger.jobs[i].begun);
    }
    assert_int_equal(read.mark_count, MAX_LEDGER_MARKS);
    assert_memory_equal(read.marks, ledger.marks, MAX_LEDGER_MARKS * sizeof *read.marks);
    json_decref(stored);
    ledger_free(&ledger);
    ledger_free(&read);
}

static void a_plan_says_where_each_offset_goes(void **state) {
    (void)state;
    struct forward_plan plan = {0};
    assert_true(read_forward_plan(&plan, FORWARD_PLAN_V1, 7));
    assert_int_equal(plan.sender, 5);
    assert_true(forward_plan_has(&plan, 7) && !forward_plan_has(&plan, 8) && forward_plan_has(&plan, 9));
    assert_false(forward_plan_has(&plan, 10));
    assert_string_equal(plan.destinations[0].topic, "a");
    assert_true(plan.destinations[0].partition == 3 && !plan.destinations[0].unknown_model);
    assert_string_equal(plan.destinations[2].topic, "b");
    assert_true(plan.destinations[2].partition == 0 && plan.destinations[2].unknown_model);

    forward_plan_restart(&plan, 10);
    assert_int_equal(plan.first_counter, 903);
}

static void a_plan_with_no_state_has_a_sender_of_its_own(void **state) {
    (void)state;
    struct forward_plan one = {0};
    struct forward_plan other = {0};
    assert_false(read_forward_plan(&one, "", 7));
    assert_false(read_forward_plan(&other, "", 7));
    assert_int_not_equal(one.sender, other.sender);
    assert_int_equal(one.first_counter, 1);
}

static void a_full_plan_reads_back(void **state) {
    (void)state;
    unsigned seed = 2;
    for (int round = 0; round < 200; round++) {
        int topics = 1 + rand_r(&seed) % 100;
        int partitions = 1 << rand_r(&seed) % 20;
        struct forward_plan plan = {0};
        int64_t offset = 1000000000000;
        forward_plan_restart(&plan, offset);
        bool added = true;
        while (added) {
            char *topic = memory_format("%0*d", 1 + round, rand_r(&seed) % topics);
            added = forward_plan_add(&plan, offset,
                                     (struct destination){topic, rand_r(&seed) % partitions, round % 2});
            offset += 1 + rand_r(&seed) % 2;
            free(topic);
        }
        json_t *stored = forward_plan_write(&plan);
        assert_in_range(json_dumpb(stored, NULL, 0, JSON_COMPACT), 1, 4000);

        struct forward_plan read = {0};
        assert_true(forward_plan_read(&read, stored, 0, plan.first_offset));
        json_t *again = forward_plan_write(&read);
        assert_true(json_equal(again, stored));
        assert_int_equal(read.count, plan.count);
        json_decref(stored);
        json_decref(again);
        forward_plan_free(&plan);
        forward_plan_free(&read);
    }
}

static enum stored_status detach(struct forward *forward, const char *text) {
    struct kafka_record record = {0};
    record.headers = kafka_record_headers_with(&record, "sluice-forward", text);
    enum stored_status status = forward_detach(forward, &record);
    kafka_record_free(&record);
    return status;
}

static void a_forward_is_read_with_its_seed(void **state) {
    (void)state;
    struct forward forward;
    assert_int_equal(detach(&forward, FORWARD_V1), STORED_READ);
    char origin[ORIGIN_SIZE];
    forward_origin(origin, &forward);
    assert_string_equal(origin, "3:17");
    assert_int_equal(forward.rejection, ERROR_MODEL_NOT_FOUND);
    assert_int_equal(forward_default_seed(&forward), 1955550604826483);
    forward_free(&forward);
}

static void a_plan_keeps_the_adapter_of_each_job(void **state) {
    (void)state;
    static const char text[] =
        "{\"offset\":7,\"counter\":900,\"topics\":[\"a\",[\"a\",\"sql\"]],\"to\":[0,2],\"v\":1}";
    struct forward_plan plan = {0};
    assert_true(read_forward_plan(&plan, text, 7));
    assert_null(plan.destinations[0].adapter);
    assert_string_equal(plan.destinations[1].topic, "a");
    assert_string_equal(plan.destinations[1].adapter, "sql");
    struct buffer written = {0};
    json_t *stored = forward_plan_write(&plan);
    json_text_append(&written, stored);
    assert_string_equal(written.data,
                        "{\"sender\":5,\"counter\":900,\"topics\":[\"a\",[\"a\",\"sql\"]],\"to\":[0,2]}");
    json_decref(stored);
    buffer_free(&written);
    forward_plan_free(&plan);
}

static void a_forward_names_its_adapter(void **state) {
    (void)state;
    char *text = memory_format("{\"adapter\":\"sql\",%s", FORWARD_V1 + 1);
    struct forward forward;
    assert_int_equal(detach(&forward, text), STORED_READ);
    assert_string_equal(forward.adapter, "sql");
    forward_free(&forward);
    free(text);
}

static void the_registry_says_whose_an_adapter_is(void **state) {
    (void)state;
    struct registry_record record = registry_record_adapter("sql", "m");
    assert_string_equal(record.key, "adapter:sql,m");
    assert_string_equal(record.value.data, "{\"adapter\":\"sql\",\"of\":\"m\",\"v\":1}");
    registry_record_free(&record);
}

static void a_request_cannot_bring_a_forward_of_its_own(void **state) {
    (void)state;
    struct kafka_record request = {0};
    request.headers = kafka_record_headers_with(&request, "sluice-forward", FORWARD_V1);
    struct kafka_record forwarded = {.headers = forward_attach(&(struct forward){.id = "true"}, &request)};
    struct forward forward;
    assert_int_equal(forward_detach(&forward, &forwarded), STORED_READ);
    assert_string_equal(forward.id, "true");
    forward_free(&forward);
    kafka_record_free(&request);
    kafka_record_free(&forwarded);
}

static void a_later_version_is_told_apart_from_damage(void **state) {
    (void)state;
    struct stored_commit commit;
    struct forward forward;
    assert_int_equal(stored_commit_read(&commit, "{\"v\":3}", strlen("{\"v\":3}"), 0), STORED_NEWER);
    assert_int_equal(detach(&forward, "{\"v\":2}"), STORED_NEWER);
}

static char *damaged(const char *text, unsigned *seed) {
    static const char *const pieces[] = {"9223372036854775807", "-", "0", ",", "[", "\"", "null", "1e9", ""};
    size_t at = rand_r(seed) % strlen(text);
    size_t removed = rand_r(seed) % 4;
    return memory_format("%.*s%s%s", (int)at, text, pieces[rand_r(seed) % COUNT_OF(pieces)],
                         text + MIN(at + removed, strlen(text)));
}

static void damaged_texts_give_nothing_out_of_range(void **state) {
    (void)state;
    unsigned seed = 3;
    for (int round = 0; round < 5000; round++) {
        char *texts[] = {damaged(round % 2 ? LEDGER_V1 : COMMIT_V2, &seed), damaged(FORWARD_PLAN_V1, &seed),
                         damaged(FORWARD_V1, &seed)};
        struct ledger ledger;
        read_ledger(&ledger, texts[0], 10);
        for (size_t i = 0; i < ledger.job_count; i++) {
            assert_in_range(ledger.jobs[i].offset, i > 0 ? ledger.jobs[i - 1].offset + 1 : 10,
                            ledger.next - 1);
        }
        ledger_free(&ledger);
        struct forward_plan plan = {0};
        read_forward_plan(&plan, texts[1], 7);
        for (int i = 0; i < plan.count; i++) {
            assert_true(plan.destinations[i].partition >= 0);
        }
        forward_plan_free(&plan);
        struct forward forward;
        if (detach(&forward, texts[2]) == STORED_READ) {
            assert_true(forward.id && (!forward.rejection || forward.reason));
            forward_free(&forward);
        }
        for (size_t i = 0; i < COUNT_OF(texts); i++) {
            free(texts[i]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commit_of_version_1_keeps_its_epoch_and_has_no_owner),
        cmocka_unit_test(a_commit_of_version_2_is_written_as_it_was_read),
        cmocka_unit_test(a_ledger_of_version_1_has_its_jobs_moves_and_marks),
        cmocka_unit_test(a_commit_that_an_operator_moved_is_not_believed),
        cmocka_unit_test(the_fullest_ledger_keeps_all_its_jobs_and_marks_in_one_record),
        cmocka_unit_test(a_plan_says_where_each_offset_goes),
        cmocka_unit_test(a_plan_with_no_state_has_a_sender_of_its_own),
        cmocka_unit_test(a_full_plan_reads_back),
        cmocka_unit_test(a_forward_is_read_with_its_seed),
        cmocka_unit_test(a_plan_keeps_the_adapter_of_each_job),
        cmocka_unit_test(a_forward_names_its_adapter),
        cmocka_unit_test(the_registry_says_whose_an_adapter_is),
        cmocka_unit_test(a_request_cannot_bring_a_forward_of_its_own),
        cmocka_unit_test(a_later_version_is_told_apart_from_damage),
        cmocka_unit_test(damaged_texts_give_nothing_out_of_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
