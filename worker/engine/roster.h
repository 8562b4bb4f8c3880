/* The jobs in the engine, by ticket. It gives their choices to the scheduler, and turns draws into outputs.
 * It belongs to the engine's thread. */
#pragma once

#include "engine/prefixes.h"

struct roster;

/* Outputs go to `news`. All that it is given outlives it. */
struct roster *roster_new(const struct model_info *model, const struct tokenizer *tokenizer,
                          struct scheduler *scheduler, struct prefixes *prefixes,
                          struct report_builder *news);
void roster_free(struct roster *roster);

void roster_add(struct roster *roster, uint64_t ticket, struct job *job);
void roster_withdraw(struct roster *roster, uint64_t ticket);

/* The next step, on the terms of scheduler_plan. */
struct plan *roster_plan(struct roster *roster, const struct speculation *speculation);

/* Fills `rows` [draw count]. The draws of all earlier plans must have been accepted. */
void roster_sample_rows(struct roster *roster, const struct plan *plan, struct sample_row *rows);

/* Takes `results` [draw count]. Those of choices that have ended since the plan was made are dropped. */
void roster_accept(struct roster *roster, const struct plan *plan, const struct sample_result *results);

/* The same for a model that scores, with `scores` [output rows][labels]. */
void roster_accept_scores(struct roster *roster, const struct plan *plan, const float *scores);

/* All but `active_blocks`, `rows_per_s` and the figures of drafts. */
struct engine_stats roster_stats(const struct roster *roster);
