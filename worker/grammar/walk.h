/* Trying all the tokens of a trie at once. */
#pragma once

#include "grammar/states.h"
#include "grammar/token_index.h"

/* Appends the tokens whose bytes can be read from `state`. */
void walk_trie(struct tokens *found, struct states *states, const struct trie *trie, int32_t state);
