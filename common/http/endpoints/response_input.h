/* The `input` of OpenAI's Responses API, respelt as chat messages. Reasoning, text and calls that follow one
 * another are items there, and one assistant's message here. */
#pragma once

#include "http/endpoints/chat_writer.h"

bool response_input_read(struct chat_writer *writer, const struct json_slice *input, struct error *error);
