/* Cuts normalized text into the words that merges stay within, spelt as the vocabulary spells them.
 * A zeroed pre-tokenizer leaves the text as one word. */
#pragma once

#include "base/buffer.h"
#include "tokenizer/pattern.h"

struct pretokenizer {
    struct pretokenizer_step *steps;
    size_t count;
    size_t capacity;
};

/* Borrows from `settings`. */
bool pretokenizer_read(struct pretokenizer *pretokenizer, json_t *settings, struct error *error);

/* Gives `sink` each word as soon as it is found. None is empty. */
bool pretokenizer_run(const struct pretokenizer *pretokenizer, struct pattern_scratch *scratch,
                      struct piece piece, struct piece_sink sink);

void pretokenizer_free(struct pretokenizer *pretokenizer);
