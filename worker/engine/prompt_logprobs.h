/* The log-probability of a token of the prompt. The sampler is made to sample that token, by a bias that no
 * logit can match, and reports it from the raw logits as it does any other. */
#pragma once

#include "engine/choice.h"

/* For the token at `position`. The row points to `bias`, which this fills. */
struct sample_row prompt_logprobs_row(const struct choice *choice, int position,
                                      struct token_adjustment *bias);

/* Takes that row's result, and counts it. Results come in the order of their positions. The output borrows
 * `result`, and lacks its last three fields. */
struct output prompt_logprobs_accept(struct choice *choice, struct sample_result *result);
