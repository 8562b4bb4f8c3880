/* Finds one quantization among the GGUF files of a model on the hub. */
#pragma once

#include "hub/hub.h"
#include "hub/hub_cache.h"

/* `wanted` is a quantization such as Q4_K_M, in any case, or a file's name. Returns the path of the model's
 * first file in the cache, for the caller to free. As with any checkpoint, a cached revision is not looked up
 * again. */
char *gguf_download(const struct hub_cache *cache, const struct hub_request *request, const char *wanted,
                    struct error *error);
