/* An answer in the shape of OpenAI's Responses API: whole, or as server-sent events. */
#pragma once

#include "protocol/reply.h"

struct response {
    const struct reply_head *head;
    const char *echoed; /* members of the request, each after a comma */
    int64_t event_count;
};

/* `answer` is all of the one choice. */
void response_write(struct buffer *out, const struct response *response, const struct delta *answer,
                    const struct outcome *outcome);

/* The first also writes the events that open the stream. */
void response_write_delta(struct buffer *out, struct response *response, const struct delta *delta);

void response_write_end(struct buffer *out, struct response *response, const struct delta *answer,
                        const struct outcome *outcome);
void response_write_error(struct buffer *out, struct response *response, const char *code,
                          const char *message);
