/* Turns an answer's text, as it arrives, into reasoning, text and calls. The result does not depend on where
 * the pieces are cut. The markers of reasoning, and the newlines that follow them, belong to no part. */
#pragma once

#include "answer/call_parser.h"
#include "job/output.h"

enum {
    MAX_THINKING_SPACE = 25, /* before an opening */
    MAX_THINKING_HELD = 64
};

/* Zeroed but for the first two. */
struct thinking {
    const struct reasoning_form *form;
    enum thinking_phase phase;
    char held[MAX_THINKING_HELD]; /* what may become a marker, and white space before the first */
    size_t held_length;
    size_t matched; /* how much of that is the marker's */
};

struct answer_parts {
    struct thinking thinking;
    struct call_parser parser;
    struct buffer reasoning;
    struct buffer answer;
    size_t length;     /* of all the pieces so far */
    size_t *tokens_at; /* where in the text a marker is a token, from the parser's place on */
    size_t token_count;
    size_t token_capacity;
};

/* The constraints outlive the parts. */
void answer_parts_init(struct answer_parts *parts, const struct constraints *constraints, int choice);
void answer_parts_free(struct answer_parts *parts);

/* Says that a marker is a token at this offset in the text, which is yet to be fed. */
void answer_parts_note_token(struct answer_parts *parts, size_t offset);

/* Fills the output's text, reasoning and calls with what `piece` settles; they are valid until the next call.
 * If the output has a finish, that is all the rest. The finish may become FINISH_TOOL_CALLS.
 * With `is_reasoning`, none of the piece is the answer proper, even if it runs past the reasoning's end. */
void answer_parts_feed(struct answer_parts *parts, struct output *output, const struct buffer *piece,
                       bool is_reasoning);
