/* What is left of a conversation that is too long for the context. */
#pragma once

#include <jansson.h>

/* A new array of the messages from `first` on, with the earlier ones that they cannot do without: every
 * system message, the call of a result, and the user's message that an assistant's answers. A later `first`
 * never keeps more. `messages` are as messages_read leaves them. */
json_t *truncation_keep_from(const json_t *messages, size_t first);
