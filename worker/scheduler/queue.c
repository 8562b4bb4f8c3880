#include "scheduler/queue.h"

void queue_init(struct queue *queue, int lookahead) {
    TAILQ_INIT(&queue->sequences);
    queue->count = 0;
    queue->lookahead = lookahead;
}

void queue_add(struct queue *queue, struct sequence *sequence) {
    sequence->overtakes_left = 2 * queue->lookahead;
    TAILQ_INSERT_TAIL(&queue->sequences, sequence, link);
    queue->count++;
}

void queue_add_preempted(struct queue *queue, struct sequence *sequence) {
    sequence->overtakes_left = 0;
    TAILQ_INSERT_HEAD(&queue->sequences, sequence, link);
    queue->count++;
}

void queue_remove(struct queue *queue, struct sequence *sequence) {
    TAILQ_REMOVE(&queue->sequences, sequence, link);
    queue->count--;
}

/* A block on the host counts for half: it needs a copy, and room. Only cache group 0 is asked. */
static int cache_score(struct sequence *sequence, const struct block_pool *pool) {
    int known = sequence_first_output(sequence);
    return block_table_count(&sequence->table, pool, sequence->tokens.ids, known, RESIDENCY_HOST) +
           block_table_count(&sequence->table, pool, sequence->tokens.ids, known, RESIDENCY_DEVICE);
}

struct sequence *queue_choose(struct queue *queue, const struct block_pool *pool) {
    /* Whoever overtakes a sequence also overtakes those ahead of it, so the first is first to reach its
     * limit. */
    struct sequence *sequence = TAILQ_FIRST(&queue->sequences);
    if (!sequence || sequence->overtakes_left == 0) {
        return sequence;
    }
    struct sequence *chosen = NULL;
    int most_cache_score = -1;
    for (int i = 0; sequence && i < queue->lookahead; i++) {
        int its_cache_score = cache_score(sequence, pool);
        if (its_cache_score > most_cache_score) {
            chosen = sequence;
            most_cache_score = its_cache_score;
        }
        sequence = TAILQ_NEXT(sequence, link);
    }
    return chosen;
}

void queue_overtake(struct sequence *sequence) {
    while ((sequence = TAILQ_PREV(sequence, sequence_list, link))) {
        sequence->overtakes_left--;
    }
}
