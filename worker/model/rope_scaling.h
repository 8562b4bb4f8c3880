/* The ways to stretch a rotation over a longer context. */
#pragma once

#include <jansson.h>

#include "model/config.h"

struct rope_scaling {
    struct model_config *config;
    struct rope *rope; /* one of the config's, with its count set */
    const json_t *parameters;
    double theta;
};

/* Sets the frequencies and the magnitude, as the parameters' type says. */
bool rope_scale(const struct rope_scaling *scaling, struct error *error);
