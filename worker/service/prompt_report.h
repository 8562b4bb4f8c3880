/* What a job tells of its prompt without the model: the text, the token ids, and the settings. */
#pragma once

#include "service/prepare.h"

/* Makes a prepared job one that only reports, for the tasks tokenize, detokenize and render. */
void prompt_report_replace_answer(struct request *request, const struct preparer *preparer);

/* The next piece of those, which the job's progress then counts. The output borrows from the job. False once
 * all that is left is the engine's. */
bool prompt_report_next(struct job *job, struct output *output);

/* Whether prompt_report_next may have anything. */
bool prompt_report_is_wanted(const struct job *job);
