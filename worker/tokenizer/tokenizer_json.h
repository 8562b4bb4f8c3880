/* Reads the text of tokenizer.json. Nearly all of it is two lists, the model's "vocab" and "merges"; as a
 * tree of JSON values they would be most of a worker's start-up time, so they are read straight into tables.
 */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "tokenizer/vocabulary.h"

/* Offsets in `merge_text`: the left token's spelling ends at `middle`, where the right one's starts. */
struct spelt_merge {
    uint32_t start;
    uint32_t middle;
    uint32_t end;
};

struct tokenizer_json {
    json_t *settings; /* all but the two lists */
    struct spelt_merge *merges;
    size_t merge_count;
    size_t merge_capacity;
    struct buffer merge_text;
};

/* Fills a zeroed tokenizer_json and an empty vocabulary. Both must be freed, after a failure too. */
bool tokenizer_json_read(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary,
                         const struct buffer *text, struct error *error);

/* The same from two files: first vocab.json, then merges.txt. */
bool tokenizer_json_read_vocabulary(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary,
                                    const struct buffer *text, struct error *error);
bool tokenizer_json_read_merges(struct tokenizer_json *tokenizer_json, struct vocabulary *vocabulary,
                                const struct buffer *text, struct error *error);

/* For a merge with which `merge_text` now ends. */
void tokenizer_json_add_merge(struct tokenizer_json *tokenizer_json, struct spelt_merge merge);

void tokenizer_json_free(struct tokenizer_json *tokenizer_json);
