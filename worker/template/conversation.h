/* Edits of a chat's messages, which are as struct conversation has them. Each array that these return is new,
 * and shares the messages that it leaves alone. Merged texts have a blank line between them. */
#pragma once

#include "template/chat_template.h"

bool message_has_role(const json_t *message, const char *role);
void message_append_content(struct buffer *out, const json_t *message);

/* The messages, with a marker after the last one's text. */
json_t *conversation_mark_end(const json_t *messages);

/* Ends the prompt that was made of those at the marker. Fails if the template has left that out. */
bool conversation_cut_at_end(struct rendered_prompt *prompt, struct error *error);

/* The messages, with a marker in place of each system message's text. NULL if no system message follows the
 * first message. */
json_t *conversation_mark_system(const json_t *messages);

/* Whether the prompt rendered from those has every marker. */
bool conversation_has_every_mark(const struct buffer *prompt, const json_t *marked);

/* One system message with the text of all, which may be none, and then the others. */
json_t *conversation_merge_system(const json_t *messages);

/* Merges consecutive user messages. */
json_t *conversation_merge_user(const json_t *messages);

/* For truncation: the messages from `first` on, with the earlier ones that they cannot do without: every
 * system message, the call of a result, and the user's message that an assistant's answers. A later `first`
 * never keeps more. */
json_t *conversation_keep_from(const json_t *messages, size_t first);
