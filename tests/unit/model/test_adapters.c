#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "base/log.h"
#include "base/memory.h"
#include "model/adapters/adapters.h"
#include "model/families/family.h"
#include "tests/support/refusal.h"
#include "tests/support/tensor_file.h"

enum {
    OUTPUTS = 16,
    INPUTS = 24,
    RANK = 2,
};

#define MODULE "base_model.model.model.layers.0.x"
#define USUAL "'r': 2"

static const struct linear LAYER = {"layers.0.x", {OUTPUTS, INPUTS}};
static const struct written_tensor NO_MORE = {0};
static const struct written_tensor SCORE = {"base_model.model.score.weight", STORED_F32, {1, INPUTS}};

static void write_adapter(const char *folder, const char *name, int seed, const char *settings,
                          struct written_tensor extra) {
    float values[RANK * (INPUTS + OUTPUTS)];
    unsigned short random[3] = {0, 0, seed};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        values[i] = (float)erand48(random) - 0.5F;
    }
    char *directory = memory_format("%s/%s", folder, name);
    char *config =
        memory_format("{'peft_type': 'LORA', 'use_dora': false, 'arrow_config': null, %s}", settings);
    mkdir(directory, 0700);
    folder_put_json(directory, "adapter_config.json", config);
    tensor_file_write(directory, "adapter_model.safetensors",
                      (struct written_tensor[]){
                          {MODULE ".lora_A.weight", STORED_F32, {RANK, INPUTS}, values},
                          {MODULE ".lora_B.weight", STORED_F32, {OUTPUTS, RANK}, values + RANK * INPUTS},
                          extra,
                          NO_MORE});
    free(config);
    free(directory);
}

static struct adapters *open_with(struct adapter_settings settings, const char *refusal) {
    struct error error;
    struct adapters *adapters = adapters_open(&settings, wrapper_find("gemma3"), &error);
    assert_outcome(adapters, &error, refusal);
    return adapters;
}

static struct adapters *open_named(const char *folder, const char *name, const char *refusal) {
    char *module = memory_format("mine=%s/%s", folder, name);
    struct adapters *adapters = open_with((struct adapter_settings){&module, 1}, refusal);
    free(module);
    return adapters;
}

static struct adapters *open_merged(const char *folder, enum combination combination, const char *refusal) {
    return open_with((struct adapter_settings){.directory = folder, .combination = combination}, refusal);
}

/* Closes both. */
static bool have_one_digest(struct adapters *left, struct adapters *right) {
    bool same = memcmp(&adapters_list(left)->items[0].digest, &adapters_list(right)->items[0].digest,
                       DIGEST_BYTES) == 0;
    adapters_close(left);
    adapters_close(right);
    return same;
}

static void test_the_digest_is_of_the_content(void **state) {
    write_adapter(*state, "first", 1, USUAL, NO_MORE);
    write_adapter(*state, "second", 1, USUAL ", 'lora_dropout': 0.5, 'unsloth_fixed': true", NO_MORE);
    assert_true(have_one_digest(open_named(*state, "first", NULL), open_named(*state, "second", NULL)));
    write_adapter(*state, "second", 2, USUAL, NO_MORE);
    assert_false(have_one_digest(open_named(*state, "first", NULL), open_named(*state, "second", NULL)));
    write_adapter(*state, "second", 1, USUAL ", 'alpha_pattern': {'0.x': 3}", NO_MORE);
    assert_false(have_one_digest(open_named(*state, "first", NULL), open_named(*state, "second", NULL)));
}

static void test_a_vision_tower_is_dropped_only_where_the_model_has_one(void **state) {
    const char *name = "base_model.model.model.vision_tower.encoder.layers.0.q_proj.lora_A.weight";
    write_adapter(*state, "first", 1, USUAL, NO_MORE);
    write_adapter(*state, "second", 1, USUAL, (struct written_tensor){name, STORED_F32, {RANK, INPUTS}});
    assert_true(have_one_digest(open_named(*state, "first", NULL), open_named(*state, "second", NULL)));
    struct error error;
    const struct adapter_settings settings = {.directory = *state};
    assert_outcome(adapters_open(&settings, NULL, &error), &error, "vision_tower");
}

static void test_what_cannot_be_applied_is_refused_by_name(void **state) {
    static const struct {
        const char *settings;
        const char *tensor;
        const char *refusal;
    } cases[] = {
        {USUAL ", 'lora_bias': true", NULL, "lora_bias true"},
        {USUAL ", 'a_later_variant': {'on': 1}", NULL, "a_later_variant"},
        {USUAL ", 'init_lora_weights': 'pissa'", NULL, "init_lora_weights \"pissa\""},
        {USUAL ", 'rank_pattern': {'(': 2}", NULL, "rank_pattern: ( is not"},
        {"'r': 513", NULL, "r must be"},
        {USUAL, MODULE ".lora_magnitude_vector", "DoRA"},
        {USUAL, MODULE ".base_layer.bias", "a trained bias"},
        {USUAL, "base_model.model.model.embed_tokens.lora_embedding_A", "the embeddings"},
        {USUAL, "base_model.model.model.layers.0.mlp.experts.0.w1.lora_A.weight", "the experts"},
        {USUAL, "base_model.model.model.norm.scale", "model.norm.scale has no place"},
        {USUAL, MODULE "y.lora_B.weight", "xy.lora_A.weight is missing"},
        {USUAL, "base_model.model.score.weight", "--adapters-dir"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_adapter(*state, "it", 1, cases[i].settings,
                      (struct written_tensor){cases[i].tensor, STORED_F32, {1}});
        open_named(*state, "it", cases[i].refusal);
    }
    open_named(*state, "absent", "absent/adapter_config.json");
}

static void test_names_are_checked(void **state) {
    write_adapter(*state, "it", 1, USUAL, NO_MORE);
    char *module = memory_format("mine=%s/it", (char *)*state);
    open_with((struct adapter_settings){(char *[]){module, module}, 2}, "two adapters are named mine");
    open_with((struct adapter_settings){(char *[]){"folder"}, 1}, "NAME=DIR");
    open_with((struct adapter_settings){(char *[]){"a\nb=folder"}, 1}, "printable");
    struct adapters *adapters = open_with((struct adapter_settings){&module, 1, *state}, NULL);
    assert_string_equal(adapters_list(adapters)->items[0].name, "mine");
    assert_int_equal(adapters_list(adapters)->merged, 2);
    adapters_close(adapters);
    free(module);
}

static void test_an_adapter_must_fit(void **state) {
    write_adapter(*state, "it", 1, USUAL, NO_MORE);
    struct adapters *adapters = open_merged(*state, COMBINATION_SVD, NULL);
    struct error error;
    assert_outcome(adapters_check_claimed(adapters, &error), &error, "it changes layers.0.x");
    const struct linear wider = {"model.layers.0.x", {OUTPUTS, 32}};
    assert_outcome(adapters_claim(adapters, &wider, &error), &error,
                   "[16, 24] where the model's is [16, 32]");
    assert_true(adapters_claim(adapters, &LAYER, &error) && adapters_check_claimed(adapters, &error));
    adapters_close(adapters);
}

static void test_the_folder_and_the_weights_are_checked(void **state) {
    struct adapters *adapters = open_merged(*state, COMBINATION_SVD, NULL);
    assert_int_equal(adapters_list(adapters)->count + adapters_list(adapters)->merged, 0);
    adapters_close(adapters);
    open_merged("/no/such/folder", COMBINATION_SVD, "cannot read /no/such/folder");
    write_adapter(*state, "first", 1, USUAL, SCORE);
    write_adapter(*state, "last", 2, USUAL, NO_MORE);
    adapters = open_merged(*state, COMBINATION_CAT, NULL);
    assert_non_null(adapters_score_head(adapters));
    assert_string_equal(strrchr(adapters_last_directory(adapters), '/'), "/last");
    open_merged(adapters_last_directory(adapters), COMBINATION_CAT, "is an adapter itself");
    setenv("last", "0.5", true);
    assert_false(have_one_digest(adapters, open_merged(*state, COMBINATION_CAT, NULL)));
    const char *const bad_weights[] = {"", "half", "0,5", "nan", "1e9"};
    for (size_t i = 0; i < COUNT_OF(bad_weights); i++) {
        setenv("last", bad_weights[i], true);
        open_merged(*state, COMBINATION_CAT, "the variable last");
    }
    unsetenv("last");
    write_adapter(*state, "last", 2, USUAL, SCORE);
    open_merged(*state, COMBINATION_CAT, "the second adapter with a score head");
}

/* Another order gives the SVD other last bits and signs, as another library or processor would. */
static void test_the_svd_rounds_away_its_noise(void **state) {
    for (int seed = 1; seed < 20; seed++) {
        write_adapter(*state, "first", seed, USUAL, NO_MORE);
        write_adapter(*state, "last", seed + 1, USUAL, NO_MORE);
        struct adapters *forward = open_merged(*state, COMBINATION_SVD, NULL);
        write_adapter(*state, "first", seed + 1, USUAL, NO_MORE);
        write_adapter(*state, "last", seed, USUAL, NO_MORE);
        assert_true(have_one_digest(forward, open_merged(*state, COMBINATION_SVD, NULL)));
    }
}

int main(void) {
    log_set_level(LOG_LEVEL_ERROR);
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(test_the_digest_is_of_the_content),
        IN_A_FOLDER(test_a_vision_tower_is_dropped_only_where_the_model_has_one),
        IN_A_FOLDER(test_what_cannot_be_applied_is_refused_by_name),
        IN_A_FOLDER(test_names_are_checked),
        IN_A_FOLDER(test_an_adapter_must_fit),
        IN_A_FOLDER(test_the_folder_and_the_weights_are_checked),
        IN_A_FOLDER(test_the_svd_rounds_away_its_noise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
