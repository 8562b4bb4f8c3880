#include "tests/support/tiny_model.h"

#include <assert.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/file.h"
#include "base/memory.h"
#include "tests/support/tensor_file.h"

enum {
    TAPS = 4 /* of a recurrent layer's convolution */
};

static const char *const SPECIAL_TOKENS[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"};

static const char *const MERGES[TINY_TOKENIZER_SIZE - TINY_FIRST_MERGE][2] = {
    {"e", "r"}, {"t", "er"}, {"w", "a"},  {"wa", "ter"},
    {"a", "t"}, {"t", "h"},  {"th", "e"}, {"\u0120", "the"},
};

static const char CHAT_TEMPLATE[] = "{% for message in messages %}"
                                    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
                                    "{% endfor %}"
                                    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/* Takes over `root`. */
static void put_json(const char *directory, const char *name, json_t *root) {
    char *text = json_dumps(root, JSON_INDENT(1));
    assert(text);
    folder_put_text(directory, name, text);
    free(text);
    json_decref(root);
}

static json_t *make_config(const struct tiny_model *tiny) {
    json_t *config =
        json_pack("{ss s[s] ss sf sb sb}", "model_type", "llama", "architectures", "LlamaForCausalLM",
                  "dtype", "bfloat16", "rms_norm_eps", 1e-5, "tie_word_embeddings", tiny->tied_embeddings,
                  "attention_bias", tiny->attention_bias);
    const struct {
        const char *key;
        int value;
    } numbers[] = {
        {"vocab_size", tiny->vocabulary_size},
        {"hidden_size", tiny->hidden_size},
        {"intermediate_size", tiny->intermediate_size},
        {"num_hidden_layers", tiny->layers},
        {"num_attention_heads", tiny->query_heads},
        {"num_key_value_heads", tiny->kv_heads},
        {"head_dim", tiny->head_size},
        {"max_position_embeddings", tiny->context_length},
        {"bos_token_id", TINY_TURN_START},
        {"eos_token_id", TINY_TURN_END},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        json_object_set_new(config, numbers[i].key, json_integer(numbers[i].value));
    }
    if (tiny->window > 0) {
        json_object_update_new(config, json_pack("{ss s[s] si si si}", "model_type", "gemma3_text",
                                                 "architectures", "Gemma3ForCausalLM", "sliding_window",
                                                 tiny->window, "sliding_window_pattern", 3,
                                                 "query_pre_attn_scalar", tiny->head_size));
    }
    if (tiny->recurrent) {
        json_object_update_new(
            config, json_pack("{ss s[s] si sf si si si si si}", "model_type", "qwen3_5_text", "architectures",
                              "Qwen3_5ForCausalLM", "full_attention_interval", 2, "partial_rotary_factor",
                              0.5, "linear_conv_kernel_dim", TAPS, "linear_num_key_heads", tiny->kv_heads,
                              "linear_num_value_heads", tiny->query_heads, "linear_key_head_dim",
                              tiny->head_size, "linear_value_head_dim", tiny->head_size));
    }
    return config;
}

/* Byte-level BPE spells visible Latin-1 bytes as themselves, and the others as U+0100 onwards. */
static void add_byte_tokens(json_t *vocabulary) {
    int next_stand_in = 0x100;
    for (int byte = 0; byte < 256; byte++) {
        bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        utf8proc_uint8_t spelling[5] = {0};
        utf8proc_encode_char(visible ? byte : next_stand_in++, spelling);
        json_object_set_new(vocabulary, (const char *)spelling, json_integer(TINY_FIRST_BYTE + byte));
    }
}

static json_t *make_tokenizer(void) {
    json_t *vocabulary = json_object();
    json_t *added = json_array();
    for (int id = 0; id < TINY_FIRST_BYTE; id++) {
        json_object_set_new(vocabulary, SPECIAL_TOKENS[id], json_integer(id));
        json_array_append_new(added, json_pack("{si ss sb sb sb sb sb}", "id", id, "content",
                                               SPECIAL_TOKENS[id], "special", true, "single_word", false,
                                               "lstrip", false, "rstrip", false, "normalized", false));
    }
    add_byte_tokens(vocabulary);
    json_t *merges = json_array();
    for (int i = 0; i < (int)COUNT_OF(MERGES); i++) {
        char *merged = memory_format("%s%s", MERGES[i][0], MERGES[i][1]);
        json_object_set_new(vocabulary, merged, json_integer(TINY_FIRST_MERGE + i));
        json_array_append_new(merges, json_pack("[ss]", MERGES[i][0], MERGES[i][1]));
        free(merged);
    }
    json_t *byte_level = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                                   "trim_offsets", true, "use_regex", true);
    json_t *model = json_pack("{ss so so}", "type", "BPE", "vocab", vocabulary, "merges", merges);
    return json_pack("{ss so sO so so}", "version", "1.0", "added_tokens", added, "pre_tokenizer", byte_level,
                     "decoder", byte_level, "model", model);
}

struct shard {
    char name[64];
    json_t *header;
    struct buffer data;
};

struct writer {
    const struct tiny_model *tiny;
    struct shard *shards;
    json_t *weight_map;
    unsigned short random[3];
    char prefix[32];
};

/* Values are uniform around `center`, with the standard deviation `spread`. Takes over `shape`. */
static void add_tensor(struct writer *writer, const char *name, json_t *shape, size_t count, double center,
                       double spread) {
    struct shard *shard = &writer->shards[json_object_size(writer->weight_map) % writer->tiny->shards];
    json_int_t start = (json_int_t)shard->data.length;
    for (size_t i = 0; i < count; i++) {
        float value = (float)(center + spread * sqrt(12) * (erand48(writer->random) - 0.5));
        uint16_t halves[2];
        memcpy(halves, &value, sizeof value);
        buffer_append(&shard->data, &halves[1], sizeof halves[1]);
    }
    char *full_name = memory_format("%s%s", writer->prefix, name);
    json_object_set_new(shard->header, full_name,
                        json_pack("{ss so s[II]}", "dtype", "BF16", "shape", shape, "data_offsets", start,
                                  (json_int_t)shard->data.length));
    json_object_set_new(writer->weight_map, full_name, json_string(shard->name));
    free(full_name);
}

/* Its products are larger than its inputs, so attention is sharp and every layer moves the logits. */
static void add_matrix(struct writer *writer, const char *name, int rows, int columns) {
    add_tensor(writer, name, json_pack("[ii]", rows, columns), (size_t)rows * columns, 0,
               1.5 / sqrt(columns));
}

static void add_vector(struct writer *writer, const char *name, int length, double center) {
    add_tensor(writer, name, json_pack("[i]", length), length, center, 0.25);
}

/* It decays slowly, so that a state which has missed a token stays wrong. */
static void add_deltanet(struct writer *writer) {
    const struct tiny_model *tiny = writer->tiny;
    int value_width = tiny->query_heads * tiny->head_size;
    int channels = value_width + 2 * tiny->kv_heads * tiny->head_size;
    add_matrix(writer, "linear_attn.in_proj_qkv.weight", channels, tiny->hidden_size);
    add_matrix(writer, "linear_attn.in_proj_z.weight", value_width, tiny->hidden_size);
    add_matrix(writer, "linear_attn.in_proj_b.weight", tiny->query_heads, tiny->hidden_size);
    add_matrix(writer, "linear_attn.in_proj_a.weight", tiny->query_heads, tiny->hidden_size);
    add_tensor(writer, "linear_attn.conv1d.weight", json_pack("[iii]", channels, 1, TAPS),
               (size_t)channels * TAPS, 0, 0.5);
    add_vector(writer, "linear_attn.dt_bias", tiny->query_heads, 0);
    add_vector(writer, "linear_attn.A_log", tiny->query_heads, -4);
    add_vector(writer, "linear_attn.norm.weight", tiny->head_size, 1);
    add_matrix(writer, "linear_attn.out_proj.weight", tiny->hidden_size, value_width);
}

static void add_layer(struct writer *writer, bool is_recurrent) {
    const struct tiny_model *tiny = writer->tiny;
    int query_width = tiny->query_heads * tiny->head_size;
    int key_width = tiny->kv_heads * tiny->head_size;
    add_vector(writer, "input_layernorm.weight", tiny->hidden_size, 1);
    if (is_recurrent) {
        add_deltanet(writer);
    } else {
        add_matrix(writer, "self_attn.q_proj.weight", (tiny->recurrent ? 2 : 1) * query_width,
                   tiny->hidden_size);
        add_matrix(writer, "self_attn.k_proj.weight", key_width, tiny->hidden_size);
        add_matrix(writer, "self_attn.v_proj.weight", key_width, tiny->hidden_size);
        add_matrix(writer, "self_attn.o_proj.weight", tiny->hidden_size, query_width);
    }
    add_vector(writer, "post_attention_layernorm.weight", tiny->hidden_size, 1);
    add_matrix(writer, "mlp.gate_proj.weight", tiny->intermediate_size, tiny->hidden_size);
    add_matrix(writer, "mlp.up_proj.weight", tiny->intermediate_size, tiny->hidden_size);
    add_matrix(writer, "mlp.down_proj.weight", tiny->hidden_size, tiny->intermediate_size);
    if (tiny->window > 0 || (tiny->recurrent && !is_recurrent)) {
        add_vector(writer, "self_attn.q_norm.weight", tiny->head_size, 0);
        add_vector(writer, "self_attn.k_norm.weight", tiny->head_size, 0);
    }
    if (tiny->window > 0) {
        add_vector(writer, "pre_feedforward_layernorm.weight", tiny->hidden_size, 0);
        add_vector(writer, "post_feedforward_layernorm.weight", tiny->hidden_size, 0);
    }
    if (tiny->attention_bias) {
        add_vector(writer, "self_attn.q_proj.bias", query_width, 0);
        add_vector(writer, "self_attn.k_proj.bias", key_width, 0);
        add_vector(writer, "self_attn.v_proj.bias", key_width, 0);
        add_vector(writer, "self_attn.o_proj.bias", tiny->hidden_size, 0);
    }
}

static void add_tensors(struct writer *writer) {
    const struct tiny_model *tiny = writer->tiny;
    add_matrix(writer, "model.embed_tokens.weight", tiny->vocabulary_size, tiny->hidden_size);
    if (!tiny->tied_embeddings) {
        add_matrix(writer, "lm_head.weight", tiny->vocabulary_size, tiny->hidden_size);
    }
    add_vector(writer, "model.norm.weight", tiny->hidden_size, 1);
    for (int layer = 0; layer < tiny->layers; layer++) {
        snprintf(writer->prefix, sizeof writer->prefix, "model.layers.%d.", layer);
        add_layer(writer, tiny->recurrent && layer % 2 == 0);
    }
}

static void put_shard(const char *directory, struct shard *shard) {
    char *header = json_dumps(shard->header, JSON_COMPACT);
    tensor_file_put(directory, shard->name, header, shard->data.data, shard->data.length);
    free(header);
    buffer_free(&shard->data);
    json_decref(shard->header);
}

static void put_weights(const char *directory, const struct tiny_model *tiny) {
    struct writer writer = {
        .tiny = tiny,
        .shards = memory_new(tiny->shards, sizeof *writer.shards),
        .weight_map = json_object(),
        .random = {tiny->seed >> 32, tiny->seed, tiny->seed >> 16},
    };
    for (int i = 0; i < tiny->shards; i++) {
        struct shard *shard = &writer.shards[i];
        shard->header = json_object();
        if (tiny->shards == 1) {
            snprintf(shard->name, sizeof shard->name, "model.safetensors");
        } else {
            snprintf(shard->name, sizeof shard->name, "model-%05d-of-%05d.safetensors", i + 1, tiny->shards);
        }
    }
    add_tensors(&writer);
    for (int i = 0; i < tiny->shards; i++) {
        put_shard(directory, &writer.shards[i]);
    }
    if (tiny->shards > 1) {
        put_json(directory, "model.safetensors.index.json",
                 json_pack("{sO}", "weight_map", writer.weight_map));
    }
    json_decref(writer.weight_map);
    free(writer.shards);
}

static void set_default(int *size, int fallback) {
    if (*size == 0) {
        *size = fallback;
    }
}

char *tiny_model_write(const struct tiny_model *tiny) {
    struct tiny_model full = *tiny;
    set_default(&full.vocabulary_size, TINY_TOKENIZER_SIZE);
    set_default(&full.hidden_size, 64);
    set_default(&full.intermediate_size, 96);
    set_default(&full.layers, 2);
    set_default(&full.query_heads, 4);
    set_default(&full.kv_heads, 2);
    set_default(&full.head_size, 16);
    set_default(&full.context_length, 1024);
    set_default(&full.shards, 1);

    char *directory = folder_new();
    put_json(directory, "config.json", make_config(&full));
    put_json(directory, "tokenizer.json", make_tokenizer());
    put_json(directory, "tokenizer_config.json",
             json_pack("{ss ss ss}", "chat_template", CHAT_TEMPLATE, "bos_token",
                       SPECIAL_TOKENS[TINY_TURN_START], "eos_token", SPECIAL_TOKENS[TINY_TURN_END]));
    put_weights(directory, &full);
    return directory;
}

bool tiny_model_is_mapped(const char *directory) {
    struct buffer maps = {0};
    struct error error;
    if (!file_read_text(&maps, "/proc/self/maps", &error)) {
        abort();
    }
    bool is_mapped = strstr(maps.data, strrchr(directory, '/'));
    buffer_free(&maps);
    return is_mapped;
}
