/* For templates that offer tools, and expect a model's earlier calls in its text. */
#pragma once

#include "answer/call_forms.h"

/* Moves each message's calls, whose arguments are objects, to the end of its content. The form has hints. */
void call_writer_move_to_content(json_t *messages, const struct call_form *form);
