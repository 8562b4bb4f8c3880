/* The files that a worker needs of one hub model, in the cache. */
#pragma once

#include "hub/hub.h"
#include "hub/store.h"

/* Returns a folder that has them, for the caller to free. The request has a checked id and revision. */
char *snapshot_obtain(const struct store *store, const struct hub_request *request, struct error *error);
