/* The frequencies of rotary position embeddings. */
#pragma once

#include <jansson.h>

#include "model/config.h"

/* Fills `rotary_frequencies` from config.json, once the sizes in `config` are checked. */
bool rotary_read(struct model_config *config, const json_t *root, struct error *error);
