/* From a job's JSON to its answer, with a script or chance in the model's place. The tokenizer is the tiny
 * model's, with a few markers as special tokens. In every text here, ' stands for ". */
#pragma once

#include "records/record.h"
#include "service/prepare.h"
#include "tests/support/served_model.h"

struct rehearsal {
    struct served_model served;
    struct preparer preparer;
    struct grammar_cache *grammars;
    struct request request; /* the latest */
    struct delta answer;    /* likewise */
};

/* The state is a rehearsal, which has no template yet. */
int rehearsal_set_up(void **state);
int rehearsal_tear_down(void **state);

void rehearsal_use_template(struct rehearsal *rehearsal, const char *text);

void rehearsal_prepare(struct rehearsal *rehearsal, const char *job);
void rehearsal_expect_refusal(struct rehearsal *rehearsal, const char *job, const char *words);

/* `wanted` is how the prompt ends. */
void rehearsal_expect_prompt(struct rehearsal *rehearsal, const char *job, const char *wanted);

/* Answers the latest job from a script, or with NULL by chance. Before token `cut`, the choice is replaced
 * with one that replays the tokens so far. */
void rehearsal_run(struct rehearsal *rehearsal, const struct tokens *script, unsigned seed, size_t cut);

/* With a cut before each token in turn. What is expected is "reasoning|text|name(arguments)...|finish", where
 * the finish is "masked" if a token of the script was. */
void rehearsal_expect_answer(struct rehearsal *rehearsal, const char *job, const char *written,
                             const char *expected);
