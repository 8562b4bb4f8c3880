/* tokenizer.json's regular expressions are written for Oniguruma, and run here on PCRE2. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

/* Appends a PCRE2 expression of the same meaning over one-byte symbols, and sets `symbols` [UNICODE_END] to
 * each code point's. The caller frees those, on failure too. Syntax that PCRE2 would read differently is
 * refused. */
bool oniguruma_translate(struct buffer *out, uint8_t **symbols, const char *expression, struct error *error);
