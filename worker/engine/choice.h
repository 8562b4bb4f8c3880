/* One answer to a job as it grows: what to ask the sampler, what text each token adds, and when it ends.
 * All of its state follows from its tokens, so accepting them again rebuilds it. */
#pragma once

#include "answer/forms.h"
#include "answer/guide.h"
#include "answer/parts.h"
#include "engine/adjustments.h"
#include "engine/stop_strings.h"
#include "job/output.h"
#include "model/model.h"
#include "scheduler/sequence.h"
#include "tokenizer/detokenizer.h"

/* A marker that is one token. Parsers must see it even if it is special. */
struct marker_token {
    int32_t token;
    const char *spelling;
    bool opens_calls;
};

/* What the choices of a job share. It borrows the job and the tokenizer. */
struct choice_rules {
    const struct job *job;
    const struct tokenizer *tokenizer;
    int vocabulary_size;
    int adapter; /* that its spans name */
    struct stop_strings stop_strings;
    struct adjustments first_adjustments;
    uint32_t *allowed_early; /* below min_tokens: every token that would not end the answer */
    struct marker_token markers[MAX_FORM_MARKERS + 2]; /* the form's, and the two of reasoning */
    int marker_count;
    struct ration *ration; /* for the job's sequences; NULL unless the caller sets it */
};

struct choice_rules *choice_rules_new(const struct job *job, const struct model_facts *model,
                                      const struct tokenizer *tokenizer);
/* Takes NULL. */
void choice_rules_free(struct choice_rules *rules);

struct choice {
    struct sequence sequence; /* the prompt and the answer; first, for choice_of */
    int index;
    const struct choice_rules *rules;
    struct adjustments adjustments;
    struct detokenizer *detokenizer;
    struct stop_search stop_search;
    struct guide *guide; /* NULL without a grammar */
    struct answer_parts parts;
    size_t decoded_length; /* before the latest token */
    struct buffer decoded; /* of the latest token */
    struct buffer text;    /* what the latest token settled of the text up to a stop string */
};

/* In a job that scores, it is the text at `index`, and accepts no token. */
struct choice *choice_new(const struct choice_rules *rules, int index);
void choice_free(struct choice *choice);

static inline struct choice *choice_of(struct sequence *sequence) {
    return (struct choice *)sequence;
}

/* How to draw the next token. Valid until the choice changes. */
struct sample_row choice_sample_row(const struct choice *choice);

/* Adds a token to an unfinished choice. Fills all of the output but its last three fields, which are the
 * job's. The output borrows from `result`, and from the choice until that changes. */
struct output choice_accept(struct choice *choice, const struct sample_result *result);

/* Accepts tokens that were sent before. Fails if the choice could not go on from them. */
bool choice_replay(struct choice *choice, const struct tokens *tokens, struct error *error);
