/* One adapter out of several weighted ones, as PEFT's add_weighted_adapter makes it. */
#pragma once

#include "model/adapters/adapters.h"
#include "model/adapters/lora.h"

/* Fills a zeroed `merged` from 1 to MAX_ADAPTERS sources. The caller frees it, on failure too. */
bool lora_merge(struct lora *merged, const struct lora *sources, const double *weights, int count,
                enum combination combination, struct error *error);
