/* The parts of a config that describe attention and experts. `settings` is what family_read made. */
#pragma once

#include <jansson.h>

#include "model/config.h"

enum {
    MAX_WIDTH = 1 << 18,
    WIDTH_MULTIPLE = 8,
};

/* Both follow the model's own sizes. */
bool config_read_attention(struct model_config *config, const json_t *settings, struct error *error);
bool config_read_experts(struct model_config *config, const json_t *settings, struct error *error);
