/* The `input` of OpenAI's Responses API, respelt as chat messages. Reasoning, text and calls that follow one
 * another are items there, and one assistant's message here. */
#pragma once

#include "protocol/excerpt.h"

/* Appends `,"messages":[...]`. */
bool response_input_append(struct buffer *out, const struct excerpt *input, struct error *error);
