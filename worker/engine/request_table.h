/* The jobs in the engine, by handle. It gives their choices to the scheduler, and turns samples into outputs.
 * It belongs to the engine's thread. */
#pragma once

#include "engine/kv_cache_manager.h"

struct request_table;

/* Outputs go to `next_report`. All that it is given outlives it. */
struct request_table *request_table_new(const struct model_info *model, const struct tokenizer *tokenizer,
                                        struct scheduler *scheduler, struct kv_cache_manager *kv_cache,
                                        struct report_builder *next_report);
void request_table_free(struct request_table *table);

void request_table_add(struct request_table *table, uint64_t handle, struct job *job);
void request_table_withdraw(struct request_table *table, uint64_t handle);

/* The next step, on the terms of scheduler_plan. */
struct plan *request_table_plan(struct request_table *table, const struct speculation *speculation);

/* Fills `rows` [sample count]. The samples of all earlier plans must have been accepted. */
void request_table_sample_rows(struct request_table *table, const struct plan *plan, struct sample_row *rows);

/* Takes `results` [sample count]. Those of choices that have ended since the plan was made are dropped. */
void request_table_accept(struct request_table *table, struct plan *plan,
                          const struct sample_result *results);

/* The same for a model with a pooling head, with `outputs` [output rows][pooled_size]. */
void request_table_accept_pooled(struct request_table *table, const struct plan *plan, const float *outputs);

/* All but `active_blocks`, `rows_per_s` and the figures of drafts. */
struct engine_stats request_table_stats(const struct request_table *table);
