#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/layers/layers.h"
#include "tests/support/folder.h"
#include "tests/support/job_text.h"

static const char SMALLEST[] =
    "{\"model_type\": \"llama\", \"vocab_size\": 100, \"hidden_size\": 128,"
    " \"intermediate_size\": 64, \"num_hidden_layers\": 3, \"num_attention_heads\": 4}";

/* `changes` spells JSON's quotes as apostrophes. */
static bool read_changed(struct model_config *config, const char *directory, const char *changes,
                         struct error *error) {
    char *json = job_text(changes);
    folder_put_text(directory, "config.json", SMALLEST);
    folder_update_json(directory, "config.json", json);
    free(json);
    return model_config_read(config, DIRECTORY_SOURCE(directory), error);
}

static struct model_config read_valid(const char *directory, const char *changes) {
    struct model_config config;
    struct error error;
    if (!read_changed(&config, directory, changes, &error)) {
        fail_msg("%s: %s", changes, error.message);
    }
    return config;
}

static void assert_one_line_says(const struct error *error, const char *words) {
    job_text_assert_error(error, ERROR_SETUP, words);
    assert_null(strchr(error->message, '\n'));
}

static void absent_and_null_settings_take_the_defaults_of_transformers(void **state) {
    struct model_config config = read_valid(*state, "{'head_dim': null, 'rope_scaling': null}");
    assert_int_equal(config.layers->mixer.kv_heads, 4);
    assert_int_equal(config.layers->mixer.head_size, 32);
    assert_int_equal(config.context_length, 2048);
    assert_true(config.norm_epsilon == 1e-6F);
    assert_true(config.ropes->frequencies[0] == 1);
    assert_true(config.ropes->frequencies[8] == 0.01F);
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
    assert_true(old.ropes->frequencies[8] == 1.0F / 64);
    assert_memory_equal(old.ropes->frequencies, new.ropes->frequencies, sizeof old.ropes->frequencies);
}

static void a_config_with_both_spellings_keeps_its_theta(void **state) {
    static const char *const cases[] = {
        "{'rope_parameters': {'rope_theta': 256}, 'rope_scaling': {}}",
        "{'rope_parameters': {'rope_theta': 256}, 'rope_scaling': {'rope_theta': 256.0}}",
        "{'rope_parameters': {'rope_theta': 256}, 'rope_scaling': {'type': 'default'}, 'rope_theta': 256}",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(read_valid(*state, cases[i]).ropes->frequencies[8] == 1.0F / 16);
    }
}

static void what_cannot_run_is_refused_by_name(void **state) {
    static const char *const cases[][2] = {
        {"{'model_type': 'bert'}", "model_type \"bert\" is not supported; docs/models.md lists"},
        {"{'model_type': null}", "model_type is missing"},
        {"{'architectures': ['LlamaForTokenClassification']}", "LlamaForTokenClassification"},
        {"{'quantization': {'bits': 4}}", "quantization {\"bits\": 4}"},
        {"{'hidden_act': 'gelu'}", "hidden_act \"gelu\""},
        {"{'mlp_bias': true}", "mlp_bias true"},
        {"{'rope_interleaved': true}", "rope_interleaved true"},
        {"{'rope_scaling': {'type': 'dynamic', 'factor': 2}}", "rope_type \"dynamic\""},
        {"{'rope_parameters': {'rope_type': 'longrope'}}", "rope_type \"longrope\""},
        {"{'rope_parameters': {'full_attention': {}}}", "rope_parameters {\"full_attention\""},
        {"{'rope_parameters': {'rope_theta': 1e6}, 'rope_scaling': {'type': 'yarn', 'factor': 4}}",
         "rope_scaling hides rope_parameters and its rope_theta"},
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
        {"{'head_dim': 528}", "head_dim must be an integer from 1 to 512"},
        {"{'head_dim': 100}", "head_dim 100 is not supported; use a model where it is a multiple of 16"},
        {"{'hidden_size': 129}", "hidden_size 129"},
        {"{'intermediate_size': 60}", "intermediate_size 60"},
        {"{'num_key_value_heads': 3}", "num_attention_heads 4"},
        {"{'model_type': 'deepseek_v3', 'rope_scaling': {'type': 'yarn', 'factor': 2, 'mscale_all_dim': "
         "1e30}}",
         "too large for f32"},
        {"{'rope_scaling': {'type': 'yarn', 'factor': 2, 'beta_fast': -1}}",
         "yarn rotary scaling: beta_fast"},
        {"{'architectures': ['LlamaForSequenceClassification'], 'id2label': {}}", "num_labels must be"},
        {"{'model_type': 'mistral', 'num_key_value_heads': 4, 'sliding_window': 0}",
         "sliding_window must be"},
        {"{'model_type': 'qwen2', 'num_key_value_heads': 4, 'layer_types': []}", "each of the 3 layers"},
        {"{'model_type': 'qwen3', 'num_key_value_heads': 4, 'num_hidden_layers': 1, 'layer_types': "
         "['linear']}",
         "layer_types \"linear\""},
        {"{'model_type': 'qwen3', 'num_key_value_heads': 4, 'num_hidden_layers': 1,"
         " 'layer_types': ['sliding_attention']}",
         "there is no sliding_window"},
        {"{'model_type': 'qwen3_vl', 'text_config': {'model_type': 'llama'}}",
         "text_config's model_type \"llama\""},
        {"{'model_type': 'granite', 'architectures': ['GraniteModel']}", "use a GraniteForCausalLM"},
        {"{'model_type': 'granite', 'residual_multiplier': 0}", "residual_multiplier must be"},
        {"{'model_type': 'smollm3', 'use_sliding_window': true}", "use_sliding_window true"},
        {"{'model_type': 'deepseek_v4', 'hc_mult': 8}", "hc_mult must be an integer from 1 to 4"},
        {"{'model_type': 'qwen4_moe_text', 'ple_layer_ids': [1]}", "needs an eos_token_id"},
        {"{'model_type': 'qwen4_moe_text', 'ple_layer_ids': [1], 'ngram_size': 1}", "ngram_size 1"},
        {"{'model_type': 'gemma3'}", "text_config must be an object"},
        {"{'model_type': 'gemma3', 'text_config': {'model_type': 'gemma2'}}", "model_type \"gemma2\""},
        {"{'model_type': 'gemma3_text', 'final_logit_softcapping': 30}", "final_logit_softcapping 30"},
        {"{'model_type': 'gemma3_text', 'attn_logit_softcapping': 50}", "attn_logit_softcapping 50"},
        {"{'model_type': 'gemma3_text', 'use_bidirectional_attention': true}", "use_bidirectional_attention"},
        {"{'model_type': 'gemma3_text', 'sliding_window': null}", "there is no sliding_window"},
        {"{'model_type': 'gemma3_text', 'rope_parameters': {'rope_theta': 9}}", "only full_attention and"},
        {"{'model_type': 'phi3', 'partial_rotary_factor': 0.4}", "a multiple of 8 elements"},
        {"{'model_type': 'phi3', 'rope_scaling': {'type': 'su', 'short_factor': [1]}}",
         "a list of 16 numbers"},
        {"{'model_type': 'phi3', 'rope_scaling': {'type': 'linear', 'factor': 2}}", "rope_type \"linear\""},
        {"{'model_type': 'opt', 'do_layer_norm_before': false}", "do_layer_norm_before false"},
        {"{'model_type': 'opt', 'word_embed_proj_dim': 64}", "word_embed_proj_dim 64"},
        {"{'model_type': 'opt', 'activation_function': 'gelu'}", "activation_function \"gelu\""},
        {"{'model_type': 'gpt2', 'scale_attn_by_inverse_layer_idx': true}",
         "scale_attn_by_inverse_layer_idx"},
        {"{'model_type': 'qwen3_moe', 'num_experts': 4}",
         "num_experts_per_tok must be an integer from 1 to 4"},
        {"{'model_type': 'qwen3_moe', 'num_experts': 513}", "num_experts must be an integer from 1 to 512"},
        {"{'model_type': 'qwen3_moe', 'mlp_only_layers': ['1']}", "mlp_only_layers must be"},
        {"{'model_type': 'deepseek_v2', 'norm_topk_prob': true}", "norm_topk_prob true"},
        {"{'model_type': 'deepseek_v2', 'topk_method': 'noaux_tc'}", "topk_method \"noaux_tc\""},
        {"{'model_type': 'deepseek_v3', 'rope_interleave': false}", "rope_interleave false"},
        {"{'model_type': 'deepseek_v3', 'kv_lora_rank': 528}",
         "kv_lora_rank must be an integer from 1 to 512"},
        {"{'model_type': 'deepseek_v3', 'first_k_dense_replace': 0, 'n_group': 7}", "n_group 7 does not"},
        {"{'model_type': 'deepseek_v3', 'first_k_dense_replace': 0, 'n_group': 128, 'topk_group': 3}",
         "more than topk_group groups have"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model_config config;
        struct error error;
        if (read_changed(&config, *state, cases[i][0], &error)) {
            fail_msg("accepted %s", cases[i][0]);
        }
        assert_one_line_says(&error, "config.json: ");
        assert_one_line_says(&error, cases[i][1]);
    }
}

static void a_family_ignores_the_settings_of_others(void **state) {
    struct model_config config =
        read_valid(*state, "{'sliding_window': 8, 'num_experts': 4, 'kv_lora_rank': 16}");
    assert_int_equal(config.layers->mixer.window, 0);
    assert_int_equal(config.gating.experts, 0);
    assert_int_equal(config.layers->mixer.mla.kv_rank, 0);
}

static void each_layer_has_its_own_description(void **state) {
    struct model_config config =
        read_valid(*state, "{'model_type': 'qwen3_moe', 'architectures': null, 'num_hidden_layers': 2,"
                           "'intermediate_size': 48, 'moe_intermediate_size': 16, 'mlp_only_layers': [1]}");
    assert_int_equal(config.layers[0].mlp.kind, MLP_MOE);
    assert_int_equal(config.layers[0].mlp.expert_size, 16);
    assert_int_equal(config.layers[0].mlp.size, 0);
    assert_int_equal(config.layers[1].mlp.kind, MLP_DENSE);
    assert_int_equal(config.layers[1].mlp.size, 48);

    config = read_valid(*state, "{'model_type': 'gemma3_text', 'architectures': null, 'num_hidden_layers': 2,"
                                "'sliding_window': 8, 'sliding_window_pattern': 2}");
    assert_int_equal(model_config_window(&config, 0), 8);
    assert_int_equal(config.layers[0].mixer.rope, ROPE_LOCAL);
    assert_int_equal(model_config_window(&config, 1), 0);
    assert_int_equal(config.layers[1].mixer.rope, ROPE_GLOBAL);
}

/* No family reads a setting that would describe it, so the test makes one. */
static void mla_with_a_window_is_refused(void **state) {
    struct error error;
    struct model_config config = read_valid(*state, "{'model_type': 'deepseek_v3'}");
    json_t *settings = json_pack("{si}", "sliding_window", 8);
    assert_false(layers_read(&config, settings, &error));
    assert_one_line_says(&error, "MLA with a sliding window");
    json_decref(settings);
}

/* A source with no files, whose `path` is the text of its config. */
static bool has_only_a_config(const struct checkpoint_source *source, const char *name) {
    (void)source;
    return strcmp(name, FILE_CONFIG) == 0;
}

static char *locate_in_one_file(const struct checkpoint_source *source, const char *name) {
    (void)source;
    (void)name;
    return strdup("all.in.one");
}

static json_t *parse_the_path(const struct checkpoint_source *source, const char *name, size_t flags,
                              struct error *error) {
    (void)name;
    (void)error;
    return json_loads(source->path, flags, NULL);
}

static void a_source_needs_no_folder_and_errors_name_its_file(void **state) {
    (void)state;
    const struct checkpoint_source_ops ops = {
        .has = has_only_a_config, .locate = locate_in_one_file, .read_json = parse_the_path};
    struct checkpoint_source source = {&ops, "{\"model_type\": \"gpt2\"}"};
    struct model_config config;
    struct error error;
    assert_true(model_config_read(&config, &source, &error));
    assert_int_equal(config.layer_count, 12);
    source.path = "{\"model_type\": \"gpt2\", \"n_layer\": 0}";
    assert_false(model_config_read(&config, &source, &error));
    assert_one_line_says(&error, "all.in.one: num_hidden_layers must be");
}

static void the_pad_token_is_that_of_transformers(void **state) {
    static const struct {
        const char *changes;
        int pad_token;
    } cases[] = {
        {"{}", -1},
        {"{'pad_token_id': 7}", 7},
        {"{'pad_token_id': -1}", -1},
        {"{'pad_token_id': 4294967303}", -1},
        {"{'model_type': 'opt'}", 1},
        {"{'model_type': 'gemma3', 'pad_token_id': 7, 'text_config': {}}", 0},
        {"{'model_type': 'gemma3', 'text_config': {'pad_token_id': 5}}", 5},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(read_valid(*state, cases[i].changes).pad_token, cases[i].pad_token);
    }
}

static void a_scaling_sets_the_contexts(void **state) {
    static const struct {
        const char *changes;
        int default_context;
        int context_length;
    } cases[] = {
        {"{'rope_scaling': {'type': 'linear', 'factor': 4}}", 2048, 8192},
        {"{'rope_scaling': {'type': 'yarn', 'factor': 4}}", 8192, 8192},
        {"{'rope_scaling': {'type': 'yarn', 'factor': 4, 'original_max_position_embeddings': 512}}", 2048,
         2048},
        {"{'rope_scaling': {'type': 'yarn', 'factor': 1e30}}", MAX_CONTEXT, MAX_CONTEXT},
        {"{'model_type': 'gemma3_text', 'rope_scaling': {'type': 'linear', 'factor': 8}}", 131072, 131072},
        {"{'model_type': 'phi3', 'max_position_embeddings': 131072, 'partial_rotary_factor': 0.25, "
         "'rope_scaling':"
         " {'type': 'longrope', 'short_factor': [1, 1, 1, 1], 'long_factor': [1, 2, 3, 4]}}",
         4096, 131072},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct model_config config = read_valid(*state, cases[i].changes);
        assert_int_equal(config.default_context, cases[i].default_context);
        assert_int_equal(config.context_length, cases[i].context_length);
    }
}

static void a_byte_order_mark_is_skipped(void **state) {
    char *text = memory_format("\xEF\xBB\xBF%s\r\n", SMALLEST);
    folder_put_text(*state, "config.json", text);
    free(text);
    struct model_config config;
    struct error error;
    assert_true(model_config_read(&config, DIRECTORY_SOURCE(*state), &error));
    assert_int_equal(config.layer_count, 3);
}

static void a_folder_without_a_config_is_told_what_it_holds(void **state) {
    struct model_config config;
    struct error error;
    assert_false(model_config_read(&config, DIRECTORY_SOURCE(*state), &error));
    assert_one_line_says(&error, "has no config.json: give --model");
    folder_put(*state, "model-q4.gguf", "GGUF", 4);
    assert_false(model_config_read(&config, DIRECTORY_SOURCE(*state), &error));
    assert_one_line_says(&error, "give --model the GGUF file itself");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(absent_and_null_settings_take_the_defaults_of_transformers),
        IN_A_FOLDER(both_spellings_give_the_same_config),
        IN_A_FOLDER(a_config_with_both_spellings_keeps_its_theta),
        IN_A_FOLDER(what_cannot_run_is_refused_by_name),
        IN_A_FOLDER(a_family_ignores_the_settings_of_others),
        IN_A_FOLDER(each_layer_has_its_own_description),
        IN_A_FOLDER(mla_with_a_window_is_refused),
        IN_A_FOLDER(a_source_needs_no_folder_and_errors_name_its_file),
        IN_A_FOLDER(the_pad_token_is_that_of_transformers),
        IN_A_FOLDER(a_scaling_sets_the_contexts),
        IN_A_FOLDER(a_byte_order_mark_is_skipped),
        IN_A_FOLDER(a_folder_without_a_config_is_told_what_it_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
