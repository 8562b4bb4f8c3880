/* Checkpoints that also see or hear. Only their language model runs, which their `text_config` describes. */
#pragma once

#include <stdbool.h>

/* A list ends at its size, or at a NULL. */
struct wrapper {
    const char *model_type;
    const char *generators[2]; /* as `architectures` names it */
    const char *classifier;    /* likewise, or NULL */
    const char *text_types[3]; /* that text_config may have; the first if it names none */
    const char *skipped[4];    /* patterns of the other parts' tensors */
    const char *misnamed[2]; /* how transformers begins some names when it saves, and how they should begin */
};

/* What may precede the names of the language model's tensors, besides its family's own prefixes. */
extern const char *const WRAPPER_PREFIXES[];

/* NULL for any other type. */
const struct wrapper *wrapper_find(const char *model_type);

/* Whether the tensor is of another part than the language model. Takes NULL. */
bool wrapper_ignores(const struct wrapper *wrapper, const char *tensor);
