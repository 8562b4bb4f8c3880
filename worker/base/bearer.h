#pragma once

#include <stdbool.h>

/* Whether the value of an Authorization header, or NULL for none, is "Bearer KEY". The time that it takes
 * tells neither the key's bytes nor its length. */
bool bearer_matches(const char *authorization, const char *key);
