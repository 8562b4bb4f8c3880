/* Trying all the tokens of a trie at once. */
#pragma once

#include "grammar/lazy_dfa.h"
#include "grammar/token_index.h"

/* Appends the tokens whose bytes can be read from `state`. */
void walk_trie(struct tokens *found, struct lazy_dfa *lazy_dfa, const struct trie *trie, int32_t state);
