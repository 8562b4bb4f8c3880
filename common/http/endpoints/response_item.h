/* One item of the output of OpenAI's Responses API. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "protocol/tool_calls.h"

enum item_kind {
    ITEM_REASONING,
    ITEM_MESSAGE,
    ITEM_CALL,
    ITEM_CUSTOM_CALL,
};

struct response_item {
    enum item_kind kind;
    char *id;
    const char *status; /* NULL while it is in progress */
    struct buffer text; /* of a call, its arguments */
    struct buffer logprobs;
    char *call_id;
    char *name;      /* NULL unless it is a call */
    char *namespace; /* or NULL */
};

/* Records in `*tools`, which is made if it is NULL, that a function stands for a custom tool, or for one in
 * the namespace that the first bytes of its name spell. */
void response_note_tool(json_t **tools, const char *function, size_t namespace_length, bool is_custom);

/* Makes the item a call of the tool that the called function stands for. */
void response_item_set_call(struct response_item *item, const struct tool_call *call, const json_t *tools);

/* Takes a custom tool's text out of the arguments that it came in. Where there is none, they are the text. */
void response_item_take_input(struct buffer *input, struct response_item *item);

/* How events name the text of an item of this kind, such as "output_text". */
const char *response_item_text_name(enum item_kind kind);

/* The member that has the whole text, such as "arguments". */
const char *response_item_member_name(enum item_kind kind);

/* Appends `,"name":text`, and for a message the log-probabilities. */
void response_item_write_text(struct buffer *out, enum item_kind kind, const char *name,
                              const struct buffer *text, const struct buffer *logprobs);

/* The one part of a message or of reasoning. */
void response_item_write_part(struct buffer *out, const struct response_item *item);

void response_item_write(struct buffer *out, const struct response_item *item);
void response_item_free(struct response_item *item);
