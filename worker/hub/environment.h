/* The variables of Hugging Face's Python client, which mean the same here. An empty one counts as unset. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* NULL when it is unset. */
const char *environment_get(const char *name);

bool environment_is_offline(void);

/* The caller frees what these return. */

/* The hub's address, with no slash at its end. */
char *environment_endpoint(struct error *error);
char *environment_cache(struct error *error);
/* "" when there is none. */
char *environment_token(struct error *error);
