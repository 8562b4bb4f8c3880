/* What the files behind adapters.h share. */
#pragma once

#include "model/adapters/adapters.h"
#include "model/adapters/lora.h"

enum {
    TERM_UNIT = 8 /* a low_rank's rank is a multiple of it */
};

struct adapters {
    const struct family *family;
    struct adapter_list list;
    struct lora served[MAX_ADAPTERS];  /* as the list has them */
    struct lora sources[MAX_ADAPTERS]; /* of the merged one */
    double weights[MAX_ADAPTERS];      /* of the sources */
    int source_count;
};
