/* Whether a checkpoint could be run, from all but its weights' values. */
#pragma once

#include "hub/checkpoint_source.h"

/* For a hub_request. Refuses, by name, an architecture, a setting, a tensor or a type. */
bool model_check(const struct checkpoint_source *source, struct error *error);
