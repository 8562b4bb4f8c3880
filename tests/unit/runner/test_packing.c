/* A model that runs from its files until it is packed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "runner/packing.h"
#include "runner/runner.h"
#include "tests/support/folder.h"
#include "tests/support/forward_rig.h"
#include "tests/support/tiny_model.h"

enum {
    LENGTH = 3,
    VOCABULARY = 40000 /* its table takes several pieces */
};

static const int32_t TOKENS[LENGTH] = {1, VOCABULARY - 1, VOCABULARY / 2};

static int write_model(void **state) {
    *state = tiny_model_write(&(struct tiny_model){.vocabulary_size = VOCABULARY, .tied_embeddings = true});
    return 0;
}

/* Without `packing`, it is packed as it loads. */
static struct model *open_model(const char *directory, struct packing *packing,
                                enum quantization_method method) {
    const struct model_settings settings = {
        {8, 8, 32}, 16, 1 << 16, .quantization = method, .mapped = packing ? &packing->plan : NULL};
    struct error error;
    struct model *model =
        forward_rig_open(directory, &(struct cpu_settings){.threads = 1}, &settings, &error);
    assert_non_null(model);
    if (packing) {
        packing_begin(packing, model_backend(model));
    }
    return model;
}

static float *run(struct model *model) {
    float *logits = memory_new((size_t)LENGTH * VOCABULARY, sizeof *logits);
    forward_rig_run(model, &(struct scripted_sequence){TOKENS, LENGTH, LENGTH, 1, logits}, 1);
    return logits;
}

static void assert_logits(struct model *model, const float *expected) {
    float *actual = run(model);
    assert_int_equal(memcmp((void *)actual, (void *)expected, sizeof *actual * LENGTH * VOCABULARY), 0);
    free(actual);
}

static void the_logits_and_the_fingerprint_are_the_same_at_every_stage(void **state) {
    struct model *eager = open_model(*state, NULL, QUANTIZATION_NONE);
    assert_false(tiny_model_is_mapped(*state));
    struct packing packing = {0};
    struct model *model = open_model(*state, &packing, QUANTIZATION_NONE);
    assert_true(!packing_is_done(&packing));
    assert_memory_equal(&model_info(model)->fingerprint, &model_info(eager)->fingerprint, DIGEST_BYTES);
    float *expected = run(eager);
    forward_rig_close(eager);
    struct error error;
    while (!packing_is_done(&packing)) {
        assert_logits(model, expected);
        assert_true(packing_do_piece(&packing, &error));
    }
    assert_false(tiny_model_is_mapped(*state));
    assert_logits(model, expected);
    free(expected);
    forward_rig_close(model);
}

static void only_steps_with_outputs_earn_time_for_packing(void **state) {
    struct error error;
    struct model_config config;
    assert_true(model_config_read(&config, DIRECTORY_SOURCE(*state), &error));
    struct backend *backend = cpu_backend_new(&(struct cpu_settings){.threads = 1}, &error);
    struct runner *runner = runner_load(backend, DIRECTORY_SOURCE(*state), &config,
                                        &(struct model_settings){{8, 8, 32}, 16, 1 << 16}, &error);
    assert_non_null(runner);
    const int32_t zero = 0;
    struct batch batch = {&zero, 1, &(struct span){.row_count = 1}, 1, &zero, 1, &zero};
    for (; batch.output_count <= 1; batch.output_count++) {
        for (int step = 0; step <= 20; step++) {
            assert_true(runner_submit_forward(runner, &batch, &error));
        }
        assert_int_equal(!tiny_model_is_mapped(*state), batch.output_count);
    }
    runner_free(runner);
}

static void matrices_that_are_quantized_at_load_need_no_files(void **state) {
    struct packing packing = {0};
    struct model *model = open_model(*state, &packing, QUANTIZATION_INT8);
    assert_true(packing_is_done(&packing));
    assert_false(tiny_model_is_mapped(*state));
    forward_rig_close(model);
}

static void a_truncated_file_is_an_error_before_it_is_read(void **state) {
    struct packing packing = {0};
    struct model *model = open_model(*state, &packing, QUANTIZATION_NONE);
    folder_put_text(*state, "model.safetensors", "");
    struct error error;
    assert_false(packing_catch_up(&packing, &error));
    assert_false(packing_do_piece(&packing, &error));
    assert_non_null(strstr(error.message, "model.safetensors was written to"));
    forward_rig_close(model);
    packing_close(&packing);
}

static void a_replaced_file_does_no_harm(void **state) {
    struct packing packing = {0};
    struct model *model = open_model(*state, &packing, QUANTIZATION_NONE);
    float *expected = run(model);
    char *path = memory_format("%s/model.safetensors", (char *)*state);
    assert_int_equal(unlink(path), 0);
    folder_put_text(*state, "model.safetensors", "another");
    struct error error;
    while (!packing_is_done(&packing)) {
        assert_true(packing_do_piece(&packing, &error));
    }
    assert_logits(model, expected);
    free(expected);
    free(path);
    forward_rig_close(model);
}

static void a_table_stays_in_its_file_which_is_still_watched(void **state) {
    struct packing packing = {0};
    struct model *model = open_model(*state, &packing, QUANTIZATION_NONE);
    float *expected = run(model);
    assert_int_equal(packing.plan.items[0].mapping.role, ROLE_EMBEDDINGS);
    packing.plan.items[0].mapping.kind = WEIGHT_TABLE;
    packing_begin(&packing, model_backend(model));
    struct error error;
    while (!packing_is_done(&packing)) {
        assert_true(packing_do_piece(&packing, &error));
    }
    assert_true(tiny_model_is_mapped(*state));
    assert_logits(model, expected);
    folder_put_text(*state, "model.safetensors", "");
    assert_false(packing_check_files(&packing, &error));
    free(expected);
    forward_rig_close(model);
    packing_close(&packing);
}

#define WITH_A_MODEL(test) cmocka_unit_test_setup_teardown(test, write_model, folder_tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_A_MODEL(the_logits_and_the_fingerprint_are_the_same_at_every_stage),
        WITH_A_MODEL(only_steps_with_outputs_earn_time_for_packing),
        WITH_A_MODEL(a_table_stays_in_its_file_which_is_still_watched),
        WITH_A_MODEL(matrices_that_are_quantized_at_load_need_no_files),
        WITH_A_MODEL(a_truncated_file_is_an_error_before_it_is_read),
        WITH_A_MODEL(a_replaced_file_does_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
