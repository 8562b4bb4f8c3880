/* A job's chat messages, put in the one form that a template gets: a known role, a string of content,
 * and for each earlier call an id, a type, and a function with a name and a string of arguments. */
#pragma once

#include "protocol/field_values.h"

/* Into a `json_t *`, which the caller releases, on failure too. */
field_reader messages_read;

void messages_prepend_system(json_t *messages, const struct buffer *text);

enum call_ids {
    IDS_AS_GIVEN,
    IDS_SHORT, /* of CALL_ID_LENGTH */
    IDS_NAMED, /* functions.NAME:NUMBER, counted through the conversation */
};

/* How a template wants earlier calls. */
struct call_style {
    bool arguments_as_text; /* else as objects, where they are JSON */
    bool null_content;      /* beside calls, in place of "" */
    bool only_objects;      /* arguments that are no JSON become the one argument "arguments" */
    bool joins_reasoning;   /* beside calls it takes reasoning or content, and not both */
    enum call_ids ids;
};

void messages_restyle_calls(json_t *messages, const struct call_style *style);

bool messages_have_calls(const json_t *messages);
