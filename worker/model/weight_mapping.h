/* Each weight that a config implies, and how it is made from a checkpoint's tensors. */
#pragma once

#include "model/families/family.h"
#include "model/quantized/linear.h"
#include "model/weights.h"

enum {
    MAX_MODULES = 3
};

enum weight_role {
    ROLE_BIAS,
    ROLE_NORM_SCALE,
    ROLE_CHOICE_BIAS,
    ROLE_EMBEDDINGS,
    ROLE_POSITIONS,
    ROLE_HEAD,
    ROLE_SCORE_HEAD,
    ROLE_LINEAR,
    ROLE_ROUTER,
    ROLE_EXPERT,
    ROLE_KEY_HEADS, /* each part is transposed */
    ROLE_VALUE_HEADS,
    ROLE_COUNT
};

struct role_traits {
    bool quantizable;  /* it may be quantized */
    bool adaptable;    /* an adapter may change it */
    bool with_experts; /* it goes where the experts run */
};

extern const struct role_traits ROLE_TRAITS[ROLE_COUNT];

/* A module with `rows` outputs; for a vector, a tensor of that length. */
struct module {
    char name[LINEAR_NAME_SIZE];
    int rows;
};

/* The parts that a source gives: `count` runs of `rows` rows, `stride` apart. A zeroed cut is all of it. */
struct slices {
    int first_row;
    int rows;
    int count;
    int stride;
};

struct mapping {
    struct weight **destination;
    enum weight_kind kind;
    enum weight_role role;
    int columns; /* 1 for a vector */
    struct module modules[MAX_MODULES];
    int module_count;
    struct slices slices;
    int expert; /* its number, for ROLE_EXPERT */
};

/* The names that one checkpoint uses, where a family allows several. */
struct naming {
    const char *prefix;
    const char *head; /* NULL: no mapping for a head */
    const struct expert_names *experts;
};

typedef bool weight_mapping_visitor(void *context, const struct mapping *mapping, struct error *error);

/* Visits the largest weights first, and stops at a failure. Mappings that cut the same source are neighbours.
 * Destinations are in `weights`, which weights_init has prepared. */
bool weight_mappings_visit(struct weights *weights, const struct model_config *config,
                           const struct naming *naming, weight_mapping_visitor *visit, void *context,
                           struct error *error);

/* Part `index` of a weight is some rows of one of its sources. */
struct mapping_part {
    int module;
    int first_row;
    int rows;
};

int mapping_part_count(const struct mapping *mapping);
struct mapping_part mapping_part(const struct mapping *mapping, int index);
