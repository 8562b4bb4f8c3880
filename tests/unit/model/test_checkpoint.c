#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/file.h"
#include "base/memory.h"
#include "hub/directory_source.h"
#include "tests/support/forward_rig.h"
#include "tests/support/refusal.h"
#include "tests/support/tensor_file.h"
#include "tests/support/tiny_model.h"

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define FIRST_SHARD "model-00001-of-00002.safetensors"
#define SECOND_SHARD "model-00002-of-00002.safetensors"

static const struct tiny_model SMALL = {
    .vocabulary_size = 8, .hidden_size = 8, .intermediate_size = 8, .query_heads = 1, .kv_heads = 1};
static const struct model_settings SETTINGS = {{.rows = 8, .spans = 2, .positions = 32}, 16, 1 << 16};

static bool load(struct model_info *info, const char *directory, const struct model_settings *settings,
                 struct error *error) {
    struct model *model = forward_rig_open(directory, &(struct cpu_settings){.threads = 1}, settings, error);
    if (!model) {
        return false;
    }
    *info = *model_info(model);
    forward_rig_close(model);
    return true;
}

static struct model_info info_of(const char *directory) {
    struct model_info info = {0};
    struct error error;
    assert_outcome(load(&info, directory, &SETTINGS, &error), &error, NULL);
    return info;
}

/* With equal settings, the checkpoint changes when the fingerprint does. */
static bool has_fingerprint(const char *directory, const struct model_info *info) {
    struct model_info found = info_of(directory);
    bool has = memcmp(&found.fingerprint, &info->fingerprint, DIGEST_BYTES) == 0;
    assert_int_equal(memcmp(&found.checkpoint, &info->checkpoint, DIGEST_BYTES) == 0, has);
    assert_memory_equal(&found.arithmetic, &info->arithmetic, DIGEST_BYTES);
    return has;
}

static void assert_refused_with(const char *directory, const struct model_settings *settings,
                                const char *words) {
    struct model_info info;
    struct error error;
    assert_outcome(load(&info, directory, settings, &error), &error, words);
}

static void assert_refused(const char *directory, const char *words) {
    assert_refused_with(directory, &SETTINGS, words);
}

/* Takes the file out of the folder. */
static struct buffer take_file(const char *directory, const char *name) {
    char *path = memory_format("%s/%s", directory, name);
    struct buffer bytes = {0};
    struct error error;
    assert_true(file_read_text(&bytes, path, &error));
    assert_int_equal(remove(path), 0);
    free(path);
    return bytes;
}

static size_t data_start(const struct buffer *file) {
    uint64_t length = 0;
    memcpy(&length, file->data, sizeof length);
    return sizeof length + length;
}

static char *write_small(int shards, bool tied_embeddings) {
    struct tiny_model tiny = SMALL;
    tiny.shards = shards;
    tiny.tied_embeddings = tied_embeddings;
    return tiny_model_write(&tiny);
}

static void put_extra_shard(const char *directory, const char *tensor) {
    char *header = memory_format("{'%s': {'dtype': 'F32', 'shape': [8], 'data_offsets': [0, 32]}}", tensor);
    tensor_file_put(directory, "extra", header, NULL, 32);
    free(header);
    folder_update_json(directory, INDEX,
                       "{\"weight_map\": {\"a\": \"" FIRST_SHARD "\", \"b\": \"" SECOND_SHARD
                       "\", \"c\": \"extra\"}}");
}

static void the_fingerprint_ignores_sharding(void **state) {
    struct model_info whole = info_of(*state);
    char *sharded = write_small(3, false);
    assert_true(has_fingerprint(sharded, &whole));
    folder_remove(sharded);
}

static void the_fingerprint_covers_the_ends_of_every_tensor(void **state) {
    struct model_info original = info_of(*state);
    struct buffer file = take_file(*state, WEIGHTS);
    size_t start = data_start(&file);
    json_t *header = json_loadb(file.data + sizeof(uint64_t), start - sizeof(uint64_t), 0, NULL);
    assert_int_equal(json_object_size(header), 21);
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (header, name, entry) {
        for (int end = 0; end < 2; end++) {
            json_int_t offset =
                json_integer_value(json_array_get(json_object_get(entry, "data_offsets"), end));
            file.data[start + offset - end] ^= 1;
            folder_put(*state, WEIGHTS, file.data, file.length);
            assert_false(has_fingerprint(*state, &original));
            file.data[start + offset - end] ^= 1;
        }
    }
    json_decref(header);
    buffer_free(&file);
}

static void the_fingerprint_covers_the_arithmetic_of_the_config(void **state) {
    struct model_info before = info_of(*state);
    folder_update_json(*state, "config.json", "{\"transformers_version\": \"5\"}");
    assert_true(has_fingerprint(*state, &before));
    static const char *const changes[] = {"{\"rope_theta\": 500}", "{\"rms_norm_eps\": 0.01}"};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        folder_update_json(*state, "config.json", changes[i]);
        assert_false(has_fingerprint(*state, &before));
        before = info_of(*state);
    }
}

/* Streams in Kafka name them. */
static void the_fingerprint_and_the_checkpoint_are_those_of_earlier_builds(void **state) {
    struct model_settings settings = SETTINGS;
    settings.quantization = QUANTIZATION_FP8;
    struct model_info quantized = {0};
    assert_true(load(&quantized, *state, &settings, &(struct error){0}));
    char text[DIGEST_TEXT_SIZE];
    digest_format(text, &quantized.fingerprint);
    assert_string_equal(text, "8d23f15132c950ea");
    digest_format(text, &quantized.checkpoint);
    assert_string_equal(text, "ea5d313f47122717");
}

static void a_newer_family_has_the_checkpoint_of_earlier_builds(void **state) {
    (void)state;
    char *directory = tiny_model_write(&(struct tiny_model){.recurrent = true});
    struct model_info info = info_of(directory);
    char text[DIGEST_TEXT_SIZE];
    digest_format(text, &info.checkpoint);
    assert_string_equal(text, "e59db5c1d56b802e");
    folder_remove(directory);
}

static struct model_info info_with_long_rope(const char *directory, int positions) {
    struct error error;
    struct model_config config;
    assert_true(model_config_read(&config, DIRECTORY_SOURCE(directory), &error));
    config.default_context = 64;
    config.long_rope = config.ropes[ROPE_GLOBAL];
    config.long_rope.magnitude = 2;
    struct model_settings settings = SETTINGS;
    settings.limits.positions = positions;
    struct backend *backend = cpu_backend_new(&(struct cpu_settings){.threads = 1}, &error);
    struct model *model = model_load(backend, DIRECTORY_SOURCE(directory), &config, &settings, &error);
    struct model_info info = *model_info(model);
    forward_rig_close(model);
    return info;
}

static void long_rope_factors_are_arithmetic_and_a_context_alone_is_not(void **state) {
    struct model_info first = info_with_long_rope(*state, 32);
    struct model_info longer = info_with_long_rope(*state, 64);
    struct model_info scaled = info_with_long_rope(*state, 65);
    assert_memory_equal(&longer.checkpoint, &first.checkpoint, DIGEST_BYTES);
    assert_memory_equal(&scaled.checkpoint, &first.checkpoint, DIGEST_BYTES);
    assert_memory_equal(&longer.arithmetic, &first.arithmetic, DIGEST_BYTES);
    assert_memory_not_equal(&scaled.arithmetic, &first.arithmetic, DIGEST_BYTES);
}

static void tied_embeddings_are_stored_once(void **state) {
    char *tied = write_small(1, true);
    size_t head_bytes = sizeof(uint16_t) * SMALL.vocabulary_size * SMALL.hidden_size;
    assert_int_equal(info_of(tied).weight_bytes + head_bytes, info_of(*state).weight_bytes);
    folder_remove(tied);
}

static void the_estimate_is_a_little_below_the_weights(void **state) {
    (void)state;
    char *directory = tiny_model_write(&(struct tiny_model){0});
    struct model_settings settings = SETTINGS;
    for (; settings.quantization <= QUANTIZATION_FP8; settings.quantization++) {
        struct model_info info = {0};
        struct error error;
        assert_true(load(&info, directory, &settings, &error));
        assert_int_equal(info.quantization, settings.quantization);
        assert_in_range(model_device_bytes(&info.config, &settings), info.weight_bytes * 7 / 8,
                        info.weight_bytes);
    }
    folder_remove(directory);
}

static void tensors_must_match_the_config(void **state) {
    static const char *const cases[][2] = {
        {"{\"num_hidden_layers\": 3}", "tensor model.layers.2.input_layernorm.weight is missing"},
        {"{\"num_hidden_layers\": 1}", "tensor model.layers.1.input_layernorm.weight has no place"},
        {"{\"attention_bias\": true}", "q_proj.bias is missing"},
        {"{\"vocab_size\": 9}", "lm_head.weight has the shape [8, 8] where config.json implies [9, 8]"},
        {"{\"head_dim\": 32}", "q_proj.weight has the shape [16, 8]"},
        {"{\"tie_word_embeddings\": true}", "they differ; set tie_word_embeddings to false"},
    };
    struct buffer config = take_file(*state, "config.json");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        folder_put(*state, "config.json", config.data, config.length);
        folder_update_json(*state, "config.json", cases[i][0]);
        assert_refused(*state, cases[i][1]);
    }
    buffer_free(&config);
}

static void only_known_buffers_may_be_left_over(void **state) {
    struct model_info plain = info_of(*state);
    char *sharded = write_small(2, false);
    put_extra_shard(sharded, "model.layers.1.self_attn.rotary_emb.inv_freq");
    assert_true(has_fingerprint(sharded, &plain));
    put_extra_shard(sharded, "model.layers.1.self_attn.q_norm.weight");
    assert_refused(sharded, "q_norm.weight has no place");
    put_extra_shard(sharded, "model.norm.weight");
    assert_refused(sharded, "is in another shard too");
    folder_remove(sharded);
}

static void settings_are_checked_and_the_pool_is_whole_blocks(void **state) {
    assert_refused_with(*state, &(struct model_settings){SETTINGS.limits, 24}, "--block-size must be");
    assert_refused_with(*state, &(struct model_settings){{8, 0, 32}, 16}, "--max-num-seqs must be");
    assert_refused_with(*state, &(struct model_settings){{8, 2, 1025}, 16}, "must be from 1 to 1024");
    assert_refused_with(*state, &(struct model_settings){SETTINGS.limits, 16, 2047},
                        "--kv-cache-mib at least 1");
    struct model_info info = {0};
    struct error error;
    assert_true(load(&info, *state, &(struct model_settings){SETTINGS.limits, 16, 5000}, &error));
    assert_int_equal(info.block_count, 2);
    assert_int_equal(info.kv_bytes, 4096);
}

static int write_model(void **state) {
    *state = write_small(1, false);
    return 0;
}

#define WITH_A_MODEL(test) cmocka_unit_test_setup_teardown(test, write_model, folder_tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_A_MODEL(the_fingerprint_ignores_sharding),
        WITH_A_MODEL(the_fingerprint_covers_the_ends_of_every_tensor),
        WITH_A_MODEL(the_fingerprint_covers_the_arithmetic_of_the_config),
        WITH_A_MODEL(the_fingerprint_and_the_checkpoint_are_those_of_earlier_builds),
        cmocka_unit_test(a_newer_family_has_the_checkpoint_of_earlier_builds),
        WITH_A_MODEL(long_rope_factors_are_arithmetic_and_a_context_alone_is_not),
        WITH_A_MODEL(tied_embeddings_are_stored_once),
        WITH_A_MODEL(the_estimate_is_a_little_below_the_weights),
        WITH_A_MODEL(tensors_must_match_the_config),
        WITH_A_MODEL(only_known_buffers_may_be_left_over),
        WITH_A_MODEL(settings_are_checked_and_the_pool_is_whole_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
