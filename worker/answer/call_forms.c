#include "answer/call_forms.h"

#define CALLS_BEGIN "<｜tool▁calls▁begin｜>"
#define CALLS_END "<｜tool▁calls▁end｜>"
#define CALL_BEGIN "<｜tool▁call▁begin｜>"
#define CALL_END "<｜tool▁call▁end｜>"
#define CALL_SEPARATOR "<｜tool▁sep｜>"

const struct call_form CALL_FORMS[FORM_COUNT] = {
    [FORM_HERMES] =
        {
            .name = "Hermes and Qwen",
            .markers = {"<tool_call>", "</tool_call>"},
            .opening = "<tool_call>\n",
            .key = "arguments",
            .closing = "\n</tool_call>",
            .separator = "\n<tool_call>\n",
            .ending = "",
        },
    [FORM_LLAMA_3] =
        {
            .name = "Llama 3",
            .markers = {"<|python_tag|>"},
            .opening = "<|python_tag|>",
            .key = "parameters",
            .closing = "",
            .separator = "; ",
            .ending = "",
            .bare_after = "<|end_header_id|>",
            .one_call = true,
        },
    [FORM_MISTRAL_LIST] =
        {
            .name = "Mistral, with a list",
            .markers = {"[TOOL_CALLS]"},
            .opening = "[TOOL_CALLS] [",
            .key = "arguments",
            .closing = "",
            .separator = ", ",
            .ending = "]",
            .short_ids = true,
        },
    [FORM_MISTRAL_ARGS] =
        {
            .name = "Mistral, with [ARGS]",
            .markers = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
            .opening = "[TOOL_CALLS]",
            .infix = "[ARGS]",
            .closing = "",
            .separator = "[TOOL_CALLS]",
            .ending = "",
            .short_ids = true,
        },
    [FORM_DEEPSEEK_V3] =
        {
            .name = "DeepSeek V3 and R1",
            .markers = {CALLS_BEGIN, CALLS_END, CALL_BEGIN, CALL_END, CALL_SEPARATOR},
            .opening = CALLS_BEGIN CALL_BEGIN "function" CALL_SEPARATOR,
            .infix = "\n```json\n",
            .closing = "\n```" CALL_END,
            .separator = "\n" CALL_BEGIN "function" CALL_SEPARATOR,
            .ending = CALLS_END,
        },
    [FORM_DEEPSEEK_V3_1] =
        {
            .name = "DeepSeek V3.1",
            .markers = {CALLS_BEGIN, CALLS_END, CALL_BEGIN, CALL_END, CALL_SEPARATOR},
            .opening = CALLS_BEGIN CALL_BEGIN,
            .infix = CALL_SEPARATOR,
            .closing = CALL_END,
            .separator = CALL_BEGIN,
            .ending = CALLS_END,
        },
};
