/* When a sequence's recurrent state becomes a snapshot (cache/state_table.h). A prefix hit can end only at
 * one, and each is as large as thousands of tokens' keys and values. So they are taken where a hit is likely:
 *
 *     | system prompt | document | question   <think> | the answer so far ...
 *                     ^          ^          ^                            ^
 *                     where other prompts   just before                  its last whole blocks
 *                     part from it          the prompt's end
 *
 * A chunk of a prompt is cut there. Other prompts are those in the cache, and those that wait. One that waits
 * and could start from the next snapshot is deferred until that is there, so a burst computes its prefix
 * once. While any waits, running sequences pin that snapshot, as they do the blocks before it.
 *
 * These calls are for a model with state, when prefix caching is on. */
#pragma once

#include "scheduler/slots.h"

/* Where a prompt of this length has its last snapshot, in blocks. */
int snapshots_prompt_end(int prompt_length, int block_size);

/* The sequence has just skipped to a snapshot. */
void snapshots_note_hit(struct sequence *sequence, const struct block_pool *pool);

/* Once a running sequence has its blocks for a step: chooses its next cut, defers those that share it, and
 * sees to its pin. */
void snapshots_look_ahead(struct slots *slots, struct sequence *sequence);

/* Perhaps shortens the `*row_count` that the sequence is about to run. Returns after how many of them its
 * state is to be stored. */
int snapshots_plan(const struct slots *slots, struct sequence *sequence, int *row_count);

/* Once its steps have been submitted, and its whole blocks cached: takes the snapshot that was planned. */
void snapshots_take(struct sequence *sequence, struct block_pool *pool);

/* After that, if it stops running: keeps what a next turn, or the sequence itself, may go on from. */
void snapshots_leave(struct sequence *sequence, struct block_pool *pool);
