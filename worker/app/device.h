/* The one place that picks a back end. */
#pragma once

#include "app/settings.h"
#include "model/model.h"

/* Logs which it took, and why. A GPU has passed its self-test at the shapes of `config`. */
struct backend *device_open(const struct settings *settings, const struct model_config *config,
                            const struct model_settings *model, struct error *error);

struct backend *device_new_cpu(const struct settings *settings, struct error *error);

bool device_is_gpu(const struct backend *backend);
