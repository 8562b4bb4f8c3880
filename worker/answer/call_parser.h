/* Finds calls of tools in an answer's text as it arrives, in linear time. The result does not depend on where
 * the pieces are cut.
 *
 * What may be a call is held back until it has a name and its arguments begin; from then on they pass as they
 * are written. Whatever turns out to be no call goes to the text after all. Only the form's own markers, and
 * white space next to calls, are left out. A call of a tool that the job does not have is none.
 *
 * It also takes out the framing of the job's reasoning form. */
#pragma once

#include "answer/call_object.h"
#include "answer/reasoning_forms.h"
#include "answer/tagged_value.h"
#include "protocol/tool_calls.h"

enum {
    MAX_CALL_HELD_BYTES = 16 << 10 /* beyond this, what is held back is taken for text */
};

enum call_state {
    CALLS_IN_TEXT,
    CALLS_IN_OBJECT,
    CALLS_IN_NAME,
    CALLS_IN_INFIX,
    CALLS_IN_JSON,
    CALLS_IN_LITERAL,
    CALLS_BETWEEN_TAGS,
    CALLS_IN_KEY,
    CALLS_AFTER_KEY,
    CALLS_IN_VALUE,
    CALLS_IN_CLOSING,
    CALLS_BETWEEN,
    CALLS_DONE, /* the one call that was allowed has ended */
};

/* Zeroed but for the first two. */
struct call_parser {
    const struct constraints *constraints;
    int choice;
    enum call_state state;
    int call_count;
    bool in_prose;       /* there is text since the start, the last call or the last framing */
    bool past_header;    /* of the message, in a form that has such */
    bool in_reasoning;   /* that message is reasoning */
    bool announced;      /* the call that is being read has been passed on */
    bool in_arguments;   /* and they have not ended */
    struct buffer held;  /* as it was written */
    struct buffer seen;  /* of the part of the form that is being read, without white space */
    bool seen_is_marked; /* that began at a marker's token */
    struct call_object object;
    struct nesting nesting;
    struct literal literal;
    json_t *keys; /* of the call so far, as those of an object; or NULL */
    struct buffer key;
    struct tagged_value value;
    struct buffer json; /* scratch, for what a character adds to the arguments */

    /* What was found since the caller last emptied them: */
    struct buffer text;
    struct buffer reasoning;
    struct tool_calls calls;
};

/* Whether the constraints give a parser anything to find. */
static inline bool call_parser_is_needed(const struct constraints *constraints) {
    return constraints->form || reasoning_form_of(constraints)->text_opening;
}

/* `piece` is whole characters of UTF-8. With `at_token`, it begins where a marker's token does. */
void call_parser_feed(struct call_parser *parser, const char *piece, size_t length, bool at_token);

/* Whether there are calls, and none is cut off in its arguments. */
bool call_parser_has_whole_calls(const struct call_parser *parser);

/* At the end of the text. Returns the same. */
bool call_parser_finish(struct call_parser *parser);

void call_parser_free(struct call_parser *parser);
