/* The frequencies of rotary position embeddings (RoPE), with their scalings. */
#pragma once

#include <jansson.h>

#include "model/config.h"

/* Fills the config's `ropes` from what family_read made, once the heads' sizes are checked. A scaling may
 * also change the contexts and the scale of attention. */
bool rope_read(struct model_config *config, const json_t *settings, struct error *error);
