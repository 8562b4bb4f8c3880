#include "protocol/tool_calls.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

static struct tool_call *add(struct tool_calls *calls, int index) {
    calls->items = memory_grow(calls->items, &calls->capacity, calls->count + 1, sizeof *calls->items);
    calls->items[calls->count] = (struct tool_call){.index = index};
    return &calls->items[calls->count++];
}

void tool_calls_begin(struct tool_calls *calls, int index, const char *id, const char *name) {
    struct tool_call *call = add(calls, index);
    snprintf(call->id, sizeof call->id, "%s", id);
    buffer_append_text(&call->name, name);
    calls->text_bytes += call->name.length;
}

void tool_calls_extend(struct tool_calls *calls, int index, const char *arguments, size_t length) {
    bool is_open = calls->count > 0 && calls->items[calls->count - 1].index == index;
    struct tool_call *call = is_open ? &calls->items[calls->count - 1] : add(calls, index);
    buffer_append(&call->arguments, arguments, length);
    calls->text_bytes += length;
}

void tool_calls_append(struct tool_calls *calls, const struct tool_calls *later) {
    for (size_t i = 0; i < later->count; i++) {
        const struct tool_call *piece = &later->items[i];
        if (piece->id[0]) {
            tool_calls_begin(calls, piece->index, piece->id, buffer_text(&piece->name));
        }
        tool_calls_extend(calls, piece->index, buffer_text(&piece->arguments), piece->arguments.length);
    }
}

void tool_calls_free(struct tool_calls *calls) {
    for (size_t i = 0; i < calls->count; i++) {
        buffer_free(&calls->items[i].name);
        buffer_free(&calls->items[i].arguments);
    }
    free(calls->items);
    *calls = (struct tool_calls){0};
}

void tool_calls_make_id(char id[CALL_ID_LENGTH + 1], const void *key, size_t size) {
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    uint64_t bits = XXH3_64bits(key, size);
    for (int i = 0; i < CALL_ID_LENGTH; i++) {
        id[i] = digits[bits % strlen(digits)];
        bits /= strlen(digits);
    }
    id[CALL_ID_LENGTH] = '\0';
}
