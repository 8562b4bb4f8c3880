/* What one step runs: chunks of sequences, laid out as the flat arrays of a batch. */
#pragma once

#include "kernels/backend.h"
#include "scheduler/sequence.h"

/* Consecutive positions of one sequence. */
struct chunk {
    struct sequence *sequence;
    int first_position;
    int row_count;
    int logprob_rows;   /* how many of those rows give the log-probability of the token after them */
    int state_rows;     /* after how many of them recurrent state is stored */
    int replayed;       /* how many of them have run before, past the state */
    int drafted;        /* rows after those, for the start of the sequence's draft */
    float draft_chance; /* that all of them are right; 0 if it may have none */
    int first_block;    /* of its span */
};

/* A token to sample. */
struct sample {
    struct sequence *sequence; /* NULL once it is removed */
    int output;                /* which of the batch's output rows it is sampled from */
    int drafted;               /* how many of the output rows after that one are left to plan_follow_drafts */
    int ahead_at; /* unless 0, it is for this position, and counts only if the draft is right up to there */
    int prompt_position; /* unless 0, it adds no token, and tells how likely the one at this position is */
};

struct plan {
    struct batch batch;
    struct sample *samples; /* [sample_count] */
    int sample_count;
    struct chunk *chunks; /* [chunk_count] valid until one is removed */
    int chunk_count;
    int drafted_rows;
    int kept_rows; /* those of them whose token has proved right so far */
    int logprob_rows;
    bool is_awaited; /* its samples are to be pushed before the next plan is made */

    int index; /* which of a sequence's `sample_index` is this plan's */
    int32_t *tokens;
    struct span *spans;
    int32_t *output_rows;
    int32_t *blocks;
    size_t block_capacity;
    int32_t *state_blocks;
    size_t state_capacity;
};

void plan_init(struct plan *plan, const struct step_limits *limits, int index);
void plan_free(struct plan *plan);

void plan_clear(struct plan *plan);

/* Adds the sequence's next `row_count` positions, which then count as computed. Returns how many output
 * rows they take. */
int plan_add(struct plan *plan, struct sequence *sequence, int row_count, int state_rows);

/* Fills `batch` and `samples`. A chunk that reaches its sequence's end samples, which adds to the sequence's
 * length. A token that has not come back is named by its sample in `previous`. */
void plan_lay_out(struct plan *plan, const struct plan *previous, const struct block_pool *pool);

/* Call it for each sample in order, once those before are pushed. False if it is to be dropped: its sequence
 * is gone, or it follows a wrong draft. */
bool plan_keep_sample(struct plan *plan, const struct sample *sample);

/* Once the samples have been pushed: replaces them with the next of each sequence that cannot sample ahead,
 * if its draft has been right so far. */
void plan_follow_drafts(struct plan *plan);

/* Makes sure that `samples` does not name the sequence. */
void plan_forget(struct plan *plan, const struct sequence *sequence);
