/* The adapters that jobs may ask for. They are numbered from 1, and 0 stands for the model's own name. Any
 * thread may call, and results last as long as the model. */
#pragma once

#include "base/buffer.h"
#include "model/model.h"

int named_adapter_count(const struct model_info *model);

/* Both are NULL for 0. */
const char *named_adapter_name(const struct model_info *model, int adapter);
const struct digest *named_adapter_digest(const struct model_info *model, int adapter);

/* Both are 0 if there is none. */
int named_adapter_find(const struct model_info *model, const char *name);
int named_adapter_find_digest(const struct model_info *model, const struct digest *digest);

/* The adapter that such a job's spans name: for 0 the merged one, if there is one. */
int named_adapter_applied(const struct model_info *model, int adapter);

/* A set of adapters is the union of their bits. */
static inline uint64_t named_adapter_bit(int adapter) {
    return adapter > 0 ? (uint64_t)1 << (adapter - 1) : 0;
}

/* Appends the names in a set, with commas between. */
void named_adapters_join(struct buffer *out, const struct model_info *model, uint64_t set);
