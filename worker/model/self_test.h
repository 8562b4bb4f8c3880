/* What a device must pass before it serves. */
#pragma once

#include "model/model.h"

/* Runs a layer of each kind that the model has, with random weights of its shapes and types, on both back
 * ends, and compares what each operation leaves. Then checks that a probe row's logits have the same bits in
 * prefill and in decode batches of several sizes. Of the settings, only `quantization` counts, and whether
 * there are adapters or an `experts_on_cpu`, which are left untouched. Both back ends are fresh, and are
 * afterwards fit only to be destroyed. */
bool self_test_run(struct backend *subject, struct backend *reference, const struct model_config *config,
                   const struct model_settings *settings, struct error *error);

/* Runs one step of a model that has run none, so that no job waits for what a device prepares then. */
bool self_test_first_step(struct model *model, struct error *error);
