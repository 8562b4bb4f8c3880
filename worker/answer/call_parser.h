/* Finds calls of tools in an answer's text as it arrives, in linear time. The result does not depend on where
 * the pieces are cut.
 *
 * What may be a call is held back until it has a name and its arguments begin; from then on they pass as they
 * are written. Whatever turns out to be no call goes to the text after all. Only the form's own markers, and
 * white space next to calls, are left out. A call of a tool that the job does not have is none. */
#pragma once

#include "job/constraints.h"
#include "protocol/tool_calls.h"

enum {
    MAX_CALL_HELD_BYTES = 16 << 10 /* beyond this, what is held back is taken for text */
};

/* How far some JSON has come. Zeroed at first. */
struct nesting {
    int depth;
    bool in_string;
    bool escaped;
};

enum member_kind {
    MEMBER_UNREAD, /* its key has not ended */
    MEMBER_NAME,
    MEMBER_ARGUMENTS,
    MEMBER_OTHER,
};

/* `{"name": NAME, "arguments": ARGUMENTS}`, with its members in any order. Zeroed but for `known_keys_only`.
 */
struct call_object {
    bool known_keys_only; /* so that an answer which is other JSON is soon told from a call */
    struct nesting nesting;
    enum member_kind member;
    struct buffer piece; /* the key or the value that is being read */
    struct buffer name;
    struct buffer arguments; /* unless they were left to the caller */
};

enum call_state {
    CALLS_IN_TEXT,
    CALLS_IN_OPENING,
    CALLS_IN_OBJECT,
    CALLS_IN_NAME,
    CALLS_IN_INFIX,
    CALLS_IN_ARGUMENTS,
    CALLS_IN_CLOSING,
    CALLS_BETWEEN,
    CALLS_DONE, /* the one call that was allowed has ended */
};

/* Zeroed but for the first three. The constraints have a form. */
struct call_parser {
    const struct constraints *constraints;
    int choice;
    bool needs_token; /* the form's first marker has a token, and is mere text when others spell it */
    enum call_state state;
    int call_count;
    bool in_prose;       /* there is text since the start, or since the last call */
    bool announced;      /* the call that is being read has been passed on */
    struct buffer held;  /* as it was written */
    struct buffer seen;  /* of the part of the form that is being read, without white space */
    bool seen_is_marked; /* that began where a marker may */
    struct call_object object;
    struct nesting arguments;

    /* What was found since the caller last emptied them: */
    struct buffer text;
    struct tool_calls calls;
};

/* `piece` is whole characters of UTF-8. With `at_token`, it begins where the first marker's token does. */
void call_parser_feed(struct call_parser *parser, const char *piece, size_t length, bool at_token);

/* Whether there are calls, and none is cut off in its arguments. */
bool call_parser_has_whole_calls(const struct call_parser *parser);

/* At the end of the text. Returns the same. */
bool call_parser_finish(struct call_parser *parser);

void call_parser_free(struct call_parser *parser);
