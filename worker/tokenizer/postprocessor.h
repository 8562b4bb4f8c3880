/* The tokens that go around an encoded text, such as a start token. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/tokens.h"
#include "tokenizer/vocabulary.h"

struct postprocessor {
    const struct vocabulary *vocabulary;
    struct tokens before;
    struct tokens after;
};

/* Fills a zeroed `postprocessor`. */
bool postprocessor_read(struct postprocessor *postprocessor, const struct vocabulary *vocabulary,
                        json_t *settings, struct error *error);

void postprocessor_free(struct postprocessor *postprocessor);
