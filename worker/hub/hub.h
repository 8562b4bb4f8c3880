/* Finds a checkpoint: a folder or a GGUF file as it is, or a hub id in the Hugging Face cache, downloaded if
 * need be. */
#pragma once

#include "hub/checkpoint_source.h"

struct hub_request {
    const char *model;        /* a folder, a GGUF file, OWNER/NAME or OWNER/NAME:QUANTIZATION */
    const char *revision;     /* NULL: main */
    const char *download_dir; /* NULL: where the Python client keeps its cache */
    bool offline;
    /* Or NULL. It may refuse a download before the weights come: once that has config.json, and again with
     * the headers of the weights' files. */
    bool (*check)(const struct checkpoint_source *source, struct error *error);
};

/* The caller closes the source. Blocks, and shows progress on standard error. */
struct checkpoint_source *hub_resolve(const struct hub_request *request, struct error *error);
