/* The ways to stretch a rotation over a longer context. */
#pragma once

#include <jansson.h>

#include "model/config.h"

struct rotary_scaling {
    struct model_config *config;
    struct rotary *rotary; /* one of the config's, with its count set */
    const json_t *parameters;
    double theta;
};

/* Sets the frequencies and the magnitude, as the parameters' type says. */
bool rotary_scale(const struct rotary_scaling *scaling, struct error *error);
