/* The conversation and the tools of Anthropic's Messages API, respelt as a chat's. Turns of one role that
 * follow one another are one message, and each tool_result is a message of its own. */
#pragma once

#include "http/endpoints/chat_writer.h"

/* In this order. The first two may be absent. */
bool anthropic_input_read_tools(struct chat_writer *writer, const struct json_slice *tools,
                                struct error *error);
bool anthropic_input_read_system(struct chat_writer *writer, const struct json_slice *system,
                                 struct error *error);
bool anthropic_input_read_messages(struct chat_writer *writer, const struct json_slice *messages,
                                   struct error *error);
