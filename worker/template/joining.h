/* Joins messages for templates that take one system message, or only roles that alternate. A blank line goes
 * between the texts. Each array that these return is new, and shares the messages that it leaves alone. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* A short conversation with system messages in the same kinds of places. NULL if only the first is one. */
json_t *joining_trial(const json_t *messages);

/* Whether a prompt has the text of each system message of the trial. */
bool joining_is_needless(const json_t *trial, const char *prompt);

/* One system message with the text of all, and then the others. There must be one at least. */
json_t *joining_system_messages(const json_t *messages);

/* One user's message for each run of them. */
json_t *joining_user_messages(const json_t *messages);
