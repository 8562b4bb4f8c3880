#include "scheduler/queue.h"

void queue_init(struct queue *queue, int window) {
    TAILQ_INIT(&queue->sequences);
    queue->count = 0;
    queue->window = window;
}

void queue_add(struct queue *queue, struct sequence *sequence) {
    sequence->patience = 2 * queue->window;
    TAILQ_INSERT_TAIL(&queue->sequences, sequence, link);
    queue->count++;
}

void queue_add_preempted(struct queue *queue, struct sequence *sequence) {
    sequence->patience = 0;
    TAILQ_INSERT_HEAD(&queue->sequences, sequence, link);
    queue->count++;
}

void queue_remove(struct queue *queue, struct sequence *sequence) {
    TAILQ_REMOVE(&queue->sequences, sequence, link);
    queue->count--;
}

/* A block on the host counts for half: it needs a copy, and room. */
static int warmth(struct sequence *sequence, const struct block_pool *pool) {
    return sequence_cached_blocks(sequence, pool, RESIDENCE_HOST) +
           sequence_cached_blocks(sequence, pool, RESIDENCE_DEVICE);
}

struct sequence *queue_choose(struct queue *queue, const struct block_pool *pool) {
    /* Whoever overtakes a sequence also overtakes those ahead of it, so the first has the least patience. */
    struct sequence *sequence = TAILQ_FIRST(&queue->sequences);
    if (!sequence || sequence->patience == 0) {
        return sequence;
    }
    struct sequence *chosen = NULL;
    int most_warmth = -1;
    for (int i = 0; sequence && i < queue->window; i++) {
        int its_warmth = warmth(sequence, pool);
        if (its_warmth > most_warmth) {
            chosen = sequence;
            most_warmth = its_warmth;
        }
        sequence = TAILQ_NEXT(sequence, link);
    }
    return chosen;
}

void queue_overtake(struct sequence *sequence) {
    while ((sequence = TAILQ_PREV(sequence, sequence_list, link))) {
        sequence->patience--;
    }
}
