/* The checks and the tokenizing that a job which scores needs. */
#pragma once

#include "service/prepare.h"

/* Fails unless the request asks for what the model does. */
bool scoring_check_task(const struct request *request, const struct model_info *model, struct error *error);

/* Gives the job its texts, as tokens. Those in `saved`, which may be NULL, are finished. */
bool scoring_prepare(struct request *request, const struct preparer *preparer,
                     const struct saved_scores *saved, struct error *error);
