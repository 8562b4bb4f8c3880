/* What a job's answer is made of besides free text: reasoning, calls of tools, a grammar. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/map.h"

/* Where an answer is with its reasoning. It starts in any but the last. */
enum thinking_phase {
    THINKING_NONE,     /* all that follows is the answer proper */
    THINKING_POSSIBLE, /* it may yet begin with the opening, such as <think> */
    THINKING_OPENED,   /* nothing but newlines has followed the opening */
    THINKING_ON,
    THINKING_CLOSED, /* nothing but newlines has followed the closing */
};

static inline bool thinking_is_open(enum thinking_phase phase) {
    return phase == THINKING_OPENED || phase == THINKING_ON;
}

/* Zeroed constraints are those of plain text. */
struct constraints {
    enum thinking_phase thinking;
    const struct reasoning_form *reasoning; /* NULL is read as <think> */
    bool framing_is_token;   /* its markers have tokens, and are mere text when others spell them */
    struct grammar *grammar; /* of what follows the reasoning, or NULL. With it a job has no stop strings. */

    const struct call_form *form; /* NULL when calls are not looked for */
    bool marker_is_token;         /* likewise for the marker that opens calls */
    bool forgives_tags;           /* that are missing; never under a grammar, which would see text */
    struct map tool_names;
    json_t *parameters; /* each tool's schema, by its name, if the form's values need their types */
    bool one_call;      /* the answer ends with its first call */
    bool calls_or_text; /* once text has begun, what looks like a call is part of it */
    uint64_t call_key;  /* from which the calls' ids follow */
};
