/* The one place that picks a back end. */
#pragma once

#include "app/settings.h"
#include "runner/runner.h"

/* Loads the model on the device that the settings ask for, and logs which it took, and why. A GPU has passed
 * its self-test at the shapes of `config`. */
struct runner *device_load_model(const struct checkpoint_source *source, const struct settings *settings,
                                 const struct model_config *config, struct error *error);
