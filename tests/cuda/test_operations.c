/* Each operation against the plain references that the CPU back end is held to. Runs on a GPU too.
 * An argument is a pattern of the tests to run. */
#include "base/memory.h"
#include "tests/cuda/subjects.h"
#include "tests/support/sorting_sampler.h"

static void matmuls_are_right_and_the_same_in_any_batch(void **state) {
    (void)state;
    assert_int_equal(check_matmuls(&BF16), check_matmuls(&EAGER));
    check_matmuls(&F16);
}

static void row_operations_are_right(void **state) {
    (void)state;
    check_row_operations(&BF16);
    check_row_operations(&F16);
    check_column_operations(&BF16);
    check_column_operations(&F16);
    check_streams(&BF16);
    check_ngrams(&F16);
}

static void attention_is_right_and_the_same_in_any_batch(void **state) {
    (void)state;
    check_attention(&BF16);
}

static void recurrent_operations_are_right_and_the_same_in_any_pieces(void **state) {
    (void)state;
    check_recurrent(&BF16);
}

static void the_sampler_picks_what_sorting_would(void **state) {
    (void)state;
    check_sampler(&BF16);
}

static void steps_overlap_with_and_without_graphs(void **state) {
    (void)state;
    check_step_orders(&BF16);
    check_step_orders(&EAGER);
}

static void blocks_survive_a_trip_to_the_host(void **state) {
    (void)state;
    check_block_copies(&BF16);
}

/* Only the first rows' masks and adjustments fit in one transfer. */
static void the_sampler_takes_every_token_adjusted_in_every_row(void **state) {
    (void)state;
    enum {
        VOCABULARY = 5001,
        ROWS = 19
    };
    struct backend_rig rig = backend_rig_open(&BF16, 1);
    backend_rig_reserve(&rig, ROWS, ROWS, 1);
    struct activation *logits = backend_rig_activation(&rig, EXTENT_OUTPUTS, VOCABULARY, PRECISION_F32);
    float *values = backend_rig_random_values(&rig, ROWS * VOCABULARY, 8);
    struct token_adjustment *adjustments = memory_new(VOCABULARY, sizeof *adjustments);
    for (int i = 0; i < VOCABULARY; i++) {
        adjustments[i] = (struct token_adjustment){i * 7 % VOCABULARY, values[i], i % 3, i % 2};
    }
    struct sample_row rows[ROWS];
    for (int row = 0; row < ROWS; row++) {
        struct sampling sampling = {row % 4, 0.9F, 0, row % 3 * 300, 1.2F, 0.5F, 0.1F, 1, row};
        rows[row] = (struct sample_row){sampling, .adjustments = adjustments, .adjustment_count = VOCABULARY};
    }
    rig.ops->write(rig.backend, logits, values, ROWS);
    rig.ops->submit_sample(rig.backend, logits, rows, ROWS);
    struct sample_result results[ROWS];
    struct error error;
    assert_true(rig.ops->wait(rig.backend, results, &error));
    for (int row = 0; row < ROWS; row++) {
        struct sample_result expected =
            sorting_sampler_run(values + row * VOCABULARY, VOCABULARY, &rows[row]);
        assert_int_equal(results[row].sampled.token, expected.sampled.token);
        assert_near(results[row].sampled.logprob, expected.sampled.logprob, 2e-5);
        assert_int_equal(results[row].top[0].token, expected.top[0].token);
    }
    free(values);
    free(adjustments);
    backend_rig_close(&rig);
}

static void a_tensor_larger_than_the_staging_buffers_arrives_whole(void **state) {
    (void)state;
    enum {
        WIDTH = 110003,
        ROWS = 31
    };
    struct backend_rig rig = backend_rig_open(&BF16, 2);
    backend_rig_reserve(&rig, ROWS, 1, ROWS);
    struct activation *activation = backend_rig_activation(&rig, EXTENT_ROWS, WIDTH, PRECISION_F32);
    float *values = backend_rig_random_values(&rig, ROWS * WIDTH, 1);
    rig.ops->write(rig.backend, activation, values, ROWS);
    free(backend_rig_read(&rig, activation, ROWS, WIDTH));
    assert_int_equal(rig.hash, backend_rig_mix(0, values, sizeof *values * ROWS * WIDTH));
    free(values);
    backend_rig_close(&rig);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_overlap_with_and_without_graphs),
        cmocka_unit_test(row_operations_are_right),
        cmocka_unit_test(matmuls_are_right_and_the_same_in_any_batch),
        cmocka_unit_test(recurrent_operations_are_right_and_the_same_in_any_pieces),
        cmocka_unit_test(the_sampler_picks_what_sorting_would),
        cmocka_unit_test(the_sampler_takes_every_token_adjusted_in_every_row),
        cmocka_unit_test(a_tensor_larger_than_the_staging_buffers_arrives_whole),
        cmocka_unit_test(blocks_survive_a_trip_to_the_host),
        cmocka_unit_test(attention_is_right_and_the_same_in_any_batch),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
