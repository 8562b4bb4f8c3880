/* The steps of kernels/sampling.h done literally, with a sort and with noise for every kept token. */
#pragma once

#include "kernels/sample_row.h"

/* The logits are sound, and at least one is allowed. Log-probabilities are worked out in doubles. */
struct sample_result sorting_sampler_run(const float *logits, int count, const struct sample_row *row);
