/* Calls of tools as OpenAI's chat API spells them, and stream records too. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "protocol/tool_calls.h"

/* One call, or with `is_piece` what a stream adds to one. */
void call_json_write(struct buffer *out, const struct tool_call *call, bool is_piece);

/* Appends `,"tool_calls":[...]`, if there are any. */
void call_json_write_member(struct buffer *out, const struct tool_calls *calls, bool are_pieces);

/* At most this many bytes are written for them. */
size_t call_json_bytes(const struct tool_calls *calls);

/* Adds the pieces that a stream record has. */
void call_json_read(struct tool_calls *calls, const json_t *record);
