#include "hub/gguf/gguf_tokenizer.h"

#include "base/map.h"
#include "base/memory.h"
#include "base/text.h"
#include "hub/word_patterns.h"
#include "protocol/json_text.h"

#define SPACE_MARK "\xE2\x96\x81"

enum token_type {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
};

enum {
    MAX_TOKEN_BYTES = 1024
};

/* A file keeps only a name for the steps that come before the merges. */
struct pipeline {
    const char *model;       /* tokenizer.ggml.model */
    const char *names[6];    /* tokenizer.ggml.pre; none for a SentencePiece vocabulary, which takes any */
    const char *patterns[3]; /* each splits the pieces of the last */
    bool ignores_merges;
    bool composes; /* NFC */
    /* Unless the file says: */
    bool adds_start;
    bool adds_space;
};

static const struct pipeline PIPELINES[] = {
    {"llama", .adds_start = true, .adds_space = true},
    {"gemma4", .adds_start = true},
    {"gpt2", {"gpt-2", "phi-2"}, {GPT2_WORDS}},
    {"gpt2", {"olmo", "mpt"}, {GPT2_WORDS}, .composes = true},
    {"gpt2", {"smollm", "starcoder", "refact", "command-r"}, {"\\p{N}", GPT2_WORDS}},
    {"gpt2",
     {"llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"},
     {LLAMA3_WORDS},
     true,
     .adds_start = true},
    {"gpt2", {"glm4", "glm5", "smaug-bpe"}, {LLAMA3_WORDS}, true},
    {"gpt2", {"dbrx", "chatglm-bpe"}, {LLAMA3_WORDS}},
    {"gpt2", {"qwen2", "deepseek-r1-qwen"}, {QWEN2_WORDS}, .composes = true},
    {"gpt2", {"qwen35"}, {QWEN3_5_WORDS}, .composes = true},
    {"gpt2", {"gpt-4o", "llama4"}, {GPT4O_WORDS}, true},
    {"gpt2", {"minimax-m2"}, {GPT4O_WORDS}, .composes = true},
    {"gpt2", {"tekken", "pixtral"}, {TEKKEN_WORDS}, true, .adds_start = true},
    {"gpt2", {"kimi-k2"}, {KIMI_WORDS}, true},
    {"gpt2",
     {"deepseek-v3"},
     {"\\p{N}{1,3}", "[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{30ff}]+", DEEPSEEK_V3_WORDS}},
};

/* A file names one or two end tokens, where the checkpoint had more. Its readers are left to know these,
 * whatever their types: the first files of Gemma 4 have <eos> as a normal token. */
static const char *const END_TOKENS[] = {
    "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>",       "<end_of_turn>",
    "<eos>",         "<turn|>",         "<|return|>", "<|call|>",   "<|tool_response>", "[EOS]",
};

static const char *const SAMPLING_KEYS[][2] = {
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
};

struct token {
    struct byte_range text;
    enum token_type type;
    float score;
};

static const char *text_of(const struct gguf_header *header, const char *key) {
    const char *text = json_string_value(json_object_get(header->metadata, key));
    return text ? text : "";
}

static bool flag_of(const struct gguf_header *header, const char *key, bool otherwise) {
    const json_t *value = json_object_get(header->metadata, key);
    return value ? json_is_true(value) : otherwise;
}

/* -1 if the file names none. */
static int token_of(const struct gguf_header *header, const char *key) {
    const json_t *value = json_object_get(header->metadata, key);
    bool exists =
        json_is_integer(value) && (size_t)json_integer_value(value) < header->lists[GGUF_TOKENS].count;
    return exists ? (int)json_integer_value(value) : -1;
}

static const struct pipeline *find_pipeline(const struct gguf_header *header) {
    const char *name = text_of(header, "tokenizer.ggml.pre");
    for (const struct pipeline *pipeline = PIPELINES; pipeline < PIPELINES + COUNT_OF(PIPELINES);
         pipeline++) {
        bool is_named = !pipeline->names[0];
        for (const char *const *own = pipeline->names; *own; own++) {
            is_named |= strcmp(*own, name) == 0;
        }
        if (is_named && strcmp(pipeline->model, text_of(header, "tokenizer.ggml.model")) == 0) {
            return pipeline;
        }
    }
    return NULL;
}

/* For the caller to free. */
static struct token *read_tokens(const struct gguf_header *header) {
    struct cursor texts = {header->lists[GGUF_TOKENS].bytes};
    struct cursor types = {header->lists[GGUF_TOKEN_TYPES].bytes};
    struct cursor scores = {header->lists[GGUF_SCORES].bytes};
    struct token *tokens = memory_new(header->lists[GGUF_TOKENS].count, sizeof *tokens);
    for (size_t id = 0; id < header->lists[GGUF_TOKENS].count; id++) {
        tokens[id].text = gguf_take_string(&texts);
        tokens[id].type = (enum token_type)cursor_number(&types, sizeof(int32_t));
        tokens[id].score = scores.rest.size > 0 ? gguf_take_float(&scores) : 0;
    }
    return tokens;
}

static bool check_strings(const struct gguf_list *list, const char *what, struct error *error) {
    struct cursor cursor = {list->bytes};
    for (size_t i = 0; i < list->count; i++) {
        struct byte_range text = gguf_take_string(&cursor);
        if (text.size > MAX_TOKEN_BYTES * 2 || !text_is_valid(text.data, text.size)) {
            return error_set(error, ERROR_SETUP, "%s %zu is too long, or is not UTF-8", what, i);
        }
    }
    return true;
}

bool gguf_tokenizer_check(const struct gguf_header *header, struct error *error) {
    const struct gguf_list *lists = header->lists;
    if (!find_pipeline(header)) {
        return error_set(
            error, ERROR_SETUP,
            "the tokenizer \"%.40s\" with tokenizer.ggml.pre \"%.40s\" is not supported; use the "
            "checkpoint that the file was made from",
            text_of(header, "tokenizer.ggml.model"), text_of(header, "tokenizer.ggml.pre"));
    }
    if (flag_of(header, "tokenizer.ggml.remove_extra_whitespaces", false)) {
        return error_set(error, ERROR_SETUP, "tokenizer.ggml.remove_extra_whitespaces is not supported");
    }
    size_t count = lists[GGUF_TOKENS].count;
    if (count == 0 || lists[GGUF_TOKEN_TYPES].count != count ||
        (lists[GGUF_MERGES].count == 0 && lists[GGUF_SCORES].count != count)) {
        return error_set(error, ERROR_SETUP,
                         "its tokenizer must have tokens, their types, and merges or scores");
    }
    return check_strings(&lists[GGUF_TOKENS], "token", error) &&
           check_strings(&lists[GGUF_MERGES], "merge", error);
}

/* ---- tokenizer.json ---- */

static void add_comma(struct buffer *out) {
    char last = out->data[out->length - 1];
    buffer_append_text(out, last == '[' || last == '{' ? "" : ",");
}

static void write_merge(struct buffer *out, struct byte_range joined, size_t left_size, size_t gap) {
    add_comma(out);
    buffer_append_text(out, "[");
    json_text_append_string(out, joined.data, left_size);
    buffer_append_text(out, ",");
    json_text_append_string(out, joined.data + left_size + gap, joined.size - left_size - gap);
    buffer_append_text(out, "]");
}

static void write_listed_merges(struct buffer *out, const struct gguf_list *merges) {
    struct cursor cursor = {merges->bytes};
    for (size_t i = 0; i < merges->count; i++) {
        struct byte_range merge = gguf_take_string(&cursor);
        const char *space = memchr(merge.data, ' ', merge.size);
        write_merge(out, merge, space ? (size_t)(space - merge.data) : merge.size, space != NULL);
    }
}

static int compare_scores(const void *left, const void *right) {
    const struct token *a = left;
    const struct token *b = right;
    int by_score = (a->score < b->score) - (a->score > b->score);
    return by_score != 0 ? by_score : (a->text.data > b->text.data) - (a->text.data < b->text.data);
}

/* SentencePiece joins the two neighbours that make the token of the best score. So each way to cut a token
 * into two others is a merge. Sorts `tokens`. */
static void write_scored_merges(struct buffer *out, struct token *tokens, size_t count) {
    qsort(tokens, count, sizeof *tokens, compare_scores);
    struct map normal = {0};
    for (struct token *token = tokens; token < tokens + count; token++) {
        if (token->type == TOKEN_NORMAL) {
            map_put(&normal, token->text.data, token->text.size, token);
        }
    }
    for (const struct token *token = tokens; token < tokens + count; token++) {
        struct byte_range text = token->text;
        for (size_t left = text.size; token->type == TOKEN_NORMAL && left-- > 1;) {
            if (map_get(&normal, text.data, left) && map_get(&normal, text.data + left, text.size - left)) {
                write_merge(out, text, left, 0);
            }
        }
    }
    map_free(&normal, NULL);
}

static void write_vocabulary(struct buffer *out, const struct token *tokens, size_t count) {
    for (size_t id = 0; id < count; id++) {
        if (tokens[id].type != TOKEN_UNUSED && tokens[id].text.size > 0) {
            add_comma(out);
            json_text_append_string(out, tokens[id].text.data, tokens[id].text.size);
            buffer_format(out, ":%zu", id);
        }
    }
}

static bool is_phi3(const struct gguf_header *header) {
    return strcmp(text_of(header, "general.architecture"), "phi3") == 0;
}

static json_t *added_tokens(const struct gguf_header *header, const struct token *tokens) {
    /* Phi-3's markers swallow the spaces after them, which the file does not say. */
    bool strips = is_phi3(header) && !find_pipeline(header)->patterns[0];
    json_t *list = json_array();
    for (size_t id = 0; id < header->lists[GGUF_TOKENS].count; id++) {
        const struct token *token = &tokens[id];
        if (token->type >= TOKEN_UNKNOWN && token->type <= TOKEN_USER_DEFINED && token->text.size > 0) {
            bool is_stripped = strips && token->text.size > 2 && memcmp(token->text.data, "<|", 2) == 0 &&
                               !byte_range_is(token->text, "<|endoftext|>");
            json_array_append_new(list, json_pack("{sI, ss%, sb, sb, sb}", "id", (json_int_t)id, "content",
                                                  token->text.data, token->text.size, "special",
                                                  token->type != TOKEN_USER_DEFINED, "normalized", false,
                                                  "rstrip", is_stripped));
        }
    }
    return list;
}

static json_t *step(const char *type) {
    return json_pack("{ss}", "type", type);
}

static json_t *sequence(const char *key, json_t *steps) {
    return json_pack("{ss, so}", "type", "Sequence", key, steps);
}

static json_t *replace(const char *from, const char *to) {
    return json_pack("{ss, s{ss}, ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

static json_t *byte_level_steps(const struct pipeline *pipeline) {
    json_t *splits = json_array();
    for (size_t i = 0; i < COUNT_OF(pipeline->patterns) && pipeline->patterns[i]; i++) {
        json_array_append_new(splits, json_pack("{ss, s{ss}, ss}", "type", "Split", "pattern", "Regex",
                                                pipeline->patterns[i], "behavior", "Isolated"));
    }
    json_array_append_new(splits, json_pack("{ss, sb, sb}", "type", "ByteLevel", "add_prefix_space", false,
                                            "use_regex", false));
    return json_pack("{so*, so, so}", "normalizer", pipeline->composes ? step("NFC") : NULL, "pre_tokenizer",
                     sequence("pretokenizers", splits), "decoder", step("ByteLevel"));
}

static json_t *sentencepiece_steps(bool adds_space) {
    json_t *prepend = adds_space ? json_pack("{ss, ss}", "type", "Prepend", "prepend", SPACE_MARK) : NULL;
    json_t *strip =
        adds_space ? json_pack("{ss, ss, si, si}", "type", "Strip", "content", " ", "start", 1, "stop", 0)
                   : NULL;
    return json_pack("{so, so}", "normalizer",
                     sequence("normalizers", json_pack("[o*o]", prepend, replace(" ", SPACE_MARK))),
                     "decoder",
                     sequence("decoders", json_pack("[oooo*]", replace(SPACE_MARK, " "), step("ByteFallback"),
                                                    step("Fuse"), strip)));
}

static void add_marker(json_t *postprocessor, const char *name, int id) {
    if (id >= 0) {
        json_array_append_new(json_object_get(postprocessor, "single"),
                              json_pack("{s{ss}}", "SpecialToken", "id", name));
        json_object_set_new(json_object_get(postprocessor, "special_tokens"), name,
                            json_pack("{s[i]}", "ids", id));
    }
}

static json_t *postprocessor_of(const struct gguf_header *header, const struct pipeline *pipeline) {
    json_t *postprocessor =
        json_pack("{ss, s[], s{}}", "type", "TemplateProcessing", "single", "special_tokens");
    if (flag_of(header, "tokenizer.ggml.add_bos_token", pipeline->adds_start)) {
        add_marker(postprocessor, "start", token_of(header, "tokenizer.ggml.bos_token_id"));
    }
    json_array_append_new(json_object_get(postprocessor, "single"), json_pack("{s{}}", "Sequence"));
    if (flag_of(header, "tokenizer.ggml.add_eos_token", false)) {
        add_marker(postprocessor, "end", token_of(header, "tokenizer.ggml.eos_token_id"));
    }
    return postprocessor;
}

void gguf_tokenizer_write(struct buffer *out, const struct gguf_header *header) {
    const struct pipeline *pipeline = find_pipeline(header);
    bool is_byte_level = pipeline->patterns[0];
    size_t count = header->lists[GGUF_TOKENS].count;
    struct token *tokens = read_tokens(header);
    json_t *settings =
        is_byte_level
            ? byte_level_steps(pipeline)
            : sentencepiece_steps(flag_of(header, "tokenizer.ggml.add_space_prefix", pipeline->adds_space));
    json_object_set_new(settings, "added_tokens", added_tokens(header, tokens));
    json_object_set_new(settings, "post_processor", postprocessor_of(header, pipeline));
    json_text_append(out, settings);
    json_decref(settings);

    buffer_truncate(out, out->length - strlen("}"));
    buffer_format(out, ",\"model\":{\"type\":\"BPE\",\"byte_fallback\":%s,\"ignore_merges\":%s,\"vocab\":{",
                  is_byte_level ? "false" : "true", pipeline->ignores_merges ? "true" : "false");
    write_vocabulary(out, tokens, count);
    buffer_append_text(out, "},\"merges\":[");
    if (header->lists[GGUF_MERGES].count > 0) {
        write_listed_merges(out, &header->lists[GGUF_MERGES]);
    } else {
        write_scored_merges(out, tokens, count);
    }
    buffer_append_text(out, "]}}");
    free(tokens);
}

/* ---- The other documents. ---- */

json_t *gguf_tokenizer_config(const struct gguf_header *header) {
    static const char *const NAMED[][2] = {
        {"tokenizer.ggml.bos_token_id", "bos_token"},
        {"tokenizer.ggml.eos_token_id", "eos_token"},
        {"tokenizer.ggml.unknown_token_id", "unk_token"},
        {"tokenizer.ggml.padding_token_id", "pad_token"},
    };
    json_t *config = json_pack("{ss}", "tokenizer_class", "PreTrainedTokenizerFast");
    struct token *tokens = read_tokens(header);
    for (size_t i = 0; i < COUNT_OF(NAMED); i++) {
        int id = token_of(header, NAMED[i][0]);
        /* A null keeps a tokenizer class from adding a token of its own. */
        json_object_set_new(config, NAMED[i][1],
                            id < 0 ? json_null() : json_stringn(tokens[id].text.data, tokens[id].text.size));
    }
    free(tokens);
    return config;
}

static bool ends_answers(const struct gguf_header *header, const struct token *token) {
    /* In gpt-oss, the same spelling ends only a part of an answer. */
    bool ends = is_phi3(header) && byte_range_is(token->text, "<|end|>");
    for (size_t i = 0; i < COUNT_OF(END_TOKENS); i++) {
        ends |= byte_range_is(token->text, END_TOKENS[i]);
    }
    return ends;
}

json_t *gguf_generation_config(const struct gguf_header *header) {
    const int named[] = {
        token_of(header, "tokenizer.ggml.eos_token_id"),
        token_of(header, "tokenizer.ggml.eot_token_id"),
        token_of(header, "tokenizer.ggml.eom_token_id"),
    };
    json_t *ends = json_array();
    struct token *tokens = read_tokens(header);
    for (int id = 0; id < (int)header->lists[GGUF_TOKENS].count; id++) {
        if (id == named[0] || id == named[1] || id == named[2] || ends_answers(header, &tokens[id])) {
            json_array_append_new(ends, json_integer(id));
        }
    }
    free(tokens);
    json_t *config = json_pack("{so}", "eos_token_id", ends);
    for (size_t i = 0; i < COUNT_OF(SAMPLING_KEYS); i++) {
        json_object_set(config, SAMPLING_KEYS[i][1], json_object_get(header->metadata, SAMPLING_KEYS[i][0]));
    }
    return config;
}
