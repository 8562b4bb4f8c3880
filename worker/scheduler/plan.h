/* What one step runs: chunks of sequences, laid out as the flat arrays of a batch. */
#pragma once

#include "kernels/backend.h"
#include "scheduler/sequence.h"

/* Consecutive positions of one sequence. */
struct chunk {
    struct sequence *sequence;
    int first_position;
    int row_count;
};

struct plan {
    struct batch batch;
    struct sequence **draws; /* [batch.output_count] whose each output row is; NULL once it is removed */
    struct chunk *chunks;    /* [chunk_count] valid until one is removed */
    int chunk_count;

    int slot; /* which of a sequence's `draw_index` is this plan's */
    int32_t *tokens;
    struct span *spans;
    int32_t *output_rows;
    int32_t *blocks;
    size_t block_capacity;
};

void plan_init(struct plan *plan, const struct step_limits *limits, int slot);
void plan_free(struct plan *plan);

void plan_clear(struct plan *plan);

/* Adds the sequence's next `row_count` positions, which then count as computed. */
void plan_add(struct plan *plan, struct sequence *sequence, int row_count);

/* Fills `batch` and `draws`. A chunk that reaches its sequence's end draws, which adds to the sequence's
 * length. A token that has not come back is named by its draw in `previous`. */
void plan_lay_out(struct plan *plan, const struct plan *previous, int block_size);

/* Makes sure that `draws` does not name the sequence. */
void plan_forget(struct plan *plan, const struct sequence *sequence);
