#include "answer/reasoning_forms.h"

#include "answer/call_forms.h"

#define BETWEEN(begin, end) .markers = {end, begin}, .opening = (begin), .closing = (end)

/* The model names a type as it likes: json, JSON, or a schema's name. */
#define HARMONY_TEXT FORM_ONE_OF("final" FORM_OR "commentary") FORM_OPTIONAL(" <|constrain|>" FORM_ID)

const struct reasoning_form REASONING_FORMS[REASONING_COUNT] = {
    [REASONING_THINK] = {.name = "think", BETWEEN("<think>", "</think>"), .prefill = "<think>\n"},
    [REASONING_GEMMA_4] =
        {
            .name = "gemma4",
            .markers = {"<channel|>", "<|channel>"},
            .opening = "<|channel>thought",
            .closing = "<channel|>",
            .prefill = "<|channel>thought\n",
        },
    [REASONING_HARMONY] =
        {
            .name = "harmony",
            .markers = {"<|end|>", "<|start|>", "<|channel|>", "<|message|>", "<|constrain|>"},
            .opening = "<|channel|>analysis<|message|>",
            .closing = "<|end|>",
            .boundary = "<|start|>assistant",
            .text_opening = "<|channel|>" HARMONY_TEXT "<|message|>",
            .text_closing = "<|end|>",
        },
    [REASONING_MISTRAL] = {.name = "mistral", BETWEEN("[THINK]", "[/THINK]")},
    [REASONING_MUSE] =
        {
            .name = "muse",
            .markers = {"<|eom|>", "<|start|>", "<|message|>"},
            .opening = "to=self<|message|>",
            .closing = "<|eom|>",
            .prefill = " to=self<|message|>",
            .boundary = "<|start|>assistant",
            .text_opening = FORM_ONE_OF(" to=user" FORM_OR " to=commentary" FORM_OR) "<|message|>",
            .text_closing = "<|eom|>",
        },
    [REASONING_SEED] = {.name = "seed_oss", BETWEEN("<seed:think>", "</seed:think>")},
    [REASONING_COHERE] =
        {
            .name = "cohere",
            .markers = {"<|END_THINKING|>", "<|START_THINKING|>", "<|START_TEXT|>", "<|END_TEXT|>",
                        "<|START_RESPONSE|>", "<|END_RESPONSE|>"},
            .opening = "<|START_THINKING|>",
            .closing = "<|END_THINKING|>",
            .text_opening = FORM_ONE_OF("<|START_TEXT|>" FORM_OR "<|START_RESPONSE|>"),
            .text_closing = FORM_ONE_OF("<|END_TEXT|>" FORM_OR "<|END_RESPONSE|>"),
        },
    [REASONING_KIMI_K3] =
        {
            .name = "kimi_k3",
            .markers = {"<|close|>", "<|open|>", "<|sep|>"},
            .opening = "<|open|>think<|sep|>",
            .closing = "<|close|>think<|sep|>",
            .boundary = "<|close|>message<|sep|>",
            .text_opening = "<|open|>response<|sep|>",
            .text_closing = "<|close|>response<|sep|>",
        },
    /* An answer with no reasoning begins with the closing. */
    [REASONING_MINIMAX_M3] = {.name = "minimax_m3",
                              BETWEEN("<mm:think>", "</mm:think>"),
                              .text_opening = "</mm:think>"},
    [REASONING_HUNYUAN_3] = {.name = "hy_v3", BETWEEN("<think:opensource>", "</think:opensource>")},
    [REASONING_INKLING] =
        {
            .name = "inkling",
            .markers = {"<|end_message|>", "<|message_model|>", "<|content_thinking|>", "<|content_text|>"},
            .opening = "<|content_thinking|>",
            .closing = "<|end_message|>",
            .boundary = "<|message_model|>",
            .text_opening = "<|content_text|>",
            .text_closing = "<|end_message|>",
        },
    [REASONING_SOLAR] =
        {
            .name = "solar_open",
            .markers = {"<|end|>", "<|begin|>", "<|think|>", "<|content|>"},
            .opening = "<|think|>",
            .closing = "<|end|>",
            .boundary = "<|begin|>assistant",
            .text_opening = "<|content|>",
            .text_closing = "<|end|>",
        },
    [REASONING_APERTUS] = {.name = "apertus", BETWEEN("<|inner_prefix|>", "<|inner_suffix|>")},
    [REASONING_APRIEL] =
        {
            .name = "apriel",
            .markers = {"[BEGIN FINAL RESPONSE]"},
            .opening = "Here are my reasoning steps:",
            .closing = "[BEGIN FINAL RESPONSE]",
            .prefill = "Here are my reasoning steps:\n",
        },
    [REASONING_NONE] = {.name = "none"},
};

void constraints_list_markers(const char *markers[2 * MAX_FORM_MARKERS + 1],
                              const struct constraints *constraints) {
    const struct reasoning_form *reasoning = reasoning_form_of(constraints);
    bool is_read = constraints->thinking != THINKING_NONE || reasoning->text_opening;
    for (size_t i = 0; is_read && reasoning->markers[i]; i++) {
        *markers++ = reasoning->markers[i];
    }
    for (size_t i = 0; constraints->form && constraints->form->markers[i]; i++) {
        *markers++ = constraints->form->markers[i];
    }
    *markers = NULL;
}
