/* Calls of tools, or pieces of them, as an answer makes them. A zeroed list is empty. */
#pragma once

#include "base/buffer.h"

enum {
    CALL_ID_LENGTH = 9 /* letters and digits: Mistral's templates take no other ids */
};

struct tool_call {
    int index;                   /* among the choice's calls */
    char id[CALL_ID_LENGTH + 1]; /* empty, like the name, in a piece that continues a call */
    struct buffer name;
    struct buffer arguments;
};

struct tool_calls {
    struct tool_call *items; /* [count] by ascending index */
    size_t count;
    size_t capacity;
    size_t text_bytes; /* of all names and arguments */
};

void tool_calls_begin(struct tool_calls *calls, int index, const char *id, const char *name);

/* Adds to the arguments of call `index`, which is the last so far. */
void tool_calls_extend(struct tool_calls *calls, int index, const char *arguments, size_t length);

/* Adds later pieces, joining those of one call. */
void tool_calls_append(struct tool_calls *calls, const struct tool_calls *later);

/* Leaves the list empty and usable. */
void tool_calls_free(struct tool_calls *calls);

/* Writes an id that depends on `key` alone. */
void tool_calls_make_id(char id[CALL_ID_LENGTH + 1], const void *key, size_t size);
