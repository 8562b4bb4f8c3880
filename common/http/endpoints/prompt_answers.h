/* The answers of the routes that only prepare a prompt, in the shapes of vLLM and of Anthropic's API. What a
 * cancelled job has not given is null. */
#pragma once

#include "http/endpoints/responder.h"

void prompt_answers_write_tokens(struct buffer *out, struct responder *responder);
void prompt_answers_write_text(struct buffer *out, struct responder *responder);
void prompt_answers_write_count(struct buffer *out, struct responder *responder);
void prompt_answers_write_render(struct buffer *out, struct responder *responder);
void prompt_answers_write_renders(struct buffer *out, struct responder *responder);
