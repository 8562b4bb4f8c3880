/* A list of tools for templates that show none, in the layout of DeepSeek V3.1's model card. */
#pragma once

#include "template/value.h"

/* Appends it to a system message's text. The markers in `call_example` count as the template's own. */
void tool_description_append(struct sandbox *sandbox, struct string *text, json_t *tools,
                             const char *call_example);
