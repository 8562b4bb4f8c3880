#include "base/tokens.h"

#include <string.h>

#include "base/memory.h"

void tokens_append(struct tokens *tokens, const int32_t *ids, size_t count) {
    if (count == 0) {
        return;
    }
    tokens->ids = memory_grow(tokens->ids, &tokens->capacity, tokens->count + count, sizeof *ids);
    memcpy(tokens->ids + tokens->count, ids, count * sizeof *ids);
    tokens->count += count;
}

void tokens_push(struct tokens *tokens, int32_t id) {
    tokens_append(tokens, &id, 1);
}

void tokens_free(struct tokens *tokens) {
    free(tokens->ids);
    *tokens = (struct tokens){0};
}
