/* What transformers changes in a tokenizer as it loads it, as edits to the settings of tokenizer.json. */
#pragma once

#include "tokenizer/tokenizer_config.h"
#include "tokenizer/vocabulary.h"

/* For settings from tokenizer.json. */
void amend_pipeline(json_t *settings, const struct tokenizer_config *tokenizer_config);

/* For vocab.json and merges.txt, which say nothing of the steps around the model. */
bool amend_supply_pipeline(json_t *settings, const struct tokenizer_config *tokenizer_config,
                           struct error *error);

/* Likewise, once the vocabulary has its added tokens: the start and end tokens that the config asks for. */
bool amend_supply_postprocessor(json_t *settings, const struct tokenizer_config *tokenizer_config,
                                const struct vocabulary *vocabulary, struct error *error);

/* Joins to "added_tokens" those that the checkpoint's other documents list or name. */
bool amend_added_tokens(json_t *settings, const struct tokenizer_config *tokenizer_config,
                        const struct vocabulary *vocabulary, const struct checkpoint_source *source,
                        struct error *error);
