/* Log-probabilities as the completions API has them: four lists, each with an item for every token. */
#pragma once

#include "base/buffer.h"

/* `entries` are a delta's. `text_offset` counts the characters of the echoed prompt and of the answer's
 * earlier tokens, and is moved past these. */
void legacy_logprobs_write(struct buffer *out, const struct buffer *entries, size_t *text_offset);
