/* The task "score": a classifier's or a reward model's raw outputs for each text. */
#pragma once

#include "service/task.h"

prepare_function scoring_prepare;
bool scoring_accept(const struct partial_result *output, struct error *error);
void scoring_write_result(struct buffer *out, const struct task_state *state);
