/* One pass over the input, for the lines that have no row. */
#pragma once

#include "producer-tools/batch/batch_state.h"

struct batch {
    const struct batch_settings *settings;
    struct input *input;
    struct output_file output;
    struct batch_state state;
};

/* Returns true once every line has its row. */
bool batch_pass_run(struct batch *batch, struct error *error);

/* Publishes nothing: writes the answers that have come, and cancels the other jobs. */
bool batch_pass_cancel(struct batch *batch, struct error *error);
