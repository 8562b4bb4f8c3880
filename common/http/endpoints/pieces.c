#include "http/endpoints/pieces.h"

/* A call that was in progress ends before any text. */
enum {
    STEP_REASONING,
    STEP_OPEN_CALL,
    STEP_TEXT,
    STEP_FIRST_CALL,
};

static bool yield(struct piece_cursor *cursor, enum piece_kind kind, const struct buffer *text,
                  const struct tool_call *new_call) {
    cursor->kind = kind;
    cursor->text = text;
    cursor->new_call = new_call;
    return new_call || text->length > 0;
}

static bool take_step(struct piece_cursor *cursor, size_t step) {
    const struct delta *delta = cursor->delta;
    const struct tool_call *calls = delta->calls.items;
    if (step == STEP_REASONING) {
        return yield(cursor, PIECE_REASONING, &delta->reasoning, NULL);
    }
    if (step == STEP_OPEN_CALL) {
        return delta->calls.count > 0 && !calls->id[0] && yield(cursor, PIECE_CALL, &calls->arguments, NULL);
    }
    if (step == STEP_TEXT) {
        return yield(cursor, PIECE_TEXT, &delta->text, NULL);
    }
    const struct tool_call *call = &calls[step - STEP_FIRST_CALL];
    return call->id[0] && yield(cursor, PIECE_CALL, &call->arguments, call);
}

bool pieces_next(struct piece_cursor *cursor) {
    while (cursor->step < STEP_FIRST_CALL + cursor->delta->calls.count) {
        if (take_step(cursor, cursor->step++)) {
            return true;
        }
    }
    return false;
}
