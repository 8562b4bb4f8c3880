#include "model/loader.h"

#include "base/memory.h"
#include "model/fingerprint.h"

struct loader {
    const struct weight_plan *plan;
    const struct model_config *config;
    struct placement placement;
    size_t bytes;
    size_t lent_bytes;
    enum dtype expert_type; /* in the layer at hand; DTYPE_F32 stands for every unquantized type */
};

static bool read_vector(const struct loader *loader, struct host_matrix *vector, const struct linear *source,
                        enum weight_role role, struct error *error) {
    const struct stored_tensor *stored = source->tensors[LINEAR_WEIGHT];
    vector->tensor = tensor_dense(stored->data, DTYPE_F32, 1, source->shape.outputs);
    if (!stored_float_dtype(&vector->tensor.dtype, stored, error) ||
        !adapters_change_vector(loader->plan->adapters, vector, source, error)) {
        return false;
    }
    if (role == ROLE_NORM_SCALE && loader->config->family->norms_add_one) {
        host_matrix_widen(vector);
        float *scales = vector->elements;
        for (int i = 0; i < vector->tensor.columns; i++) {
            scales[i] += 1;
        }
    }
    return true;
}

static bool read_source(const struct loader *loader, struct host_matrix *matrix, const struct recipe *recipe,
                        const struct linear *source, struct error *error) {
    if (recipe->kind == WEIGHT_VECTOR) {
        return read_vector(loader, matrix, source, recipe->role, error);
    }
    if (!linear_convert(matrix, source, ROLE_TRAITS[recipe->role].compact ? LINEAR_COMPACT : LINEAR_PLAIN,
                        error)) {
        return false;
    }
    if (recipe->role == ROLE_KEY_HEADS ||
        (recipe->role == ROLE_EMBEDDINGS && matrix->tensor.dtype == DTYPE_U4)) {
        host_matrix_widen(matrix);
    }
    return true;
}

static bool check_expert_type(struct loader *loader, const struct recipe *recipe, const struct tensor *tensor,
                              struct error *error) {
    enum dtype type = tensor_groups(tensor) > 0 ? tensor->dtype : DTYPE_F32;
    if (recipe->expert == 0 && recipe->kind == WEIGHT_GATED) {
        loader->expert_type = type;
    }
    return type == loader->expert_type ||
           error_set(error, ERROR_SETUP, "%s is not quantized as the rest of its layer's experts are",
                     recipe->sources[0].name);
}

static bool attach_adapters(const struct loader *loader, const struct planned_weight *item,
                            struct error *error) {
    const struct recipe *recipe = &item->recipe;
    int count = recipe_part_count(recipe);
    struct adapted_rows *rows = memory_new(count, sizeof *rows);
    for (int i = 0; i < count; i++) {
        struct recipe_part part = recipe_part(recipe, i);
        rows[i] = (struct adapted_rows){&item->sources[part.source], part.first_row, part.rows};
    }
    bool attached = adapters_attach(loader->plan->adapters, loader->placement.backend, *recipe->destination,
                                    rows, count, error);
    free(rows);
    return attached;
}

static bool attach_embeddings(const struct loader *loader, const struct planned_weight *item,
                              struct error *error) {
    const struct linear table = weight_plan_embeddings(item);
    return adapters_attach_embeddings(loader->plan->adapters, loader->placement.backend,
                                      loader->plan->embedding_changes, &table, error);
}

static struct backend *backend_for(const struct loader *loader, const struct recipe *recipe) {
    return ROLE_TRAITS[recipe->role].with_experts ? loader->placement.expert_backend
                                                  : loader->placement.backend;
}

/* A score head may come from a file beside the checkpoint's, which nothing watches for changes. */
static bool can_lend(const struct loader *loader, const struct recipe *recipe,
                     const struct host_matrix *sources) {
    bool can = loader->placement.lends && loader->placement.backend->ops->borrow_weight &&
               backend_for(loader, recipe) == loader->placement.backend && recipe->kind != WEIGHT_VECTOR &&
               recipe->role != ROLE_SCORE_HEAD;
    for (int i = 0; i < recipe->source_count; i++) {
        can = can && !sources[i].elements && tensor_groups(&sources[i].tensor) == 0;
    }
    return can;
}

static bool load_parts(struct loader *loader, const struct planned_weight *item,
                       const struct host_matrix *sources, struct error *error) {
    const struct recipe *recipe = &item->recipe;
    int count = recipe_part_count(recipe);
    struct tensor *parts = memory_new(count, sizeof *parts);
    void **transposed = memory_new(count, sizeof *transposed);
    for (int i = 0; i < count; i++) {
        struct recipe_part part = recipe_part(recipe, i);
        const struct tensor *source = &sources[part.source].tensor;
        bool is_vector = recipe->kind == WEIGHT_VECTOR;
        parts[i] = is_vector ? *source : tensor_slice_rows(source, part.first_row, part.rows);
        if (recipe->role == ROLE_KEY_HEADS) {
            transposed[i] = elements_transpose(parts[i].data, part.rows, recipe->columns, sizeof(float));
            parts[i] = tensor_dense(transposed[i], DTYPE_F32, recipe->columns, part.rows);
        }
        size_t bytes = is_vector ? part.rows * sizeof(float) : tensor_device_bytes(&parts[i]);
        loader->bytes += bytes;
        loader->lent_bytes += item->is_lent ? bytes : 0;
    }
    struct backend *backend = backend_for(loader, recipe);
    const struct backend_ops *ops = backend->ops;
    *recipe->destination =
        (item->is_lent ? ops->borrow_weight : ops->load_weight)(backend, recipe->kind, parts, count, error);
    for (int i = 0; i < count; i++) {
        free(transposed[i]);
    }
    free(transposed);
    free(parts);
    return *recipe->destination != NULL;
}

static bool load_item(struct loader *loader, struct planned_weight *item, struct error *error) {
    const struct recipe *recipe = &item->recipe;
    struct host_matrix sources[MAX_SOURCES] = {0};
    bool loaded = true;
    for (int i = 0; loaded && i < recipe->source_count; i++) {
        loaded = read_source(loader, &sources[i], recipe, &item->sources[i], error);
    }
    if (loaded) {
        host_matrices_reconcile(sources, recipe->source_count);
        item->is_lent = can_lend(loader, recipe, sources);
    }
    bool adaptable =
        ROLE_TRAITS[recipe->role].adaptable || (recipe->role == ROLE_EMBEDDINGS && loader->plan->ties_head);
    loaded = loaded &&
             (recipe->role != ROLE_EXPERT || check_expert_type(loader, recipe, &sources[0].tensor, error)) &&
             load_parts(loader, item, sources, error) &&
             (!adaptable || attach_adapters(loader, item, error)) &&
             (recipe->role != ROLE_EMBEDDINGS || attach_embeddings(loader, item, error));
    for (int i = 0; i < recipe->source_count; i++) {
        host_matrix_free(&sources[i]);
    }
    return loaded;
}

void loader_release(const struct planned_weight *item) {
    for (int i = 0; i < item->recipe.source_count; i++) {
        linear_release(&item->sources[i]);
    }
}

/* A weight is in memory twice while it is copied. The largest go first, so the peak is near the end. */
bool loader_run(struct loaded_weights *loaded, struct weight_plan *plan, const struct model_config *config,
                const struct placement *placement, struct error *error) {
    struct loader loader = {plan, config, *placement};
    bool done = true;
    for (size_t i = 0; done && i < plan->count; i++) {
        done = load_item(&loader, &plan->items[i], error);
        if (done && !plan->items[i].is_lent) {
            fingerprint_item(&plan->items[i]);
            loader_release(&plan->items[i]);
        }
    }
    if (done) {
        *loaded = (struct loaded_weights){loader.bytes, fingerprint_weights(plan, loader.lent_bytes)};
    }
    return done;
}
