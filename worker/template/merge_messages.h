/* Joins messages for templates that take one system message, or only roles that alternate. A blank line goes
 * between the texts. Each array that these return is new, and shares the messages that it leaves alone. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"

/* The messages with a mark for each system message's text. NULL if none but the first is one. */
json_t *merge_messages_mark_system(const json_t *messages);

/* Whether the prompt that was made of those has kept every mark. */
bool merge_messages_has_every_mark(const struct buffer *prompt, const json_t *marked);

/* One system message with the text of all, and then the others. There must be one at least. */
json_t *merge_messages_of_system(const json_t *messages);

/* One user's message for each run of them. */
json_t *merge_messages_of_user(const json_t *messages);
