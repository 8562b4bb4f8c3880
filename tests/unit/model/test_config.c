#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "model/config.h"
#include "tests/support/tiny_model.h"

static const char SMALLEST[] =
    "{\"model_type\": \"llama\", \"vocab_size\": 100, \"hidden_size\": 128,"
    " \"intermediate_size\": 64, \"num_hidden_layers\": 3, \"num_attention_heads\": 4}";

/* `changes` spells JSON's quotes as apostrophes. */
static bool read_changed(struct model_config *config, const char *directory, const char *changes,
                         struct error *error) {
    char *json = memory_copy_text(changes);
    for (char *quote = strchr(json, '\''); quote; quote = strchr(quote, '\'')) {
        *quote = '"';
    }
    tiny_model_put_file(directory, "config.json", SMALLEST, strlen(SMALLEST));
    tiny_model_update_json(directory, "config.json", json);
    free(json);
    return model_config_read(config, directory, error);
}

static struct model_config read_valid(const char *directory, const char *changes) {
    struct model_config config;
    struct error error;
    if (!read_changed(&config, directory, changes, &error)) {
        fail_msg("%s: %s", changes, error.message);
    }
    return config;
}

static void assert_says(const struct error *error, const char *words) {
    assert_int_equal(error->code, ERROR_SETUP);
    if (!strstr(error->message, words) || strchr(error->message, '\n')) {
        fail_msg("expected one line with \"%s\": %s", words, error->message);
    }
}

static void absent_and_null_settings_take_the_defaults_of_transformers(void **state) {
    struct model_config config = read_valid(*state, "{'head_dim': null, 'rope_scaling': null}");
    assert_int_equal(config.kv_heads, 4);
    assert_int_equal(config.head_size, 32);
    assert_int_equal(config.context_length, 2048);
    assert_true(config.norm_epsilon == 1e-6F);
    assert_true(config.rotary_frequencies[0] == 1);
    assert_true(config.rotary_frequencies[8] == 0.01F);
    assert_false(config.tied_embeddings);
    assert_false(config.attention_bias);
    assert_int_equal(config.dtype, DTYPE_F32);
}

static void both_spellings_give_the_same_config(void **state) {
    struct model_config old = read_valid(*state, "{'torch_dtype': 'float16', 'rope_theta': 256,"
                                                 " 'rope_scaling': {'type': 'linear', 'factor': 4}}");
    struct model_config new =
        read_valid(*state, "{'dtype': 'float16', 'rope_parameters':"
                           " {'rope_type': 'linear', 'factor': 4.0, 'rope_theta': 256.0}}");
    assert_int_equal(old.dtype, DTYPE_F16);
    assert_int_equal(new.dtype, DTYPE_F16);
    assert_true(old.rotary_frequencies[8] == 1.0F / 64);
    assert_memory_equal(old.rotary_frequencies, new.rotary_frequencies, sizeof old.rotary_frequencies);
}

static void what_cannot_run_is_refused_by_name(void **state) {
    static const char *const cases[][2] = {
        {"{'model_type': 'gpt2'}", "model_type \"gpt2\" is not supported; use a model of the Llama"},
        {"{'model_type': null}", "model_type is missing"},
        {"{'architectures': ['LlamaForSequenceClassification']}", "LlamaForSequenceClassification"},
        {"{'quantization_config': {'quant_method': 'awq'}}",
         "quantization_config {\"quant_method\": \"awq\"}"},
        {"{'hidden_act': 'gelu'}", "hidden_act \"gelu\""},
        {"{'mlp_bias': true}", "mlp_bias true"},
        {"{'rope_interleaved': true}", "rope_interleaved true"},
        {"{'rope_scaling': {'type': 'dynamic', 'factor': 2}}", "rope_type \"dynamic\""},
        {"{'rope_parameters': {'rope_type': 'yarn'}}", "rope_type \"yarn\""},
        {"{'rope_parameters': {'full_attention': {}}}", "rope_parameters {\"full_attention\""},
        {"{'rope_scaling': 2}", "rope_scaling 2"},
        {"{'rope_scaling': {'type': 'linear'}}", "linear rotary scaling: factor must be"},
        {"{'rope_scaling': {'rope_type': 'llama3', 'factor': 8}}", "low_freq_factor must be"},
        {"{'rope_scaling': {'type': 'llama3', 'factor': 8, 'low_freq_factor': 4, 'high_freq_factor': 1}}",
         "high_freq_factor must not be below"},
        {"{'partial_rotary_factor': 0.5}", "partial_rotary_factor 0.5"},
        {"{'rope_parameters': {'partial_rotary_factor': 0.5}}", "partial_rotary_factor 0.5"},
        {"{'rope_theta': 0}", "rope_theta must be"},
        {"{'rope_theta': 1e-30}", "rope_theta or the scaling factor is too small"},
        {"{'rms_norm_eps': -1}", "rms_norm_eps must be"},
        {"{'rms_norm_eps': 1e300}", "rms_norm_eps must be"},
        {"{'torch_dtype': 'float8_e4m3fn'}", "torch_dtype \"float8_e4m3fn\""},
        {"{'tie_word_embeddings': 'yes'}", "tie_word_embeddings must be true or false"},
        {"{'vocab_size': null}", "vocab_size must be an integer from 1 to"},
        {"{'vocab_size': 4294967396}", "vocab_size must be"},
        {"{'num_hidden_layers': '3'}", "num_hidden_layers must be"},
        {"{'num_attention_heads': 0}", "num_attention_heads must be"},
        {"{'num_attention_heads': 256}", "head_dim must be"},
        {"{'max_position_embeddings': -1}", "max_position_embeddings must be"},
        {"{'head_dim': 512}", "head_dim must be an integer from 1 to 256"},
        {"{'head_dim': 100}", "head_dim 100 is not supported; use a model where it is a multiple of 16"},
        {"{'hidden_size': 129}", "hidden_size 129"},
        {"{'intermediate_size': 60}", "intermediate_size 60"},
        {"{'num_key_value_heads': 3}", "num_attention_heads 4"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model_config config;
        struct error error;
        if (read_changed(&config, *state, cases[i][0], &error)) {
            fail_msg("accepted %s", cases[i][0]);
        }
        assert_says(&error, "config.json: ");
        assert_says(&error, cases[i][1]);
    }
}

static void a_byte_order_mark_is_skipped(void **state) {
    char *text = memory_format("\xEF\xBB\xBF%s\r\n", SMALLEST);
    tiny_model_put_file(*state, "config.json", text, strlen(text));
    free(text);
    struct model_config config;
    struct error error;
    assert_true(model_config_read(&config, *state, &error));
    assert_int_equal(config.layers, 3);
}

static void a_folder_without_a_config_is_told_what_it_holds(void **state) {
    char *path = memory_format("%s/config.json", (char *)*state);
    assert_int_equal(remove(path), 0);
    free(path);
    struct model_config config;
    struct error error;
    assert_false(model_config_read(&config, *state, &error));
    assert_says(&error, "has no config.json: give --model");
    tiny_model_put_file(*state, "model-q4.gguf", "GGUF", 4);
    assert_false(model_config_read(&config, *state, &error));
    assert_says(&error, "GGUF files are not supported");
}

static int make_folder(void **state) {
    *state = tiny_model_write(&(struct tiny_model){0});
    return 0;
}

static int remove_folder(void **state) {
    tiny_model_remove(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(absent_and_null_settings_take_the_defaults_of_transformers),
        cmocka_unit_test(both_spellings_give_the_same_config),
        cmocka_unit_test(what_cannot_run_is_refused_by_name),
        cmocka_unit_test(a_byte_order_mark_is_skipped),
        cmocka_unit_test(a_folder_without_a_config_is_told_what_it_holds),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
