/* The files that a worker needs of one hub model, in the cache. */
#pragma once

#include "hub/hub.h"
#include "hub/hub_cache.h"

/* Returns a folder that has them, for the caller to free. The request has a checked id and revision. */
char *snapshot_download(const struct hub_cache *hub_cache, const struct hub_request *request,
                        struct error *error);
