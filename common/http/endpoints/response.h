/* An answer in the shape of OpenAI's Responses API: whole, or as server-sent events. */
#pragma once

#include "protocol/reply.h"

/* Zeroed but for the first three. */
struct response {
    const struct reply_head *head;
    const char *echoed;            /* members of the request, each after a comma */
    const json_t *converted_tools; /* as response_note_tool makes it, or NULL */
    int64_t event_count;
    int64_t reasoning_tokens;
    struct response_item *items; /* [item_count] of which only the last may be in progress */
    size_t item_count;
    size_t capacity;
    struct buffer logprobs; /* that wait for a message */
    enum finish_reason finish;
};

/* `answer` is all of the one choice. */
void response_write(struct buffer *out, struct response *response, const struct delta *answer,
                    const struct outcome *outcome);

/* In place of that. The first delta also writes the events that open the stream. */
void response_write_delta(struct buffer *out, struct response *response, const struct delta *delta);
void response_write_end(struct buffer *out, struct response *response, const struct outcome *outcome);
void response_write_error(struct buffer *out, struct response *response, const char *code,
                          const char *message);

void response_free(struct response *response);

/* Records in `*tools`, which is made if it is NULL, that a function stands for a custom tool, or for one in
 * the namespace that the first bytes of its name spell. */
void response_note_tool(json_t **tools, const char *function, size_t namespace_length, bool is_custom);
