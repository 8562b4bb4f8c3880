/* For conversations with a system message that is not their first message, which many templates do not take.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* New, short messages with system messages in the same kinds of places. NULL if only the first is one. */
json_t *system_messages_trial(const json_t *messages);

/* Whether a prompt has the text of each system message of the trial. */
bool system_messages_are_shown(const json_t *trial, const char *prompt);

/* A new array: one system message with the text of all, a blank line between them, and then the others. */
json_t *system_messages_join(const json_t *messages);
