/* What a chat template does with tools and reasoning. It is found by trial: the template writes a
 * conversation with a call in it, and the form whose parser reads that call back is the model's. */
#pragma once

#include "answer/call_forms.h"
#include "answer/reasoning_use.h"

/* What --tool-call-parser and --reasoning-parser put in place of the trials' findings; NULL for those. */
struct chosen_forms {
    const struct call_form *calls;
    const struct reasoning_form *reasoning;
};

/* Either name may be NULL. Fails with ERROR_SETUP, and the names that there are. */
bool chosen_forms_find(struct chosen_forms *chosen, const char *calls, const char *reasoning,
                       struct error *error);

enum {
    MAX_EXAMPLE_BYTES = 512
};

/* A zeroed one is that of a template that knows no tools. */
struct tool_use {
    bool shows_tools;
    char call_example[MAX_EXAMPLE_BYTES]; /* empty, unless it shows them only with this in the conversation */
    bool needs_whole_tools;               /* it refuses one with no description or no parameters */
    bool shows_calls;                     /* earlier ones, and their results */
    bool needs_calls_as_text;             /* it shows only results, so call_writer.h has to write the calls */
    const struct call_form *form;         /* NULL if it is none of ours */
    char unknown[MAX_EXCERPT_BYTES];      /* then, how it wrote the trial's call, if at all */
    struct call_style style;
    struct reasoning_use reasoning;
    struct chosen_forms chosen;
};

struct tool_use tool_use_of(const struct chat_template *chat, struct chosen_forms chosen);

/* The index of the first message with a call that the template would leave out of this conversation, or -1.
 */
int tool_use_find_dropped_call(const struct chat_template *chat, const struct conversation *conversation,
                               enum call_ids ids);
