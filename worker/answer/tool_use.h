/* What a chat template does with tools and reasoning. It is found by trial: the template writes a
 * conversation with a call in it, and the form whose parser reads that call back is the model's. */
#pragma once

#include "answer/call_forms.h"
#include "request/messages.h"
#include "template/chat_template.h"

/* A zeroed one is that of a template that knows no tools. */
struct tool_use {
    bool shows_tools;
    bool shows_calls;             /* earlier ones, and their results */
    const struct call_form *form; /* NULL if it is none of ours */
    struct call_style style;
    bool shows_reasoning; /* it writes the markers, or takes reasoning out of earlier turns */
};

struct tool_use tool_use_of(const struct chat_template *chat);

/* The index of the first message with a call that the template would leave out of this conversation, or -1.
 */
int tool_use_find_dropped_call(const struct chat_template *chat, const struct conversation *conversation);
