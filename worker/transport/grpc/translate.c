#include "transport/grpc/translate.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "protocol/field_values.h"
#include "protocol/json_tree.h"
#include "schemas/backend.pb-c.h"

const char TRANSLATE_ADAPTER_NAME[] = "LoraAdapter";

/* proto3 cannot tell a field that is absent from one that is 0 or empty. */
enum treatment {
    COPY,
    COPY_UNLESS_ZERO,
    PARSE_UNLESS_ZERO, /* it is text that holds JSON */
    PARSE_UNLESS_WORD, /* likewise, or it is a word without quotes */
    REFUSE_UNLESS_ZERO,
    REFUSE_UNLESS_ZERO_OR_ONE,
};

struct rule {
    const char *field;
    enum treatment treatment;
    const char *key;
};

static const struct rule PREDICTION_RULES[] = {
    {"Prompt", COPY_UNLESS_ZERO, "prompt"},
    {"Seed", COPY_UNLESS_ZERO, "seed"},
    {"Tokens", COPY_UNLESS_ZERO, "max_tokens"},
    {"TopK", COPY_UNLESS_ZERO, "top_k"},
    {"TopP", COPY_UNLESS_ZERO, "top_p"},
    {"MinP", COPY, "min_p"},
    {"Temperature", COPY, "temperature"},
    {"Penalty", COPY_UNLESS_ZERO, "repetition_penalty"},
    {"FrequencyPenalty", COPY, "frequency_penalty"},
    {"PresencePenalty", COPY, "presence_penalty"},
    {"StopPrompts", COPY_UNLESS_ZERO, "stop"},
    {"IgnoreEOS", COPY, "ignore_eos"},
    {"LogitBias", PARSE_UNLESS_ZERO, "logit_bias"},
    {"Tools", PARSE_UNLESS_ZERO, "tools"},
    {"ToolChoice", PARSE_UNLESS_WORD, "tool_choice"},
    {"TailFreeSamplingZ", REFUSE_UNLESS_ZERO_OR_ONE},
    {"TypicalP", REFUSE_UNLESS_ZERO_OR_ONE},
    {"Mirostat", REFUSE_UNLESS_ZERO},
    {"NegativePrompt", REFUSE_UNLESS_ZERO},
    {"Images", REFUSE_UNLESS_ZERO},
    {"Videos", REFUSE_UNLESS_ZERO},
    {"Audios", REFUSE_UNLESS_ZERO},
    {"Logprobs", REFUSE_UNLESS_ZERO},
    {"TopLogprobs", REFUSE_UNLESS_ZERO},
};

static const struct rule MESSAGE_RULES[] = {
    {"role", COPY, "role"},
    {"content", COPY, "content"},
    {"name", COPY_UNLESS_ZERO, "name"},
    {"tool_call_id", COPY_UNLESS_ZERO, "tool_call_id"},
    {"reasoning_content", COPY_UNLESS_ZERO, "reasoning_content"},
    {"tool_calls", PARSE_UNLESS_ZERO, "tool_calls"},
};

/* By their keys. Other entries are ignored. */
static const struct rule METADATA_RULES[] = {
    {"response_format", PARSE_UNLESS_ZERO, "response_format"},
    {"structured_outputs", PARSE_UNLESS_ZERO, "structured_outputs"},
    {"chat_template_kwargs", PARSE_UNLESS_ZERO, "chat_template_kwargs"},
    {"reasoning_effort", COPY_UNLESS_ZERO, "reasoning_effort"},
};

static const struct rule LOAD_RULES[] = {
    {"Model", COPY_UNLESS_ZERO, "model"},
    {"Quantization", COPY_UNLESS_ZERO, "quantization"},
    {"GPUMemoryUtilization", COPY_UNLESS_ZERO, "gpu-memory-utilization"},
    {"TrustRemoteCode", COPY_UNLESS_ZERO, "trust-remote-code"},
    {"EnforceEager", COPY_UNLESS_ZERO, "enforce-eager"},
    {"SwapSpace", COPY_UNLESS_ZERO, "swap-space"},
    {"MaxModelLen", COPY_UNLESS_ZERO, "max-model-len"},
    {"TensorParallelSize", COPY_UNLESS_ZERO, "tensor-parallel-size"},
    {"DType", COPY_UNLESS_ZERO, "dtype"},
    {"RopeFreqBase", REFUSE_UNLESS_ZERO},
    {"RopeFreqScale", REFUSE_UNLESS_ZERO_OR_ONE},
    {"Tokenizer", REFUSE_UNLESS_ZERO},
    {"LoraAdapter", COPY_UNLESS_ZERO, "lora-modules"},
    {"LoraScale", REFUSE_UNLESS_ZERO_OR_ONE},
    {"DraftModel", REFUSE_UNLESS_ZERO},
    {"MMProj", REFUSE_UNLESS_ZERO},
    {"RopeScaling", REFUSE_UNLESS_ZERO},
    {"LoraAdapters", REFUSE_UNLESS_ZERO},
    {"EngineArgs", REFUSE_UNLESS_ZERO},
};

static json_t *text_json(const ProtobufCBinaryData *text) {
    return json_stringn(text->len > 0 ? (const char *)text->data : "", text->len);
}

/* As the client's user wrote it: 0.9 and not 0.89999998. */
static json_t *float_json(float value) {
    char *text = memory_format("%g", value);
    double shorter = strtod(text, NULL);
    free(text);
    return json_real((float)shorter == value ? shorter : value);
}

/* NULL for what JSON cannot hold. */
static json_t *item_json(ProtobufCType type, const void *items, size_t index) {
    switch (type) {
    case PROTOBUF_C_TYPE_INT32:
        return json_integer(((const int32_t *)items)[index]);
    case PROTOBUF_C_TYPE_FLOAT:
        return float_json(((const float *)items)[index]);
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(((const protobuf_c_boolean *)items)[index]);
    default:
        return text_json((const ProtobufCBinaryData *)items + index);
    }
}

static json_t *field_json(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    const void *member = (const char *)message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        return item_json(field->type, member, 0);
    }
    size_t count = *(const size_t *)((const char *)message + field->quantifier_offset);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(list, item_json(field->type, *(const void *const *)member, i)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static bool is_zero(const json_t *value) {
    return json_number_value(value) == 0 && json_string_length(value) == 0 && json_array_size(value) == 0 &&
           !json_is_true(value);
}

/* The text is measured before it becomes a tree. The scanner takes only objects, so it is put into one. */
static bool parse_into(json_t *out, const struct rule *rule, const json_t *text, struct error *error) {
    struct buffer wrapped = {0};
    buffer_append_text(&wrapped, "{\"\":");
    buffer_append(&wrapped, json_string_value(text), json_string_length(text));
    buffer_append_text(&wrapped, "}");
    struct json_slice object;
    struct json_slice_cursor member = {.container = &object};
    bool parsed = json_slice_scan_object(&object, wrapped.data, wrapped.length, error) &&
                  object.entries == 1 && json_slice_next(&member);
    if (!parsed) {
        error_set(error, ERROR_INVALID_REQUEST, "%s must hold JSON", rule->field);
    } else if (json_slice_type(&member.value) != JSON_NULL) {
        json_t *tree = NULL;
        parsed = field_read_tree(&tree, &(struct field){rule->field}, &member.value, error);
        json_object_set_new(out, rule->key, tree);
    }
    buffer_free(&wrapped);
    return parsed;
}

static bool is_word(const json_t *text) {
    return isalpha((unsigned char)*json_string_value(text)) && !json_tree_is_word(text, "null");
}

static bool treat(json_t *out, const struct rule *rule, json_t *value, struct error *error) {
    bool is_neutral = rule->treatment == REFUSE_UNLESS_ZERO_OR_ONE && json_number_value(value) == 1;
    if (is_neutral || (rule->treatment != COPY && is_zero(value))) {
        return true;
    }
    if (!rule->key) {
        return error_set(error, ERROR_INVALID_REQUEST, "%s is not supported by this version of Sluice",
                         rule->field);
    }
    if (rule->treatment == PARSE_UNLESS_ZERO || (rule->treatment == PARSE_UNLESS_WORD && !is_word(value))) {
        return parse_into(out, rule, value, error);
    }
    json_object_set(out, rule->key, value);
    return true;
}

static bool apply(json_t *out, const ProtobufCMessage *message, const struct rule *rules, size_t count,
                  struct error *error) {
    bool applied = true;
    for (const struct rule *rule = rules; applied && rule < rules + count; rule++) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(message->descriptor, rule->field);
        json_t *value = field_json(message, field);
        applied = value ? treat(out, rule, value, error)
                        : error_set(error, ERROR_INVALID_REQUEST, "%s must be %s", rule->field,
                                    field->type == PROTOBUF_C_TYPE_FLOAT ? "a finite number" : "UTF-8 text");
        json_decref(value);
    }
    return applied;
}

static bool add_messages(json_t *job, const Backend__PredictOptions *options, struct error *error) {
    if (options->prompt.len > 0) {
        return true;
    }
    if (!options->usetokenizertemplate) {
        return error_set(error, ERROR_INVALID_REQUEST, "give Prompt, or Messages with UseTokenizerTemplate");
    }
    json_t *messages = json_array();
    json_object_set_new(job, "messages", messages);
    for (size_t i = 0; i < options->n_messages; i++) {
        json_t *message = json_object();
        json_array_append_new(messages, message);
        if (!apply(message, &options->messages[i]->base, MESSAGE_RULES, COUNT_OF(MESSAGE_RULES), error)) {
            return error_prefix(error, "Messages[%zu]", i);
        }
    }
    return true;
}

static const struct rule *rule_for_entry(const ProtobufCBinaryData *key) {
    for (const struct rule *rule = METADATA_RULES; rule < METADATA_RULES + COUNT_OF(METADATA_RULES); rule++) {
        if (key->len == strlen(rule->field) && memcmp(key->data, rule->field, key->len) == 0) {
            return rule;
        }
    }
    return NULL;
}

static bool add_metadata(json_t *job, const Backend__PredictOptions *options, struct error *error) {
    bool added = true;
    for (size_t i = 0; added && i < options->n_metadata; i++) {
        const struct rule *rule = rule_for_entry(&options->metadata[i]->key);
        if (rule) {
            json_t *value = text_json(&options->metadata[i]->value);
            added = value ? treat(job, rule, value, error)
                          : error_set(error, ERROR_INVALID_REQUEST, "%s must be UTF-8 text", rule->field);
            json_decref(value);
        }
    }
    return added || error_prefix(error, "Metadata");
}

#define HEX "[0-9a-fA-F]"

/* LocalAI asks for any JSON object by sending this grammar, in GBNF. */
static const char JSON_MODE_GRAMMAR[] =
    "root::=object"
    "value::=object|array|string|number|(\"true\"|\"false\"|\"null\")ws"
    "object::=\"{\"ws(string\":\"wsvalue(\",\"wsstring\":\"wsvalue)*)?\"}\"ws"
    "array::=\"[\"ws(value(\",\"wsvalue)*)?\"]\"ws"
    "string::=\"\\\"\"([^\"\\\\]|\"\\\\\"([\"\\\\/bfnrt]|\"u\"" HEX HEX HEX HEX "))*\"\\\"\"ws"
    "number::=(\"-\"?([0-9]|[1-9][0-9]*))(\".\"[0-9]+)?([eE][-+]?[0-9]+)?ws"
    "ws::=([\\t\\n]ws)?";

/* Whatever its white space and comments. */
static bool is_json_mode(const char *text, size_t length) {
    const char *expected = JSON_MODE_GRAMMAR;
    bool in_comment = false;
    for (size_t i = 0; i < length; i++) {
        in_comment = text[i] == '#' || (in_comment && text[i] != '\n');
        if (!in_comment && !isspace((unsigned char)text[i]) && (!*expected || text[i] != *expected++)) {
            return false;
        }
    }
    return !*expected;
}

/* LocalAI's vLLM back end takes a schema here too. */
static bool add_grammar(json_t *job, const ProtobufCBinaryData *grammar, struct error *error) {
    static const struct rule schema_rule = {"Grammar", PARSE_UNLESS_ZERO, "json"};
    if (grammar->len == 0) {
        return true;
    }
    if (is_json_mode((const char *)grammar->data, grammar->len)) {
        json_object_set_new(job, "response_format", json_pack("{ss}", "type", "json_object"));
        return true;
    }
    json_t *text = text_json(grammar);
    json_t *outputs = json_object();
    json_object_set_new(job, "structured_outputs", outputs);
    bool added =
        text && json_string_value(text)[0] == '{'
            ? parse_into(outputs, &schema_rule, text, error)
            : error_set(error, ERROR_INVALID_REQUEST,
                        "Grammar is not supported, except as LocalAI's for JSON mode, or as a JSON Schema");
    json_decref(text);
    return added;
}

/* LocalAI sends the tools beside a prompt that it has put them in, and finds calls in the answer itself.
 * A call that is demanded stays, to be refused. */
static void drop_rendered_tools(json_t *job) {
    const json_t *choice = json_object_get(job, "tool_choice");
    if (!choice || json_tree_is_word(choice, "auto") || json_tree_is_word(choice, "none")) {
        json_object_del(job, "tools");
    }
}

json_t *translate_prediction(const ProtobufCMessage *options, struct error *error) {
    const Backend__PredictOptions *prediction = (const Backend__PredictOptions *)options;
    json_t *job = json_pack("{s:i, s:f}", "max_tokens", 200, "top_p", 0.9);
    if (!apply(job, options, PREDICTION_RULES, COUNT_OF(PREDICTION_RULES), error) ||
        !add_messages(job, prediction, error) || !add_grammar(job, &prediction->grammar, error) ||
        !add_metadata(job, prediction, error)) {
        json_decref(job);
        return NULL;
    }
    if (prediction->tokens < 0) { /* no limit, to llama.cpp and Ollama */
        json_object_del(job, "max_tokens");
    }
    if (prediction->prompt.len > 0) {
        drop_rendered_tools(job);
    }
    return job;
}

/* LocalAI gives the name from its configuration, and also that name inside its own folder of models. */
static bool resolve_model(json_t *values, const Backend__ModelOptions *options, struct error *error) {
    json_t *file = text_json(&options->modelfile);
    bool named = json_object_get(values, "model");
    if (named && file && file_exists(json_string_value(file))) {
        json_object_set(values, "model", file);
    }
    json_decref(file);
    return named || error_set(error, ERROR_INVALID_REQUEST, "give Model: a folder, a GGUF file or a hub id");
}

static void name_adapter(json_t *values) {
    const char *folder = json_string_value(json_object_get(values, "lora-modules"));
    if (folder) {
        json_object_set_new(values, "lora-modules", json_pack("[s++]", TRANSLATE_ADAPTER_NAME, "=", folder));
    }
}

json_t *translate_load(const ProtobufCMessage *options, struct error *error) {
    json_t *values = json_object();
    if (!apply(values, options, LOAD_RULES, COUNT_OF(LOAD_RULES), error) ||
        !resolve_model(values, (const Backend__ModelOptions *)options, error)) {
        json_decref(values);
        return NULL;
    }
    name_adapter(values);
    return values;
}
