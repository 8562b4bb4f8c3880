/* One item of the output of OpenAI's Responses API. */
#pragma once

#include "job/tool_calls.h"

enum item_kind {
    ITEM_REASONING,
    ITEM_MESSAGE,
    ITEM_CALL,
};

struct response_item {
    enum item_kind kind;
    char *id;
    const char *status; /* NULL while it is in progress */
    struct buffer text; /* of a call, its arguments */
    struct buffer logprobs;
    char *call_id;
    char *name;
};

/* How events name the text of an item of this kind, such as "output_text". */
const char *response_item_text_name(enum item_kind kind);

/* Appends `,"name":text`, and for a message the log-probabilities. */
void response_item_write_text(struct buffer *out, enum item_kind kind, const char *name,
                              const struct buffer *text, const struct buffer *logprobs);

/* The one part of a message or of reasoning. */
void response_item_write_part(struct buffer *out, const struct response_item *item);

void response_item_write(struct buffer *out, const struct response_item *item);
void response_item_free(struct response_item *item);
