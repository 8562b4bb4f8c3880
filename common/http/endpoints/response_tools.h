/* The tools of OpenAI's Responses API, as the functions of a chat. One in a namespace is called
 * NAMESPACE.NAME, and a custom one has its text as the argument "input". */
#pragma once

#include "http/endpoints/chat_writer.h"

bool response_tools_read(struct chat_writer *writer, const struct json_slice *tools, struct error *error);

/* The function that an object with `name`, and perhaps `namespace`, refers to. */
bool response_tools_read_name(struct buffer *out, const struct json_slice *reference, struct error *error);

/* Gives the job its tool_choice. */
bool response_tools_choose(struct parsed_request *parsed, const struct json_slice *choice,
                           struct error *error);
