/* The part of preparing a job that concerns which tokens may be sampled, and which strings end an answer. */
#pragma once

#include "service/prepare.h"

/* Adds bad_words and the model's own bans to the job's. */
bool token_rules_resolve_bans(struct request *request, const struct preparer *preparer, struct error *error);

/* Once the job has its output constraints: puts its stop strings in the order that struct stopping asks for.
 */
bool token_rules_sort_stop_strings(struct job *job, const struct tokenizer *tokenizer, struct error *error);
