/* Rewrites text before it is split. A zeroed normalizer changes nothing. */
#pragma once

#include "tokenizer/pattern.h"

struct normalizer {
    struct normalizer_step *steps;
    size_t count;
    size_t capacity;
};

/* Borrows from `settings`. */
bool normalizer_read(struct normalizer *normalizer, json_t *settings, struct error *error);

/* Gives `sink` the normal form of `piece`, unless that is empty. What came from a user stays marked. */
bool normalizer_run(const struct normalizer *normalizer, struct pattern_scratch *scratch, struct piece piece,
                    struct piece_sink sink);

void normalizer_free(struct normalizer *normalizer);
