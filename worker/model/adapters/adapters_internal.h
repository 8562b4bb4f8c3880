/* What the files behind adapters.h share. */
#pragma once

#include "model/adapters/adapters.h"
#include "model/adapters/lora.h"
#include "model/adapters/lora_config.h"

enum {
    TERM_UNIT = 8 /* a lora_term's rank is a multiple of it */
};

struct adapters {
    const struct family *family;
    struct adapter_list list;
    struct lora served[MAX_ADAPTERS];  /* as the list has them */
    struct lora sources[MAX_ADAPTERS]; /* of the merged one */
    double weights[MAX_ADAPTERS];      /* of the sources */
    int source_count;
};

/* Sets `saved->is_changed`, by the model's layer or vector. Unless `sums` is NULL, adds to it [outputs,
 * inputs] what the tensor differs by, times its weight. */
bool saved_compare(float *sums, struct saved_tensor *saved, const struct linear *linear, struct error *error);

/* What an adapter's saved tensors add to a claimed layer or vector: [outputs, inputs], or NULL for nothing.
 * The caller frees it, on failure too. */
bool saved_difference(float **difference, const struct lora *lora, const struct linear *linear,
                      struct error *error);
