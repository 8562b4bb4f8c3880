/* The one place that picks a back end. */
#pragma once

#include "app/settings.h"
#include "model/config.h"

/* Logs which it took, and why. */
struct backend *device_open(const struct settings *settings, const struct model_config *config,
                            struct error *error);
