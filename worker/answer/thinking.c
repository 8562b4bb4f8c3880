#include "answer/thinking.h"

#include <ctype.h>
#include <string.h>

static void release(struct thinking *thinking, struct buffer *out) {
    buffer_append(out, thinking->held, thinking->held_length);
    thinking->held_length = 0;
    thinking->matched = 0;
}

/* Holds the byte if it goes on with the marker, and moves to `next` once that is whole. */
static bool match(struct thinking *thinking, const char *marker, enum thinking_phase next, char byte) {
    if (byte != marker[thinking->matched]) {
        return false;
    }
    thinking->held[thinking->held_length++] = byte;
    if (!marker[++thinking->matched]) {
        *thinking = (struct thinking){.phase = next};
    }
    return true;
}

static bool await_opening(struct thinking *thinking, struct buffer *answer, char byte) {
    bool has_room = thinking->held_length + strlen(THINK_OPEN) < MAX_THINKING_HELD;
    if (thinking->matched == 0 && isspace((unsigned char)byte) && has_room) {
        thinking->held[thinking->held_length++] = byte;
        return true;
    }
    if (match(thinking, THINK_OPEN, THINKING_OPENED, byte)) {
        return true;
    }
    release(thinking, answer);
    thinking->phase = THINKING_NONE;
    return false;
}

static bool await_closing(struct thinking *thinking, struct buffer *reasoning, char byte) {
    if (match(thinking, THINK_CLOSE, THINKING_CLOSED, byte)) {
        return true;
    }
    if (thinking->matched > 0) {
        release(thinking, reasoning);
        return false;
    }
    buffer_append(reasoning, &byte, 1);
    return true;
}

/* With false the phase has changed, or held text has gone, and the byte is still to be read. */
static bool read_byte(struct thinking *thinking, struct buffer *reasoning, struct buffer *answer, char byte) {
    if (thinking->phase == THINKING_POSSIBLE) {
        return await_opening(thinking, answer, byte);
    }
    if (thinking->phase == THINKING_ON) {
        return await_closing(thinking, reasoning, byte);
    }
    if (byte != '\n') {
        thinking->phase = thinking->phase == THINKING_OPENED ? THINKING_ON : THINKING_NONE;
    }
    return byte == '\n';
}

void thinking_feed(struct thinking *thinking, struct buffer *reasoning, struct buffer *answer,
                   const struct buffer *piece) {
    size_t at = 0;
    while (at < piece->length && thinking->phase != THINKING_NONE) {
        at += read_byte(thinking, reasoning, answer, piece->data[at]);
    }
    buffer_append(answer, buffer_text(piece) + at, piece->length - at);
}

void thinking_finish(struct thinking *thinking, struct buffer *reasoning, struct buffer *answer) {
    release(thinking, thinking->phase == THINKING_ON ? reasoning : answer);
}
