/* What a chat template does with reasoning. It is found by trial: the template writes a turn that has some,
 * and the form whose parser reads that back is the model's. */
#pragma once

#include "answer/reasoning_forms.h"
#include "answer/template_trial.h"

/* A zeroed one is that of a template that shows no sign of reasoning, whose model may yet write <think>. */
struct reasoning_use {
    const struct reasoning_form *form;
    char unknown[MAX_EXCERPT_BYTES]; /* what it writes, if that is in none of our forms */
    bool has_switch;                 /* enable_thinking changes its prompt */
};

struct reasoning_use reasoning_use_of(const struct chat_template *chat);

/* Whether the text ends with the marker, or with that and white space. Sets `end` to the marker's. */
bool reasoning_marker_ends(const char *text, size_t *end, const char *marker);
