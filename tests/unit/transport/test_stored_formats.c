/* What workers leave in Kafka for each other. The texts that are spelt out are version 1, which every later
 * release must still read. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "base/memory.h"
#include "fleet/registry.h"
#include "transport/kafka/forward.h"
#include "transport/kafka/group.h"
#include "transport/kafka/intake/routes.h"
#include "transport/kafka/work/ledger.h"

static const char LEDGER_V1[] =
    "{\"offset\":10,\"epoch\":3,\"next\":20,\"since_ms\":1700000000000,"
    "\"counter\":70,\"jobs\":[1,8],\"moves\":[[4,9,1]],\"marks\":[2,5000,0,-1000],\"v\":1}";
static const char ROUTES_V1[] =
    "{\"offset\":7,\"counter\":900,\"topics\":[\"a\",\"b\"],\"to\":[12,-1,3],\"v\":1}";
static const char FORWARD_V1[] =
    "{\"source\":3,\"offset\":17,\"sender\":3,\"counter\":900,\"moves\":0,\"load\":128,\"published_ms\":"
    "1700000000000,\"deadline_ms\":0,\"id\":"
    "\"a\","
    "\"reply_partition\":-1,\"tokens_partition\":2,\"rejection\":\"model_not_found\",\"reason\":\"why\","
    "\"dead_letter\":false,\"v\":1}";

static void a_ledger_is_inherited_in_the_next_epoch(void **state) {
    (void)state;
    struct ledger ledger;
    assert_int_equal(ledger_inherit(&ledger, LEDGER_V1, 10), STORED_READ);
    assert_int_equal(ledger.epoch, 4);
    assert_int_equal(ledger.next, 20);
    assert_int_equal(ledger.job_count, 2);
    assert_true(ledger.jobs[0].offset == 10 && ledger.jobs[0].begun);
    assert_true(ledger.jobs[1].offset == 14 && !ledger.jobs[1].begun);
    assert_int_equal(ledger.move_count, 1);
    assert_true(ledger.moves[0].offset == 14 && ledger.moves[0].partition == 9 &&
                ledger.moves[0].counter == 69);
    assert_true(ledger_is_repeat(&ledger, 0, 4000));
    assert_false(ledger_is_repeat(&ledger, 0, 4001));
    assert_true(ledger_is_repeat(&ledger, 0, 4001));
    assert_true(ledger_is_repeat(&ledger, 2, 4999));
    assert_false(ledger_is_repeat(&ledger, 1, 1));
    assert_false(ledger_is_repeat(&ledger, 2, 0));
}

static void a_commit_that_an_operator_moved_means_that_nothing_is_finished(void **state) {
    (void)state;
    static const char *const texts[] = {LEDGER_V1, "", "{\"v\":1}", "[]"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct ledger ledger;
        assert_int_equal(ledger_inherit(&ledger, texts[i], 5), STORED_FOREIGN);
        assert_true(ledger.next == 5 && ledger.job_count == 0 && ledger.mark_count == 0);
    }
}

static void the_fullest_ledger_fits_a_commit_with_all_its_jobs(void **state) {
    (void)state;
    unsigned seed = 1;
    for (int spread = 1; spread <= 1000000; spread *= 100) {
        struct ledger ledger = {.epoch = 1000000, .next = 1000000000000, .since_ms = 1700000000000};
        while (ledger.job_count < MAX_LEDGER_JOBS) {
            ledger.jobs[ledger.job_count++] = (struct ledger_job){ledger.next, rand_r(&seed) % 2};
            ledger.next += 1 + rand_r(&seed) % spread;
        }
        while (ledger.move_count < MAX_LEDGER_MOVES) {
            ledger.counter = 1700000000000000 + ledger.move_count;
            ledger.moves[ledger.move_count++] = (struct ledger_move){ledger.next - 1, 4095, ledger.counter};
        }
        for (int source = 0; source < 2 * MAX_LEDGER_MARKS; source++) {
            ledger_is_repeat(&ledger, source, 1700000000000000 + rand_r(&seed) % spread);
        }
        struct buffer text = {0};
        int64_t offset = ledger_write(&text, &ledger);
        assert_in_range(text.length, 1, MAX_COMMIT_METADATA_BYTES);

        struct ledger read;
        assert_int_equal(ledger_inherit(&read, text.data, offset), STORED_READ);
        assert_int_equal(read.job_count, MAX_LEDGER_JOBS);
        for (int i = 0; i < MAX_LEDGER_JOBS; i++) {
            assert_true(read.jobs[i].offset == ledger.jobs[i].offset &&
                        read.jobs[i].begun == ledger.jobs[i].begun);
        }
        assert_in_range(read.mark_count, spread <= 100 ? 128 : 16, MAX_LEDGER_MARKS);
        assert_true(ledger_is_repeat(&read, ledger.marks[0].sender, ledger.marks[0].counter));
        buffer_free(&text);
    }
}

static void routes_say_where_each_offset_goes(void **state) {
    (void)state;
    struct routes routes = {0};
    assert_int_equal(routes_read(&routes, ROUTES_V1, 7), STORED_READ);
    assert_true(routes_has(&routes, 7) && !routes_has(&routes, 8) && routes_has(&routes, 9));
    assert_false(routes_has(&routes, 10));
    assert_string_equal(routes.destinations[0].topic, "a");
    assert_true(routes.destinations[0].partition == 3 && !routes.destinations[0].unknown_model);
    assert_string_equal(routes.destinations[2].topic, "b");
    assert_true(routes.destinations[2].partition == 0 && routes.destinations[2].unknown_model);

    routes_restart(&routes, 10, 5);
    assert_int_equal(routes.first_counter, 903); /* though the clock is behind */
    routes_restart(&routes, 10, 2000);
    assert_int_equal(routes.first_counter, 2000);
}

static void full_routes_fit_a_commit_and_read_back(void **state) {
    (void)state;
    unsigned seed = 2;
    for (int round = 0; round < 200; round++) {
        int topics = 1 + rand_r(&seed) % 100;
        int partitions = 1 << rand_r(&seed) % 20;
        struct routes routes = {0};
        int64_t offset = 1000000000000;
        routes_restart(&routes, offset, 1700000000000000);
        bool added = true;
        while (added) {
            char *topic = memory_format("%0*d", 1 + round, rand_r(&seed) % topics);
            added = routes_add(&routes, offset,
                               (struct destination){topic, rand_r(&seed) % partitions, round % 2});
            offset += 1 + rand_r(&seed) % 2;
            free(topic);
        }
        struct buffer text = {0};
        routes_write(&text, &routes);
        assert_in_range(text.length, 1, MAX_COMMIT_METADATA_BYTES);

        struct routes read = {0};
        assert_int_equal(routes_read(&read, text.data, routes.first_offset), STORED_READ);
        struct buffer again = {0};
        routes_write(&again, &read);
        assert_string_equal(again.data, text.data);
        assert_int_equal(read.count, routes.count);
        buffer_free(&text);
        buffer_free(&again);
        routes_free(&routes);
        routes_free(&read);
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

static void routes_keep_the_adapter_of_each_job(void **state) {
    (void)state;
    static const char text[] =
        "{\"offset\":7,\"counter\":900,\"topics\":[\"a\",[\"a\",\"sql\"]],\"to\":[0,2],\"v\":1}";
    struct routes routes = {0};
    assert_int_equal(routes_read(&routes, text, 7), STORED_READ);
    assert_null(routes.destinations[0].adapter);
    assert_string_equal(routes.destinations[1].topic, "a");
    assert_string_equal(routes.destinations[1].adapter, "sql");
    struct buffer written = {0};
    routes_write(&written, &routes);
    assert_string_equal(written.data, text);
    buffer_free(&written);
    routes_free(&routes);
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
    struct ledger ledger;
    struct routes routes = {0};
    struct forward forward;
    assert_int_equal(ledger_inherit(&ledger, "{\"v\":2}", 0), STORED_NEWER);
    assert_int_equal(routes_read(&routes, "{\"v\":2}", 0), STORED_NEWER);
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
        char *texts[] = {damaged(LEDGER_V1, &seed), damaged(ROUTES_V1, &seed), damaged(FORWARD_V1, &seed)};
        struct ledger ledger;
        ledger_inherit(&ledger, texts[0], 10);
        for (int i = 0; i < ledger.job_count; i++) {
            assert_in_range(ledger.jobs[i].offset, i > 0 ? ledger.jobs[i - 1].offset + 1 : 10,
                            ledger.next - 1);
        }
        struct routes routes = {0};
        routes_read(&routes, texts[1], 7);
        for (int i = 0; i < routes.count; i++) {
            assert_true(routes.destinations[i].partition >= 0);
        }
        routes_free(&routes);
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
        cmocka_unit_test(a_ledger_is_inherited_in_the_next_epoch),
        cmocka_unit_test(a_commit_that_an_operator_moved_means_that_nothing_is_finished),
        cmocka_unit_test(the_fullest_ledger_fits_a_commit_with_all_its_jobs),
        cmocka_unit_test(routes_say_where_each_offset_goes),
        cmocka_unit_test(full_routes_fit_a_commit_and_read_back),
        cmocka_unit_test(a_forward_is_read_with_its_seed),
        cmocka_unit_test(routes_keep_the_adapter_of_each_job),
        cmocka_unit_test(a_forward_names_its_adapter),
        cmocka_unit_test(the_registry_says_whose_an_adapter_is),
        cmocka_unit_test(a_request_cannot_bring_a_forward_of_its_own),
        cmocka_unit_test(a_later_version_is_told_apart_from_damage),
        cmocka_unit_test(damaged_texts_give_nothing_out_of_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
