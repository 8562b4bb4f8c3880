#include "answer/call_forms.h"

#include <string.h>

#define SPACE FORM_SPACE

static const struct call_members NAMED = {"name", "arguments", "{\"name\": \"", "}"};
#define THEN_ARGUMENTS "\", \"arguments\":"

static const struct call_members INDENTED = {"name", "arguments", "{" SPACE "\"name\": \"", SPACE "}"};
static const struct call_members MISTRAL = {"name", "arguments", "{\"name\": \"",
                                            FORM_OPTIONAL(", \"id\": \"" FORM_ID "\"") "}"};
static const struct call_members COHERE = {"tool_name", "parameters",
                                           "{\"tool_call_id\": \"" FORM_NUMBER "\", \"tool_name\": \"", "}"};
static const struct call_members INKLING = {"name", "args", "{\"name\":\"", "}"};

/* Where no marker has told a call from text, the model has to be free to begin it in its own way. */
#define LLAMA_TYPE FORM_OPTIONAL("\"type\":" SPACE "\"function\"," SPACE)
static const struct call_members LLAMA = {"name", "parameters",
                                          SPACE "{" SPACE LLAMA_TYPE "\"name\":" SPACE "\"", "}"};

/* A JSON list of calls between two markers. */
#define LISTED(begin, end)                                                                                   \
    .markers = {begin, end}, .opening = begin "[", .members = &NAMED, .infix = THEN_ARGUMENTS,               \
    .closing = "", .separator = ", ", .ending = "]" end

#define CALLS_BEGIN "<｜tool▁calls▁begin｜>"
#define CALLS_END "<｜tool▁calls▁end｜>"
#define CALL_BEGIN "<｜tool▁call▁begin｜>"
#define CALL_END "<｜tool▁call▁end｜>"
#define CALL_SEPARATOR "<｜tool▁sep｜>"

/* Each tag's name follows `prefix`. */
#define INVOKE(prefix) "<" prefix "invoke name=\""
#define PARAMETERS(prefix, ...)                                                                              \
    { "<" prefix "parameter name=\"", __VA_ARGS__, "</" prefix "parameter>" }
#define DSML(prefix, block)                                                                                  \
    .markers = {"｜DSML｜"}, .opening = SPACE "<" prefix block ">\n" INVOKE(prefix), .infix = "\">",         \
    .closing = "</" prefix "invoke>", .separator = "\n" INVOKE(prefix), .ending = "\n</" prefix block ">",   \
    .syntax = ARGUMENTS_TAGGED, .tags = PARAMETERS(prefix, "\" string=\"false\">", "\" string=\"true\">")

#define FUNCTION_TAGS(call, newline)                                                                         \
    .markers = {"<" call ">", "</" call ">"},                                                                \
    .opening = SPACE "<" call ">\n<function=", .short_opening = "<function=", .infix = ">",                  \
    .closing = "</function>",                                                                                \
    .separator = "\n</" call ">" SPACE "<" call ">\n<function=", .ending = "\n</" call ">" SPACE,            \
    .syntax = ARGUMENTS_TAGGED, .tags = {"<parameter=", ">" newline, NULL, newline "</parameter>"},          \
    .python_values = true

#define KEY_AND_VALUE(suffix)                                                                                \
    {                                                                                                        \
        "<arg_key" suffix ">", "</arg_key" suffix ">" SPACE "<arg_value" suffix ">", NULL,                   \
            "</arg_value" suffix ">"                                                                         \
    }
#define HY ":opensource"

#define HARMONY_CHANNEL FORM_ONE_OF("<|channel|>commentary" FORM_OR "<|channel|>analysis" FORM_OR)
#define HARMONY_TYPE FORM_ONE_OF(" <|constrain|>json" FORM_OR " json" FORM_OR)
#define MUSE_CALL " to=" FORM_NAME "<|message|><atem:function_calls>\n" INVOKE("atem:")
#define INKLING_CALL FORM_NAME "<|content_invoke_tool_json|>"
#define SOLAR_CALL "<|tool_call:begin|>" FORM_ID "<|tool_call:name|>"
#define KIMI_SCALAR "number" FORM_OR "integer" FORM_OR "boolean" FORM_OR "null"
#define KIMI_TYPE FORM_ONE_OF(KIMI_SCALAR FORM_OR "object" FORM_OR "array")

const struct call_form CALL_FORMS[FORM_COUNT] =
    {
        [FORM_HERMES] =
            {
                .name = "hermes",
                .markers = {"<tool_call>", "</tool_call>"},
                .opening = "<tool_call>\n",
                .members = &NAMED,
                .infix = THEN_ARGUMENTS,
                .closing = "\n</tool_call>",
                .separator = FORM_OPTIONAL("\n") "<tool_call>\n",
                .ending = "",
                .hints = {"<tool_call>", "\"arguments\""},
            },
        [FORM_LLAMA_3] =
            {
                .name = "llama3_json",
                .markers = {"<|python_tag|>"},
                .opening = "<|python_tag|>",
                .members = &LLAMA,
                .infix = "\", \"parameters\":",
                .closing = "",
                .separator = ";" SPACE,
                .ending = "",
                .bare = true,
                .turn = "<|end_header_id|>",
                .one_call = true,
            },
        [FORM_MISTRAL_LIST] =
            {
                .name = "mistral_list",
                .markers = {"[TOOL_CALLS]"},
                .opening = "[TOOL_CALLS]" SPACE "[",
                .members = &MISTRAL,
                .infix = THEN_ARGUMENTS,
                .closing = "",
                .separator = "," SPACE,
                .ending = "]",
                .ids = IDS_SHORT,
            },
        [FORM_MISTRAL_ARGS] =
            {
                .name = "mistral",
                .markers = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
                .opening = "[TOOL_CALLS]",
                .infix = FORM_OPTIONAL("[CALL_ID]" FORM_ID) "[ARGS]",
                .closing = "",
                .separator = "[TOOL_CALLS]",
                .ending = "",
                .ids = IDS_SHORT,
            },
        [FORM_DEEPSEEK_V3] =
            {
                .name = "deepseek_v3",
                .markers = {CALLS_BEGIN, CALLS_END, CALL_BEGIN, CALL_END, CALL_SEPARATOR},
                .opening = CALLS_BEGIN CALL_BEGIN "function" CALL_SEPARATOR,
                .infix = "\n```json\n",
                .closing = "\n```" CALL_END,
                .separator = SPACE CALL_BEGIN "function" CALL_SEPARATOR,
                .ending = FORM_OPTIONAL(SPACE CALLS_END), /* its templates leave it out after one call */
            },
        [FORM_DEEPSEEK_V3_1] =
            {
                .name = "deepseek_v31",
                .markers = {CALLS_BEGIN, CALLS_END, CALL_BEGIN, CALL_END, CALL_SEPARATOR},
                .opening = CALLS_BEGIN CALL_BEGIN,
                .infix = CALL_SEPARATOR,
                .closing = CALL_END,
                .separator = SPACE CALL_BEGIN,
                .ending = SPACE CALLS_END,
            },
        [FORM_DEEPSEEK_V3_2] = {.name = "deepseek_v32", DSML("｜DSML｜", "function_calls")},
        [FORM_DEEPSEEK_V4] = {.name = "deepseek_v4", DSML("｜DSML｜", "tool_calls")},
        [FORM_DEEPSEEK_V4_1] = {.name = "deepseek_v41", DSML("｜DSML｜ ", "calls")},
        [FORM_QWEN_XML] = {.name = "qwen3_coder", FUNCTION_TAGS("tool_call", "\n")},
        [FORM_SEED] = {.name = "seed_oss", FUNCTION_TAGS("seed:tool_call", "")},
        [FORM_GEMMA_4] =
            {
                .name = "gemma4",
                .markers = {"<|tool_call>", "<tool_call|>", "<|\"|>"},
                .end_token = "<|tool_response>",
                .opening = "<|tool_call>call:",
                .infix = "",
                .closing = "<tool_call|>",
                .separator = "<|tool_call>call:",
                .ending = "",
                .syntax = ARGUMENTS_QUOTED,
                .quote = "<|\"|>",
                .python_values = true,
                .sorts_keys = true,
            },
        [FORM_GLM] =
            {
                .name = "glm45",
                .markers = {"<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>",
                            "</arg_value>"},
                .end_token = "<|observation|>",
                .opening = SPACE "<tool_call>",
                .infix = "",
                .closing = "</tool_call>",
                .separator = SPACE "<tool_call>",
                .ending = SPACE,
                .syntax = ARGUMENTS_TAGGED,
                .tags = KEY_AND_VALUE(""),
            },
        [FORM_HARMONY] =
            {
                .name = "harmony",
                .markers = {"<|message|>", "<|channel|>", "<|constrain|>"},
                .end_token = "<|call|>",
                .opening = HARMONY_CHANNEL " to=functions.",
                .infix = HARMONY_CHANNEL HARMONY_TYPE "<|message|>",
                .closing = "",
                .separator = "",
                .ending = "",
                .in_header = true,
                .turn = "<|start|>assistant",
                .one_call = true,
            },
        [FORM_KIMI_K2] =
            {
                .name = "kimi_k2",
                .markers = {"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>",
                            "<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tool_call_end|>"},
                .opening = "<|tool_calls_section_begin|><|tool_call_begin|>functions.",
                .infix = ":" FORM_NUMBER "<|tool_call_argument_begin|>",
                .closing = "<|tool_call_end|>",
                .separator = "<|tool_call_begin|>functions.",
                .ending = "<|tool_calls_section_end|>",
                .ids = IDS_NAMED,
            },
        [FORM_KIMI_K3] =
            {
                .name = "kimi_k3",
                .markers = {"<|open|>", "<|close|>", "<|sep|>"},
                .opening = "<|open|>tools<|sep|><|open|>call tool=\"",
                .infix = "\" index=\"" FORM_NUMBER "\"<|sep|>",
                .closing = "<|close|>call<|sep|>",
                .separator = "<|open|>call tool=\"",
                .ending = "<|close|>tools<|sep|><|close|>message<|sep|>",
                .syntax = ARGUMENTS_TAGGED,
                .tags = {"<|open|>argument key=\"", "\" type=\"" KIMI_TYPE "\"<|sep|>",
                         "\" type=\"string\"<|sep|>", "<|close|>argument<|sep|>"},
            },
        [FORM_MINIMAX_M1] =
            {
                .name = "minimax",
                .markers = {"<tool_calls>", "</tool_calls>"},
                .opening = "<tool_calls>\n",
                .members = &NAMED,
                .infix = THEN_ARGUMENTS,
                .closing = "",
                .separator = "\n",
                .ending = "\n</tool_calls>",
            },
        [FORM_MINIMAX_M2] =
            {
                .name = "minimax_m2",
                .markers = {"<minimax:tool_call>", "</minimax:tool_call>"},
                .opening = SPACE "<minimax:tool_call>\n" INVOKE(""),
                .infix = "\">",
                .closing = "</invoke>",
                .separator = "\n" INVOKE(""),
                .ending = "\n</minimax:tool_call>",
                .syntax = ARGUMENTS_TAGGED,
                .tags = PARAMETERS("", "\">", NULL),
            },
        [FORM_MUSE] =
            {
                .name = "muse",
                .markers = {"<|message|>", "<|eom|>", "<|start|>"},
                .end_token = "<|eot|>",
                .opening = MUSE_CALL,
                .infix = "\">",
                .closing = "</atem:invoke>\n</atem:function_calls>",
                .separator = "<|eom|><|start|>assistant" MUSE_CALL,
                .ending = "",
                .syntax = ARGUMENTS_TAGGED,
                .tags = PARAMETERS("atem:", "\">", NULL),
                .in_header = true,
                .turn = "<|start|>assistant",
            },
        [FORM_LFM2] =
            {
                .name = "lfm2",
                .markers = {"<|tool_call_start|>", "<|tool_call_end|>"},
                .opening = "<|tool_call_start|>[",
                .infix = "",
                .closing = "",
                .separator = ", ",
                .ending = "]<|tool_call_end|>",
                .syntax = ARGUMENTS_PYTHON,
                .python_values = true,
                .hints = {"<|im_start|>system", "List of tools: "},
            },
        [FORM_OLMO_3] =
            {
                .name = "olmo3",
                .markers = {"<function_calls>", "</function_calls>"},
                .opening = "<function_calls>",
                .infix = "",
                .closing = "",
                .separator = "\n",
                .ending = "</function_calls>",
                .syntax = ARGUMENTS_PYTHON,
                .python_values = true,
            },
        [FORM_GRANITE_3] =
            {
                .name = "granite",
                .markers = {"<|tool_call|>"},
                .opening = "<|tool_call|>[" SPACE,
                .members = &INDENTED,
                .infix = "\"," SPACE "\"arguments\":",
                .closing = "",
                .separator = "," SPACE,
                .ending = SPACE "]",
                .hints = {"<|tool_call|>", "JSON list"},
            },
        [FORM_GRANITE_20B] =
            {
                .name = "granite_20b_fc",
                .markers = {"<function_call>"},
                .opening = "<function_call> ",
                .members = &NAMED,
                .infix = THEN_ARGUMENTS,
                .closing = "",
                .separator = "\n<function_call> ",
                .ending = SPACE,
            },
        [FORM_COHERE] =
            {
                .name = "cohere",
                .markers = {"<|START_ACTION|>", "<|END_ACTION|>"},
                .opening = "<|START_ACTION|>[" SPACE,
                .members = &COHERE,
                .infix = "\", \"parameters\":",
                .closing = "",
                .separator = "," SPACE,
                .ending = SPACE "]<|END_ACTION|>",
            },
        [FORM_NEMOTRON] = {.name = "nemotron_json", LISTED("<TOOLCALL>", "</TOOLCALL>")},
        [FORM_HUNYUAN] = {.name = "hunyuan_a13b", LISTED("<tool_calls>", "</tool_calls>")},
        [FORM_HUNYUAN_3] =
            {
                .name = "hy_v3",
                .markers = {"<tool_calls" HY ">", "</tool_calls" HY ">", "<tool_call" HY ">",
                            "</tool_call" HY ">", "<tool_sep" HY ">", "<arg_key" HY ">", "</arg_key" HY ">",
                            "<arg_value" HY ">", "</arg_value" HY ">"},
                .opening = "<tool_calls" HY ">\n<tool_call" HY ">",
                .infix = "<tool_sep" HY ">",
                .closing = "</tool_call" HY ">",
                .separator = "\n<tool_call" HY ">",
                .ending = "\n</tool_calls" HY ">",
                .syntax = ARGUMENTS_TAGGED,
                .tags = KEY_AND_VALUE(HY),
            },
        [FORM_INKLING] =
            {
                .name = "inkling",
                .markers = {"<|content_invoke_tool_json|>", "<|end_message|>", "<|message_model|>"},
                .opening = INKLING_CALL,
                .members = &INKLING,
                .infix = "\",\"args\":",
                .closing = "<|end_message|>",
                .separator = "<|message_model|>" INKLING_CALL,
                .ending = "",
                .sorts_keys = true,
                .in_header = true,
                .turn = "<|message_model|>",
            },
        [FORM_SOLAR] =
            {
                .name = "solar_open",
                .markers = {"<|tool_calls|>", "<|tool_call:begin|>", "<|tool_call:name|>",
                            "<|tool_call:args|>", "<|tool_call:end|>"},
                .end_token = "<|calls|>",
                .opening = "<|tool_calls|>" SOLAR_CALL,
                .infix = "<|tool_call:args|>",
                .closing = "<|tool_call:end|>",
                .separator = SOLAR_CALL,
                .ending = "",
            },
        [FORM_APERTUS] =
            {
                .name = "apertus",
                .markers = {"<|tools_prefix|>", "<|tools_suffix|>"},
                .opening = "<|tools_prefix|>[{\"",
                .infix = "\":",
                .closing = "}",
                .separator = ", {\"",
                .ending = "]<|tools_suffix|>",
            },
        [FORM_INTERNLM] =
            {
                .name = "internlm",
                .markers = {"<|action_start|>", "<|plugin|>", "<|action_end|>"},
                .opening = "<|action_start|><|plugin|>\n",
                .members = &NAMED,
                .infix = THEN_ARGUMENTS,
                .closing = "<|action_end|>",
                .separator = "<|action_start|><|plugin|>\n",
                .ending = "",
            },
        [FORM_GIGACHAT] =
            {
                .name = "gigachat3",
                .markers = {"<|function_call|>"},
                .opening = "<|function_call|>",
                .members = &NAMED,
                .infix = THEN_ARGUMENTS,
                .closing = "",
                .separator = "<|function_call|>",
                .ending = "",
                .one_call = true,
            },
        [FORM_FUNCTIONARY] =
            {
                .name = "functionary",
                .markers = {"<function="},
                .opening = "<function=",
                .infix = ">",
                .closing = "</function>",
                .separator = "<function=",
                .ending = "",
            },
};

bool call_form_opens_with_marker(const struct call_form *form) {
    const char *start = form->opening + strspn(form->opening, SPACE);
    return !form->in_header && strncmp(start, form->markers[0], strlen(form->markers[0])) == 0;
}
