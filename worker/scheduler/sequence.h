/* One run of tokens that grows by a sample at a time. Its owner sets the fields before `state` of a zeroed
 * one, and pushes each sampled token; the scheduler writes the rest. */
#pragma once

#include <sys/queue.h>

#include "base/tokens.h"
#include "cache/block_table.h"
#include "protocol/priority.h"
#include "scheduler/proposer.h"

enum {
    PLANS_IN_FLIGHT = 2
};

enum sequence_state {
    SEQUENCE_UNSCHEDULED, /* not added, removed, or its last sample has been planned and it needs no more */
    SEQUENCE_WAITING,
    SEQUENCE_RUNNING,
};

/* Limits the samples in a plan of the sequences that share it. Those left out keep their blocks. */
struct token_budget {
    bool is_limited;
    int left;
};

enum snapshot_kind {
    SNAPSHOT_NONE,
    SNAPSHOT_LASTING, /* in a prompt */
    SNAPSHOT_ROLLING, /* in an answer: the next replaces it */
};

/* What snapshots.h knows of a running sequence. Places are counted in blocks, and 0 is none. */
struct snapshots {
    int latest;                 /* that it took, or went on from */
    int lasting;                /* likewise, of that kind */
    int rolling;                /* that it took */
    bool rolls;                 /* it had room for a rolling one when it last asked */
    int next_cut;               /* where its prompt is to have the next */
    enum snapshot_kind planned; /* what the latest plan leaves its state as */
};

struct sequence {
    void *owner;
    struct tokens tokens;     /* the prompt, then the samples that have come back */
    int max_length;           /* no token is sampled past this many */
    int prompt_length;        /* 0 if no next turn will rewrite its end: a text to score, or a prefix */
    struct block_table table; /* the owner sets its root */
    enum priority priority;   /* the scheduler may raise it */
    int adapter;
    struct token_budget *token_budget; /* or NULL */
    bool is_resumed;                   /* it drew some of its tokens elsewhere */
    bool samples_ahead; /* its sampling does not depend on earlier tokens, so a draft is verified at once */
    /* For prompt log-probabilities: the logits of the positions from `logprobs_done` up to `logprobs_end`,
     * which is before its last token, are wanted too. The owner counts those that come back. */
    int logprobs_done;
    int logprobs_end;

    enum sequence_state state;
    int length;   /* `tokens`, and the samples that are planned but not yet back */
    int computed; /* positions whose keys and values are stored, or will be by the planned steps */
    int replayed; /* positions after those that it has run, but that its recurrent state has not seen */
    int logprobs_planned;              /* `logprobs_done`, and those that are planned but not yet back */
    int cached_tokens;                 /* positions that it found in the cache when it last began to run */
    int sample_index[PLANS_IN_FLIGHT]; /* where each of the plans has its sample, if it has one */
    int overtakes_left;                /* how many more times it may be overtaken while it waits */
    int64_t deferred_in;               /* the round of the slots in which it waits for another's snapshot */
    struct snapshots snapshots;
    struct draft *draft; /* the proposer's, or NULL */
    TAILQ_ENTRY(sequence) link;
};

TAILQ_HEAD(sequence_list, sequence);

/* Whether it may have another sample in this plan, which then counts. */
static inline bool sequence_take_budget(struct sequence *sequence) {
    struct token_budget *token_budget = sequence->token_budget;
    return !token_budget || !token_budget->is_limited || token_budget->left-- > 0;
}

/* Whether its last sample has been planned. */
static inline bool sequence_is_complete(const struct sequence *sequence) {
    return sequence->length == sequence->max_length;
}

static inline bool sequence_wants_logprobs(const struct sequence *sequence) {
    return sequence->logprobs_planned < sequence->logprobs_end;
}

/* The first position whose logits are still needed. The cache cannot stand in for it, or for any later. */
static inline int sequence_first_output(const struct sequence *sequence) {
    return sequence_wants_logprobs(sequence) ? sequence->logprobs_planned : sequence->length - 1;
}
