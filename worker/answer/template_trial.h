/* What the trials of a chat template share: it is given known texts, and shows where it puts them. */
#pragma once

#include "template/chat_template.h"

#define TRIAL_QUESTION "trial_question"
#define TRIAL_TOOL "trial_tool"
#define TRIAL_RESULT "trial_result"

enum {
    MAX_EXCERPT_BYTES = 200
};

/* Takes ownership of the messages. The text is empty if the template refuses them. */
struct buffer trial_render_conversation(const struct chat_template *chat, struct conversation conversation);

/* The same with a generation prompt. `variables` is JSON. */
struct buffer trial_render(const struct chat_template *chat, json_t *messages, const char *variables);

/* Messages: the question alone; and with a call, whose arguments are this JSON, and its result. */
json_t *trial_question(void);
json_t *trial_round_trip(const char *arguments);

/* What follows the question in a prompt, or "". */
const char *trial_after_question(const struct buffer *prompt);

/* For an error: the start of `text`, on one line. */
void trial_excerpt(char out[MAX_EXCERPT_BYTES], const char *text, size_t length);
