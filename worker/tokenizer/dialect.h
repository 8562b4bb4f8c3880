/* tokenizer.json's regular expressions are written for Oniguruma, and run here on PCRE2. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Appends a PCRE2 expression of the same meaning. Syntax that PCRE2 would read differently is rewritten, or
 * else refused. */
bool dialect_translate(struct buffer *out, const char *expression, struct error *error);
