/* kernels/ngrams.h. */
#pragma once

#include "kernels/cpu/step.h"

void cpu_embed_ngrams(struct step *step, struct activation *out, const struct ngram_embedding *args);
