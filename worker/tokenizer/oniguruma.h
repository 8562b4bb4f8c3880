/* tokenizer.json's regular expressions are written for Oniguruma, and run here on PCRE2. */
#pragma once

#include "tokenizer/alphabet.h"

/* Appends a PCRE2 expression of the same meaning over the symbols of `alphabet`, which it fills; the caller
 * frees those, on failure too. Syntax that PCRE2 would read differently is refused. */
bool oniguruma_translate(struct buffer *out, struct alphabet *alphabet, const char *expression,
                         struct error *error);
