/* A delta as pieces in the order in which they were said, for the APIs whose answer is a list of items. */
#pragma once

#include "protocol/delta.h"

enum piece_kind {
    PIECE_REASONING,
    PIECE_TEXT,
    PIECE_CALL,
};

/* Set `delta` and call pieces_next. The rest is then the piece, borrowed from the delta. */
struct piece_cursor {
    const struct delta *delta;
    size_t step;
    enum piece_kind kind;
    const struct tool_call *new_call; /* NULL unless the piece begins one */
    const struct buffer *text;        /* of a call, its arguments. Empty only in a new call */
};

bool pieces_next(struct piece_cursor *cursor);
