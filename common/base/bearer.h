/* API keys, as clients present them. */
#pragma once

#include "base/options.h"

/* The KEY of an Authorization header's value "Bearer KEY". NULL for another value, and for NULL. */
const char *bearer_token(const char *authorization);

/* Whether `given`, which may be NULL, is one of the keys. It runs in constant time, which reveals neither a
 * key's bytes nor its length. */
bool bearer_is_among(const char *given, const struct option_list *keys);
