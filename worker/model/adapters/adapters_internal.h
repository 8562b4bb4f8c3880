/* What the files behind adapters.h share. */
#pragma once

#include "model/adapters/adapters.h"
#include "model/adapters/lora.h"
#include "model/adapters/lora_config.h"

enum {
    TERM_UNIT = 8 /* a lora_term's rank is a multiple of it */
};

struct adapters {
    const struct wrapper *wrapper;
    struct adapter_list list;
    struct lora served[MAX_ADAPTERS];  /* as the list has them */
    struct lora sources[MAX_ADAPTERS]; /* of the merged one */
    double weights[MAX_ADAPTERS];      /* of the sources */
    int source_count;
};

/* Fills a zeroed `merged` from 1 to MAX_ADAPTERS sources. The caller frees it, on failure too. */
bool lora_merge(struct lora *merged, const struct lora *sources, const double *weights, int count,
                enum combination combination, struct error *error);
