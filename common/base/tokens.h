/* A growing list of token ids. A zeroed one is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct tokens {
    int32_t *ids;
    size_t count;
    size_t capacity;
};

void tokens_push(struct tokens *tokens, int32_t id);
void tokens_append(struct tokens *tokens, const int32_t *ids, size_t count);

/* Leaves the list empty and usable. */
void tokens_free(struct tokens *tokens);
