/* From a job's JSON to its answer, with a script or chance in the model's place. The tokenizer is the tiny
 * model's, with a few markers as special tokens. In every text here, ' stands for ". */
#pragma once

#include "records/record.h"
#include "service/prepare.h"
#include "tests/support/served_model.h"

struct answer_rig {
    struct served_model served;
    struct preparer preparer;
    struct grammar_cache *grammars;
    struct request request; /* the latest */
    struct delta answer;    /* likewise */
};

/* The state is an answer rig, which has no template yet. */
int answer_rig_set_up(void **state);
int answer_rig_tear_down(void **state);

/* With these special tokens, up to a NULL, beside the tiny model's own. */
struct answer_rig *answer_rig_new(const char *const *special_tokens);

/* Prepares a job, and takes over its text, which is plain JSON. */
struct error answer_rig_try(struct answer_rig *rig, char *text);

/* The latest job's, for the caller to free. */
struct buffer answer_rig_prompt(const struct answer_rig *rig);

struct error answer_rig_try_template(struct answer_rig *rig, const char *text);
void answer_rig_use_template(struct answer_rig *rig, const char *text);

void answer_rig_prepare(struct answer_rig *rig, const char *job);
void answer_rig_expect_refusal(struct answer_rig *rig, const char *job, const char *words);

/* `wanted` is how the prompt ends. */
void answer_rig_expect_prompt(struct answer_rig *rig, const char *job, const char *wanted);

/* Answers the latest job from a script, or with NULL by chance. Before token `cut`, the choice is replaced
 * with one that replays the tokens so far. */
void answer_rig_run(struct answer_rig *rig, const struct tokens *script, unsigned seed, size_t cut);

/* With a cut before each token in turn. What is expected is "reasoning|text|name(arguments)...|finish", where
 * the finish is "masked" if a token of the script was. */
void answer_rig_expect_answer(struct answer_rig *rig, const char *job, const char *written,
                              const char *expected);
