/* What a job's answer is made of besides free text: reasoning, calls of tools, a grammar. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/map.h"

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"

/* Where an answer is with its reasoning. It starts in any but the last. */
enum thinking_phase {
    THINKING_NONE,     /* all that follows is the answer proper */
    THINKING_POSSIBLE, /* it may yet begin with <think> */
    THINKING_OPENED,   /* nothing but newlines has followed <think> */
    THINKING_ON,
    THINKING_CLOSED, /* nothing but newlines has followed </think> */
};

static inline bool thinking_is_open(enum thinking_phase phase) {
    return phase == THINKING_OPENED || phase == THINKING_ON;
}

/* Zeroed constraints are those of plain text. */
struct constraints {
    enum thinking_phase thinking;
    struct grammar *grammar; /* of what follows the reasoning, or NULL. With it a job has no stop strings. */

    const struct call_form *form; /* NULL when calls are not looked for */
    bool marker_is_token;         /* the tokenizer has one for the form's first marker */
    struct map tool_names;
    bool one_call;      /* the answer ends with its first call */
    bool calls_or_text; /* once text has begun, what looks like a call is part of it */
    uint64_t call_key;  /* from which the calls' ids follow */
};
