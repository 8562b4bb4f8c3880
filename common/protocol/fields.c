#include "protocol/fields.h"

#include <stdint.h>

#include "base/memory.h"
#include "protocol/envelope.h"

enum {
    MAX_TOPIC_BYTES = 249,
    MAX_MESSAGES = 10000,
    MAX_VARIABLES = 256,
    MAX_BIASES = 1 << 14,
    MAX_STOP_STRINGS = 256,
    MAX_STOP_TOKENS = 1024,
    MAX_BAD_WORDS = 1024,
    MAX_SALT_BYTES = 1024,
    MAX_TOOLS = 512,
    MAX_EFFORT_BYTES = 32,
    MAX_OPTION_MEMBERS = 32, /* of an object that has a few known ones */
};

const struct field JOB_FIELDS[FIELD_COUNT] = {
    [FIELD_ID] = {"id", KIND_TEXT, "Names the job's stream", 1, MAX_ID_BYTES},
    [FIELD_CUSTOM_ID] = {"custom_id", KIND_TEXT, NULL, 1, MAX_ID_BYTES},
    [FIELD_MODEL] = {"model", KIND_TEXT, "The model to ask", 1, MAX_ID_BYTES},
    [FIELD_REPLY_TOPIC] = {"reply_topic", KIND_TEXT, "The topic for the stream", 1, MAX_TOPIC_BYTES},
    [FIELD_REPLY_PARTITION] = {"reply_partition", KIND_INTEGER, "The partition for the stream", 0, INT32_MAX},
    [FIELD_DEADLINE] = {"deadline", KIND_NUMBER, "Give up at this Unix time, in seconds", 0, 1e11},
    [FIELD_TIMEOUT] = {"timeout", KIND_NUMBER, "Give up this many seconds after the job arrives", 0, 1e9},
    [FIELD_METADATA] = {"metadata", KIND_OBJECT, "Comes back on the last record", 0, MAX_METADATA_BYTES},
    [FIELD_PRIORITY] = {"priority", KIND_TEXT, "interactive, or batch for what capacity is left", 0, 0,
                        KIND_INTEGER,
                        "\"interactive\" (or 0) or \"batch\", since there are only these two levels"},

    [FIELD_MESSAGES] = {"messages", KIND_ARRAY, NULL, 1, MAX_MESSAGES},
    [FIELD_PROMPT] = {"prompt", KIND_TEXT, NULL, 1, MAX_JOB_BYTES, KIND_INTEGERS},
    [FIELD_TOKEN_IDS] = {"token_ids", KIND_INTEGERS, NULL, 1, MAX_JOB_BYTES},
    [FIELD_SYSTEM] = {"system", KIND_TEXT, "A system message to put first", 0, MAX_JOB_BYTES},
    [FIELD_CHAT_TEMPLATE_KWARGS] = {"chat_template_kwargs", KIND_OBJECT, "Variables for the chat template", 0,
                                    MAX_VARIABLES},
    [FIELD_ADD_GENERATION_PROMPT] = {"add_generation_prompt", KIND_BOOLEAN, NULL},
    [FIELD_ADD_SPECIAL_TOKENS] = {"add_special_tokens", KIND_BOOLEAN, NULL},
    [FIELD_CONTINUE_FINAL_MESSAGE] = {"continue_final_message", KIND_BOOLEAN,
                                      "Go on with the last message, in place of answering it"},
    [FIELD_TRUNCATE_PROMPT_TOKENS] = {"truncate_prompt_tokens", KIND_INTEGER,
                                      "Keep this many of the prompt's last tokens; -1 is what fits", -1,
                                      INT32_MAX},
    [FIELD_TRUNCATION] = {"truncation", KIND_TEXT, NULL, 1, MAX_ID_BYTES,
                          .wanted = "\"auto\" or \"disabled\""},
    [FIELD_MAX_TOKENS] = {"max_tokens", KIND_INTEGER, "The most tokens to generate", 0, INT32_MAX},
    [FIELD_MAX_COMPLETION_TOKENS] = {"max_completion_tokens", KIND_INTEGER, NULL, 1, INT32_MAX},
    [FIELD_MAX_NEW_TOKENS] = {"max_new_tokens", KIND_INTEGER, NULL, 1, INT32_MAX},
    [FIELD_MAX_LENGTH] = {"max_length", KIND_INTEGER, "The most tokens, counting the prompt", 1, INT32_MAX},
    [FIELD_MIN_TOKENS] = {"min_tokens", KIND_INTEGER, "Do not stop before this many tokens", 0, INT32_MAX},
    [FIELD_TEMPERATURE] = {"temperature", KIND_NUMBER, "Higher is more random; 0 is greedy", 0, 100},
    [FIELD_TOP_P] = {"top_p", KIND_NUMBER, "Draw from the likeliest tokens with this total probability", 0,
                     1},
    [FIELD_TOP_K] = {"top_k", KIND_INTEGER, "Draw from this many of the likeliest tokens; 0 is all", -1,
                     INT32_MAX},
    [FIELD_MIN_P] = {"min_p", KIND_NUMBER, "Drop tokens below this share of the top probability", 0, 1},
    [FIELD_REPETITION_PENALTY] = {"repetition_penalty", KIND_NUMBER,
                                  "Above 1, discourages tokens of the prompt and the answer", 0.01L, 100},
    [FIELD_PRESENCE_PENALTY] = {"presence_penalty", KIND_NUMBER,
                                "Above 0, discourages tokens that the answer has", -2, 2},
    [FIELD_FREQUENCY_PENALTY] = {"frequency_penalty", KIND_NUMBER,
                                 "Above 0, discourages tokens by how often the answer has them", -2, 2},
    [FIELD_LOGIT_BIAS] = {"logit_bias", KIND_OBJECT, "What to add to logits, by token id: {\"504\": -100}", 0,
                          MAX_BIASES},
    [FIELD_BAD_WORDS] = {"bad_words", KIND_TEXTS, "Never write this word", 0, MAX_BAD_WORDS},
    [FIELD_ALLOWED_TOKEN_IDS] = {"allowed_token_ids", KIND_INTEGERS, "Draw only these tokens", 1,
                                 MAX_LISTED_TOKENS},
    [FIELD_SEED] = {"seed", KIND_INTEGER, "Makes sampling repeatable", INT64_MIN, INT64_MAX},
    [FIELD_N] = {"n", KIND_INTEGER, "How many answers to generate", 1, MAX_CHOICES},
    [FIELD_BEST_OF] = {"best_of", KIND_INTEGER, NULL, 0, MAX_CHOICES},
    [FIELD_STOP] = {"stop", KIND_TEXTS, "Stop at this text", 0, MAX_STOP_STRINGS},
    [FIELD_STOP_TOKEN_IDS] = {"stop_token_ids", KIND_INTEGERS, "Stop at these tokens", 0, MAX_STOP_TOKENS},
    [FIELD_STOP_TOKEN_IDS_HIDDEN] = {"stop_token_ids_hidden", KIND_INTEGERS, NULL, 0, MAX_STOP_TOKENS},
    [FIELD_EOS_TOKEN_IDS] = {"eos_token_ids", KIND_INTEGERS, NULL, 0, MAX_STOP_TOKENS},
    [FIELD_IGNORE_EOS] = {"ignore_eos", KIND_BOOLEAN, "Carry on past the model's end token"},
    [FIELD_INCLUDE_STOP_STR_IN_OUTPUT] = {"include_stop_str_in_output", KIND_BOOLEAN,
                                          "Keep the stop text in the answer"},
    [FIELD_SKIP_SPECIAL_TOKENS] = {"skip_special_tokens", KIND_BOOLEAN,
                                   "Leave special tokens out of the text (on by default)"},
    [FIELD_LOGPROBS] = {"logprobs", KIND_BOOLEAN, "Report each token's log-probability", 0,
                        MAX_LOGPROB_ALTERNATIVES, KIND_INTEGER},
    [FIELD_TOP_LOGPROBS] = {"top_logprobs", KIND_INTEGER, "Report this many alternatives to each token", 0,
                            MAX_LOGPROB_ALTERNATIVES},
    [FIELD_ECHO] = {"echo", KIND_BOOLEAN, "Put the prompt before the answer"},
    [FIELD_PROMPT_LOGPROBS] = {"prompt_logprobs", KIND_INTEGER,
                               "Report each prompt token's log-probability, and N alternatives", 0,
                               MAX_LOGPROB_ALTERNATIVES},
    [FIELD_CACHE_SALT] = {"cache_salt", KIND_TEXT, "Share cached prefixes only with jobs of this salt", 1,
                          MAX_SALT_BYTES},
    [FIELD_STREAM] = {"stream", KIND_BOOLEAN, "Send the answer as it is made (on by default)"},
    [FIELD_PROMPT_USAGE] = {"prompt_usage", KIND_BOOLEAN, NULL},
    [FIELD_TOOLS] = {"tools", KIND_ARRAY, "Functions that the model may call, as in OpenAI's chat API", 0,
                     MAX_TOOLS},
    [FIELD_TOOL_CHOICE] = {"tool_choice", KIND_TEXT, "auto, none, required, or the name of the tool to call",
                           1, MAX_OPTION_MEMBERS, KIND_OBJECT},
    [FIELD_PARALLEL_TOOL_CALLS] = {"parallel_tool_calls", KIND_BOOLEAN,
                                   "Allow several calls in one answer (on by default)"},
    [FIELD_RESPONSE_FORMAT] = {"response_format", KIND_OBJECT,
                               "Answer in JSON: {\"type\": \"json_object\"}, or json_schema", 0,
                               MAX_OPTION_MEMBERS},
    [FIELD_STRUCTURED_OUTPUTS] = {"structured_outputs", KIND_OBJECT,
                                  "Fit a choice, regex or json schema: {\"choice\": [\"yes\", \"no\"]}", 0,
                                  MAX_OPTION_MEMBERS},
    [FIELD_FORCE_THINK] = {"force_think", KIND_BOOLEAN, "Open the answer with <think>"},
    [FIELD_REASONING_EFFORT] = {"reasoning_effort", KIND_TEXT, NULL, 1, MAX_EFFORT_BYTES},
    [FIELD_TASK] = {"task", KIND_TEXT, NULL, 1, MAX_ID_BYTES},
    [FIELD_INPUT] = {"input", KIND_TEXTS, NULL, 1, MAX_TEXTS},
    [FIELD_TOKENS] = {"tokens", KIND_INTEGERS, NULL, 0, MAX_LISTED_TOKENS},
};

const struct ignored_field IGNORED_FIELDS[] = {
    /* OpenAI's */
    {"url", {"\"/v1/chat/completions\"", "\"/v1/completions\"", "\"/chat/completions\"", "\"/completions\""}},
    {"method", {"\"POST\""}},
    {"suffix", {"\"\""}},
    {"functions", {"[]"}},
    {"function_call", {"\"none\"", "\"auto\""}},
    {"modalities", {"[\"text\"]"}},
    {"audio", {"null"}},
    {"verbosity", {"\"low\"", "\"medium\"", "\"high\""}},
    {"moderation", {"null"}},
    {"web_search_options", {"null"}},
    {"user"},
    {"stream_options"},
    {"prediction"},
    {"prompt_cache_key"},
    {"prompt_cache_options"},
    {"prompt_cache_retention"},
    {"safety_identifier"},
    {"service_tier"},
    {"store"},

    /* vLLM's */
    {"prompt_embeds", {"null"}},
    {"guided_json", {"null"}},
    {"guided_regex", {"null"}},
    {"guided_choice", {"null"}},
    {"guided_grammar", {"null"}},
    {"guided_decoding", {"null"}},
    {"structural_tag", {"null"}},
    {"use_beam_search", {"false"}},
    {"logits_processors", {"[]"}},
    {"truncation_side", {"\"left\""}},
    {"chat_template", {"null"}},
    {"documents", {"[]"}},
    {"return_tokens_as_token_ids", {"false"}},
    {"length_penalty"}, /* of beam search alone */
    {"return_token_ids"},
    {"request_id"},

    /* Dynamo's */
    {"annotations"},
    {"mdc_sum"},
    {"estimated_prefix_hit_num_blocks"},
    {"backend_instance_id"},
    {"router_config_override"},
    {"routing"},
    {"dp_rank"},
};

const size_t IGNORED_FIELD_COUNT = COUNT_OF(IGNORED_FIELDS);

const char *const JOB_ADDRESS_FIELDS[] = {"id", "custom_id", "reply_topic", "reply_partition", NULL};

const char SCORE_ROUTE[] = "/v1/score/evaluation";

enum job_task job_task_named(const struct json_slice *name) {
    static const char *const names[] = {
        [TASK_GENERATE] = "generate",     [TASK_SCORE] = "score",   [TASK_TOKENIZE] = "tokenize",
        [TASK_DETOKENIZE] = "detokenize", [TASK_RENDER] = "render",
    };
    enum job_task task = 0;
    while (task < TASK_COUNT && !json_slice_is_word(name, names[task])) {
        task++;
    }
    return task;
}
