/* The waiting sequences of one priority, and which of them should start next.
 *
 * Among the first `lookahead`, the one with the most blocks cached goes first, and the oldest of equals. So
 * the sequences that share a prefix start together, while it is there. None is overtaken more than twice
 * `lookahead` times, and one that was preempted never is. */
#pragma once

#include "scheduler/sequence.h"

struct queue {
    struct sequence_list sequences;
    int count;
    int lookahead;
};

void queue_init(struct queue *queue, int lookahead);

void queue_add(struct queue *queue, struct sequence *sequence);
void queue_add_preempted(struct queue *queue, struct sequence *sequence);
void queue_remove(struct queue *queue, struct sequence *sequence);

/* NULL if the queue is empty. */
struct sequence *queue_choose(struct queue *queue, const struct block_pool *pool);

/* Notes that the chosen sequence starts before those that are ahead of it. */
void queue_overtake(struct sequence *sequence);
