/* Calls as text, for templates that leave a part of the work undone. */
#pragma once

#include "answer/call_forms.h"

/* Appends a call with placeholders, which shows a model the form. */
void call_writer_example(struct buffer *out, const struct call_form *form);

/* Moves each message's calls, whose arguments are objects, to the end of its content. The form has hints. */
void call_writer_move_to_content(json_t *messages, const struct call_form *form);
