/* What a tokenizer is made of; for this folder only. Text goes through the parts in this order:
 *
 *   added.raw -> normalizer -> added.normalized -> pretokenizer -> bpe -> postprocessor
 */
#pragma once

#include "tokenizer/added_tokens.h"
#include "tokenizer/bpe.h"
#include "tokenizer/decoder.h"
#include "tokenizer/postprocessor.h"
#include "tokenizer/pretokenizer.h"
#include "tokenizer/tokenizer.h"

struct tokenizer {
    json_t *settings; /* the parts borrow its strings */
    struct vocabulary vocabulary;
    struct added_tokens added;
    struct normalizer normalizer;
    struct pretokenizer pretokenizer;
    struct bpe bpe;
    struct postprocessor postprocessor;
    struct decoder decoder;
};
