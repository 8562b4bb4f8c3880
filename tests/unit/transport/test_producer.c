/* The producer against librdkafka's mock broker, which fails on request. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "kafka/producer.h"
#include "kafka/producer_clock.h"

enum {
    PRODUCE_REQUEST = 0,
    RECORDS = 60,
    SLOW_ANSWER_MS = 100,
    PATIENCE_MS = 60000
};

static const char TOPIC[] = "llm.tokens";

struct rig {
    rd_kafka_t *host;
    rd_kafka_mock_cluster_t *cluster;
    struct kafka_settings settings;
    struct kafka_link link;
    struct outbox *outbox;
    int delivered;
    int64_t last_offset;
    struct error failure;
};

static void on_failure(void *context, const struct error *error) {
    ((struct rig *)context)->failure = *error;
}

static void on_delivery(void *context, rd_kafka_resp_err_t refusal, int64_t offset) {
    struct rig *rig = context;
    rig->last_offset = offset;
    rig->delivered += !refusal;
}

static int set_up(void **state) {
    static char *const small_batches[] = {"batch.num.messages=4"};
    struct rig *rig = memory_new(1, sizeof *rig);
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_log_cb(conf, NULL);
    rig->host = rd_kafka_new(RD_KAFKA_PRODUCER, conf, NULL, 0);
    rig->cluster = rd_kafka_mock_cluster_new(rig->host, 1);
    rd_kafka_mock_topic_create(rig->cluster, TOPIC, 1, 1);
    rig->settings = (struct kafka_settings){rd_kafka_mock_cluster_bootstraps(rig->cluster), "llm",
                                            small_batches, COUNT_OF(small_batches)};
    rig->link =
        (struct kafka_link){event_base_new(), &rig->settings, .on_failure = on_failure, .context = rig};
    assert_true(kafka_link_open(&rig->link, &rig->failure));
    rig->outbox = outbox_new(rig->link.producer, on_delivery, rig);
    *state = rig;
    return 0;
}

static int tear_down(void **state) {
    struct rig *rig = *state;
    outbox_close(rig->outbox);
    kafka_link_close(&rig->link);
    event_base_free(rig->link.loop);
    rd_kafka_mock_cluster_destroy(rig->cluster);
    rd_kafka_destroy(rig->host);
    free(rig);
    return 0;
}

static void send_and_wait(struct rig *rig, int first, int count) {
    for (int number = first; number < first + count; number++) {
        struct kafka_record record = {(char *)&number, sizeof number, number % 2 ? "" : NULL};
        outbox_send(rig->outbox, TOPIC, 0, &record);
    }
    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;
    while (outbox_unacknowledged(rig->outbox).records > 0) {
        assert_true(clock_monotonic_ms() < deadline_ms);
        event_base_loop(rig->link.loop, EVLOOP_ONCE);
    }
}

/* For a reader that takes only the next number. A broker would have refused the batches in flight behind one
 * that it refused, but the mock takes them. */
static void assert_written_in_order(struct rig *rig, int count) {
    rd_kafka_t *reader = kafka_client_new(&rig->settings, RD_KAFKA_CONSUMER, NULL, 0, &rig->failure);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(reader, TOPIC, NULL);
    rd_kafka_consume_start(topic, 0, 0);
    for (int next = 0; next < count;) {
        rd_kafka_message_t *message = rd_kafka_consume(topic, 0, PATIENCE_MS);
        assert_non_null(message);
        assert_int_equal(message->err, 0);
        int number;
        memcpy(&number, message->key, sizeof number);
        assert_int_equal(message->payload != NULL, number % 2);
        next += number == next;
        rd_kafka_message_destroy(message);
    }
    rd_kafka_consume_stop(topic, 0);
    rd_kafka_topic_destroy(topic);
    kafka_client_free(reader);
}

static void a_client_that_fails_for_good_is_replaced(void **state) {
    struct rig *rig = *state;
    send_and_wait(rig, 0, RECORDS);
    for (int round = 1; round <= 2; round++) {
        const rd_kafka_t *client = producer_client(rig->link.producer);
        rd_kafka_mock_push_request_errors(rig->cluster, PRODUCE_REQUEST, 1,
                                          RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER);
        send_and_wait(rig, round * RECORDS, RECORDS);
        assert_ptr_not_equal(producer_client(rig->link.producer), client);
    }
    assert_int_equal(rig->failure.code, ERROR_NONE);
    assert_int_equal(rig->delivered, 3 * RECORDS);
    assert_int_equal(topic_partition_count(producer_client(rig->link.producer), TOPIC, PATIENCE_MS), 1);
    assert_written_in_order(rig, 3 * RECORDS);
}

static void what_a_failed_client_has_in_flight_is_written_once(void **state) {
    struct rig *rig = *state;
    rd_kafka_t *client = producer_client(rig->link.producer);
    rd_kafka_mock_broker_push_request_error_rtts(rig->cluster, 1, PRODUCE_REQUEST, 1,
                                                 RD_KAFKA_RESP_ERR_NO_ERROR, SLOW_ANSWER_MS);
    outbox_send(rig->outbox, TOPIC, 0, &(struct kafka_record){0});
    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;
    for (size_t awaited = 1; awaited > 0;) {
        assert_true(clock_monotonic_ms() < deadline_ms);
        rd_kafka_mock_broker_error_stack_cnt(rig->cluster, 1, PRODUCE_REQUEST, &awaited);
    }
    rd_kafka_test_fatal_error(client, RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER, "on another topic");
    send_and_wait(rig, 1, 1);
    assert_ptr_not_equal(producer_client(rig->link.producer), client);
    assert_int_equal(rig->delivered, 2);
    assert_int_equal(rig->last_offset, 1);
}

/* A message that is never freed holds its partition, as one that librdkafka has mislaid does. */
static void a_client_that_cannot_close_is_left_behind(void **state) {
    struct rig *rig = *state;
    send_and_wait(rig, 0, 1);
    int threads = rd_kafka_thread_cnt();
    rd_kafka_t *reader = kafka_client_new(&rig->settings, RD_KAFKA_CONSUMER, NULL, 0, &rig->failure);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(reader, TOPIC, NULL);
    rd_kafka_consume_start(topic, 0, 0);
    static rd_kafka_message_t *volatile held;
    held = rd_kafka_consume(topic, 0, PATIENCE_MS);
    assert_non_null(held);
    rd_kafka_consume_stop(topic, 0);
    rd_kafka_topic_destroy(topic);
    kafka_client_free(reader);
    assert_true(rd_kafka_thread_cnt() > threads);
}

static void a_refused_compression_is_named(void **state) {
    struct rig *rig = *state;
    rd_kafka_mock_push_request_errors(rig->cluster, PRODUCE_REQUEST, 1,
                                      RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT);
    send_and_wait(rig, 0, 1);
    assert_non_null(strstr(rig->failure.message, "none or gzip"));
}

/* The mock dates every record in the first seconds of 1970. */
static void the_brokers_clock_is_learnt(void **state) {
    struct rig *rig = *state;
    assert_true(producer_now_ms(rig->link.producer) > 10 * (int64_t)PATIENCE_MS);
    send_and_wait(rig, 0, 1);
    assert_in_range(producer_now_ms(rig->link.producer), 0, 10 * (int64_t)PATIENCE_MS);
}

static void the_offset_changes_only_for_a_reason(void **state) {
    (void)state;
    static const struct {
        int64_t offset_ms, ahead_ms, round_trip_ms, result_ms;
    } cases[] = {
        {0, -3, 5, 0},
        {0, 240, 5, 0},
        {0, -600003, 5, -599998},
        {-600000, -600100, 5, -600000},
        {-600000, -3, 5, 0},
        {260, 20, 5, 0},
        {0, -30000, 30010, 0}, /* we were frozen, or the broker was */
        {0, -5, 30000, 0},
        {5000, -5, 30000, 5000},
        {0, 600000, 900, 600000},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(producer_clock_adjust(cases[i].offset_ms, cases[i].ahead_ms, cases[i].round_trip_ms),
                         cases[i].result_ms);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_client_that_fails_for_good_is_replaced, set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_a_failed_client_has_in_flight_is_written_once, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_client_that_cannot_close_is_left_behind, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_refused_compression_is_named, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_brokers_clock_is_learnt, set_up, tear_down),
        cmocka_unit_test(the_offset_changes_only_for_a_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
