/* One answer to a job as it grows: what to ask the sampler, what text each token adds, and when it ends.
 * All of its state follows from its tokens, so accepting them again rebuilds it. */
#pragma once

#include "answer/answer_parts.h"
#include "answer/call_forms.h"
#include "answer/output_matcher.h"
#include "engine/logits_processors.h"
#include "engine/stop_strings.h"
#include "job/output.h"
#include "model/model.h"
#include "scheduler/sequence.h"
#include "tokenizer/detokenizer.h"

/* A marker that is one token. Parsers must see it even if it is special. */
struct marker_token {
    int32_t token;
    const char *spelling;
};

/* What the choices of a job share. It borrows the job and the tokenizer. */
struct choice_rules {
    const struct job *job;
    const struct tokenizer *tokenizer;
    int vocabulary_size;
    int adapter;                   /* that its spans name */
    struct stop_strings raw_stops; /* as struct stopping divides them */
    struct stop_strings content_stops;
    struct adjustments first_adjustments;
    struct token_masks masks;
    struct marker_token markers[2 * MAX_FORM_MARKERS]; /* of reasoning, and of calls */
    int marker_count;
    struct token_budget *token_budget; /* for the job's sequences; NULL unless the caller sets it */
};

struct choice_rules *choice_rules_new(const struct job *job, const struct model_info *model,
                                      const struct tokenizer *tokenizer);
/* Takes NULL. */
void choice_rules_free(struct choice_rules *rules);

struct choice {
    struct sequence sequence; /* the prompt and the answer; first, for choice_of */
    int index;
    const struct choice_rules *rules;
    struct adjustments adjustments;
    struct detokenizer *detokenizer;
    uint32_t *mask; /* scratch for the rules' masks */
    struct stop_search raw_search;
    struct stop_search content_search;
    struct output_matcher *matcher; /* NULL without a grammar */
    struct answer_parts parts;

    /* The latest token's text goes from `decoded` through raw_search to `text`, and through the parts and
     * content_search to `content`. */
    size_t decoded_length; /* of what was shown before the latest token */
    struct buffer decoded;
    struct buffer is_skipped; /* for each byte that raw_search has yet to give back: only it may see that */
    struct buffer text;
    struct buffer content;
};

/* In a job with `texts`, it is the text at `index`, and accepts no token. */
struct choice *choice_new(const struct choice_rules *rules, int index);
void choice_free(struct choice *choice);

static inline struct choice *choice_of(struct sequence *sequence) {
    return (struct choice *)sequence;
}

/* How to sample the next token; or with `samples_ahead`, the one at `ahead_at` unless that is 0. Valid until
 * the choice changes. */
struct sample_row choice_sample_row(struct choice *choice, int ahead_at);

/* Whether that row masks every token. */
bool choice_has_no_token_left(struct choice *choice);

/* Adds a token to an unfinished choice, or ends one that may have none. Fills all of the output but its last
 * three fields, which are the job's. The output borrows from `result`, and from the choice until that
 * changes. */
struct output choice_accept(struct choice *choice, const struct sample_result *result);

/* Accepts tokens that were sent before. Fails if the choice could not go on from them. */
bool choice_replay(struct choice *choice, const struct tokens *tokens, struct error *error);

/* Before its tokens, the log-probabilities of its prompt. The sampler is made to pick the prompt's token at
 * `position`, by a bias that no logit can match, and reports it from the raw logits as it does any other. The
 * row points to `bias`, which this fills. */
struct sample_row choice_prompt_row(const struct choice *choice, int position, struct token_adjustment *bias);

/* Takes that row's result, and counts it. Results come in the order of their positions. The output borrows
 * `result`, and lacks its last three fields. */
struct output choice_accept_prompt(struct choice *choice, struct sample_result *result);
