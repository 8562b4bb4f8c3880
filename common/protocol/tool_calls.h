/* Tool calls, whole or in pieces, and their JSON in OpenAI's chat API and in stream records. A zeroed list is
 * empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    CALL_ID_LENGTH = 9, /* letters and digits: Mistral's templates take no other ids */
    MAX_TOOL_NAME_BYTES = 128,
};

#define TOOL_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:/-"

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

/* One call, or with `is_piece` what a stream adds to one. */
void tool_call_write(struct buffer *out, const struct tool_call *call, bool is_piece);

/* Appends `,"tool_calls":[...]`, if there are any. */
void tool_calls_write_member(struct buffer *out, const struct tool_calls *calls, bool are_pieces);

/* At most this many bytes are written for them. */
size_t tool_calls_json_bytes(const struct tool_calls *calls);

/* Adds the pieces that a stream record has. */
void tool_calls_read(struct tool_calls *calls, const json_t *record);

/* Whether a value is a string that can name a function. Fails with the rule. */
bool tool_check_name(const json_t *name, struct error *error);

enum tool_choice {
    TOOLS_AUTO,
    TOOLS_NONE,
    TOOLS_REQUIRED,
    TOOLS_NAMED,
};

/* False unless the value is one of the words that tool_choice may be. */
bool tool_choice_of_word(enum tool_choice *choice, const json_t *value);
