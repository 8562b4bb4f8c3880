/* What a job reports of its prompt without the model: the text, the token ids, and the settings. */
#pragma once

#include "service/task.h"

/* The tasks tokenize, detokenize and render, which do nothing else. */
prepare_function prompt_report_prepare_tokens;
prepare_function prompt_report_prepare_text;
prepare_function prompt_report_prepare_render;
void prompt_report_write_limit(struct buffer *out, const struct task_state *state);
void prompt_report_write_settings(struct buffer *out, const struct task_state *state);

/* The report's next piece, which the job's progress then counts. The output borrows from the job. False once
 * all that is left is the engine's. */
bool prompt_report_next(struct job *job, struct output *output);

/* Whether prompt_report_next may have anything. */
bool prompt_report_is_wanted(const struct job *job);
