/* Merges messages for templates that take one system message, or only roles that alternate. A blank line goes
 * between the texts. Each array that these return is new, and shares the messages that it leaves alone. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"

/* The messages, with a marker in place of each system message's text. NULL if no system message follows the
 * first message. */
json_t *merge_messages_mark_system(const json_t *messages);

/* Whether the prompt rendered from those has every marker. */
bool merge_messages_has_every_mark(const struct buffer *prompt, const json_t *marked);

/* One system message with the text of all, and then the others. There must be one at least. */
json_t *merge_messages_of_system(const json_t *messages);

/* Merges consecutive user messages. */
json_t *merge_messages_of_user(const json_t *messages);
