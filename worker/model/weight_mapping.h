/* Each weight that a config implies, and how it is made from a checkpoint's tensors. */
#pragma once

#include "model/families/family.h"
#include "model/quantized/linear.h"
#include "model/weights.h"

enum {
    MAX_MODULES = 4,
    MAX_FLATTENED_RANK = 3
};

enum weight_role {
    ROLE_BIAS,
    ROLE_NORM_SCALE,
    ROLE_PLAIN_SCALE, /* as stored, even in a family whose norms add one */
    ROLE_EXPERT_VECTOR,
    ROLE_EMBEDDINGS,
    ROLE_TABLE, /* another with a row for each token, which only `embed` reads */
    ROLE_POSITIONS,
    ROLE_HEAD,
    ROLE_SCORE_HEAD,
    ROLE_LINEAR,
    ROLE_BARE_MATRIX, /* an unquantized tensor, and no module */
    ROLE_ROUTER,
    ROLE_EXPERT,
    ROLE_TOKEN_EXPERTS, /* a table of integers, as expert_tensors.h reads it */
    ROLE_KEY_HEADS,     /* each part is transposed */
    ROLE_VALUE_HEADS,
    ROLE_TAPS,      /* a convolution's, flattened with the channels last */
    ROLE_REORDERED, /* a linear layer whose heads are not in the order that adapters were trained on */
    ROLE_COUNT
};

struct role_traits {
    bool quantizable;
    bool is_table;     /* `embed` reads it */
    bool adaptable;    /* an adapter may change it */
    bool with_experts; /* it goes where the experts run */
};

extern const struct role_traits ROLE_TRAITS[ROLE_COUNT];

/* A module with `rows` outputs; for a vector, a tensor of that length. */
struct module {
    char name[LINEAR_NAME_SIZE];
    int rows;
};

/* The parts that one module gives: `count` runs of `rows` rows, `stride` apart. Zeroed, it is all of it. */
struct slices {
    int first_row;
    int rows;
    int count;
    int stride;
};

struct weight_mapping {
    struct weight **destination;
    enum weight_kind kind;
    enum weight_role role;
    int columns; /* 1 for a vector */
    struct module modules[MAX_MODULES];
    int module_count;
    struct slices slices;
    int expert;                           /* the number of the one that it belongs to */
    bool is_down;                         /* an expert's second matrix */
    bool is_interleaved;                  /* its one module's even rows are put before the odd ones */
    const struct ngram_hash *hash;        /* of a ROLE_TABLE of n-grams; else NULL */
    int stored_shape[MAX_FLATTENED_RANK]; /* of a vector that is stored with more dimensions; else zeros */
};

/* The names that one checkpoint uses, where a family allows several. */
struct naming {
    const char *prefix;
    const char *head; /* NULL: no mapping for a head */
    const struct expert_names *experts;
};

typedef bool weight_mapping_visitor(void *context, const struct weight_mapping *mapping, struct error *error);

/* Visits the largest weights first, and stops at a failure. Mappings that slice one module are adjacent.
 * Destinations are in `weights`, which weights_init has prepared. */
bool weight_mappings_visit(struct weights *weights, const struct model_config *config,
                           const struct naming *naming, weight_mapping_visitor *visit, void *context,
                           struct error *error);

/* Part `index` of a weight is some rows of one of its modules. */
struct weight_mapping_part {
    int module;
    int first_row;
    int rows;
};

int weight_mapping_part_count(const struct weight_mapping *mapping);
struct weight_mapping_part weight_mapping_part(const struct weight_mapping *mapping, int index);

/* ---- For the kinds of layer. ---- */

/* weight_mappings_visit at work. After a failure, nothing more is visited. */
struct weight_walk {
    const struct model_config *config;
    const struct expert_names *experts;
    weight_mapping_visitor *visit;
    void *context;
    struct error *error;
    bool failed;
    bool is_reordered;                 /* the linear layers at hand are ROLE_REORDERED */
    char prefix[LINEAR_NAME_SIZE / 2]; /* of the modules at hand */
};

/* Makes the walk's prefix that of a module, until it leaves with what this returned. */
size_t weight_walk_enter(struct weight_walk *walk, const char *module);
void weight_walk_leave(struct weight_walk *walk, size_t outer);

/* A module, by its name after the walk's prefix. A list of them ends at MAX_MODULES, or at a NULL name. */
struct module_name {
    const char *name;
    int rows;
};

#define MODULES(...) ((const struct module_name[MAX_MODULES]){__VA_ARGS__})

/* Visits `mapping`, made of `modules` with `ending` after each name. */
void weight_map_tensors(struct weight_walk *walk, struct weight_mapping mapping,
                        const struct module_name *modules, const char *ending);

/* Each visits one weight, which is made of `modules` one after another, and then any bias. */
void weight_map_matrix(struct weight_walk *walk, struct weight_mapping mapping,
                       const struct module_name *modules);
void weight_map_vector(struct weight_walk *walk, struct weight **destination, enum weight_role role,
                       const struct module_name *modules, const char *ending);
void weight_map_linear(struct weight_walk *walk, struct module_weights *linear,
                       const struct module_name *modules, int columns, bool has_bias);

/* A vector of all the elements of the tensor `name`. Its `shape` ends at MAX_FLATTENED_RANK, or at a 0. */
void weight_map_flattened(struct weight_walk *walk, struct weight **destination, enum weight_role role,
                          const char *name, const int shape[MAX_FLATTENED_RANK]);

/* Nothing, if `name` is NULL. */
void weight_map_norm(struct weight_walk *walk, struct module_weights *norm, const char *name, int width);

/* From the gate's and the up projection's modules, or from one that is both. */
void weight_map_gated(struct weight_walk *walk, struct weight_mapping mapping, const char *const names[2],
                      int width);
