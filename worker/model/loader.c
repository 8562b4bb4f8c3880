#include "model/loader.h"

#include <stdatomic.h>

#include "base/memory.h"
#include "model/expert_tensors.h"
#include "model/quantized/parallel_rows.h"

struct loader {
    const struct weight_plan *plan;
    const struct model_config *config;
    struct placement placement;
    size_t bytes;
    size_t mapped_bytes;
    /* Of the up and the down matrices in the layer at hand. DTYPE_F32 stands for every unquantized type. */
    enum dtype expert_types[2];
};

static bool read_vector(const struct loader *loader, struct host_matrix *vector, const struct linear *module,
                        const struct weight_mapping *mapping, struct error *error) {
    if (!linear_convert(vector, module, LINEAR_UNQUANTIZED, error) ||
        !adapters_change_vector(loader->plan->adapters, vector, module, error)) {
        return false;
    }
    if (mapping->role == ROLE_TAPS) {
        host_matrix_to_f32(vector);
        float *taps = elements_transpose(vector->elements, mapping->stored_shape[0], mapping->stored_shape[2],
                                         sizeof(float));
        free(vector->elements);
        vector->tensor.data = vector->elements = taps;
    }
    if (mapping->role == ROLE_NORM_SCALE && loader->config->family->norms_add_one) {
        host_matrix_to_f32(vector);
        float *scales = vector->elements;
        for (int i = 0; i < vector->tensor.columns; i++) {
            scales[i] += 1;
        }
    }
    return true;
}

static bool read_module(const struct loader *loader, struct host_matrix *matrix,
                        const struct weight_mapping *mapping, const struct linear *module,
                        struct error *error) {
    if (mapping->kind == WEIGHT_VECTOR) {
        return read_vector(loader, matrix, module, mapping, error);
    }
    if (mapping->role == ROLE_TOKEN_EXPERTS) {
        return expert_tensors_read_table(matrix, module->tensors[LINEAR_WEIGHT], mapping->columns,
                                         loader->config->gating.experts, error);
    }
    if (!linear_convert(matrix, module,
                        ROLE_TRAITS[mapping->role].quantizable ? LINEAR_QUANTIZABLE : LINEAR_UNQUANTIZED,
                        error)) {
        return false;
    }
    if (mapping->role == ROLE_KEY_HEADS ||
        (ROLE_TRAITS[mapping->role].is_table && WEIGHT_FORMATS[matrix->tensor.dtype].has_zeros)) {
        host_matrix_to_f32(matrix);
    }
    return true;
}

static bool check_expert_type(struct loader *loader, const struct weight_mapping *mapping,
                              const struct tensor *tensor, struct error *error) {
    enum dtype type = WEIGHT_FORMATS[tensor->dtype].is_quantized ? tensor->dtype : DTYPE_F32;
    if (mapping->expert == 0) {
        loader->expert_types[mapping->is_down] = type;
    }
    return type == loader->expert_types[mapping->is_down] ||
           error_set(error, ERROR_SETUP, "%s is not quantized as the rest of its layer's experts are",
                     mapping->modules[0].name);
}

static bool attach_adapters(const struct loader *loader, const struct planned_weight *item,
                            struct error *error) {
    const struct weight_mapping *mapping = &item->mapping;
    int count = weight_mapping_part_count(mapping);
    struct adapted_rows *rows = memory_new(count, sizeof *rows);
    for (int i = 0; i < count; i++) {
        struct weight_mapping_part part = weight_mapping_part(mapping, i);
        rows[i] = (struct adapted_rows){&item->modules[part.module], part.first_row, part.rows};
    }
    bool attached = adapters_attach(loader->plan->adapters, loader->placement.backend, *mapping->destination,
                                    rows, count, error);
    free(rows);
    return attached;
}

static bool attach_embeddings(const struct loader *loader, const struct planned_weight *item,
                              struct error *error) {
    const struct linear table = weight_plan_embeddings(item);
    return adapters_attach_embeddings(loader->plan->adapters, loader->placement.backend,
                                      loader->plan->embedding_deltas, &table, error);
}

static struct backend *backend_for(const struct loader *loader, const struct weight_mapping *mapping) {
    return ROLE_TRAITS[mapping->role].with_experts ? loader->placement.expert_backend
                                                   : loader->placement.backend;
}

/* A score head may come from a file beside the checkpoint's, which nothing watches for changes. */
static bool can_stay_mapped(const struct loader *loader, const struct weight_mapping *mapping,
                            const struct host_matrix *modules) {
    bool can = loader->placement.keeps_mapped && loader->placement.backend->ops->map_weight &&
               backend_for(loader, mapping) == loader->placement.backend && mapping->kind != WEIGHT_VECTOR &&
               mapping->role != ROLE_SCORE_HEAD;
    for (int i = 0; i < mapping->module_count; i++) {
        can = can && !modules[i].elements && !WEIGHT_FORMATS[modules[i].tensor.dtype].is_quantized;
    }
    return can;
}

static bool load_parts(struct loader *loader, const struct planned_weight *item,
                       const struct host_matrix *modules, struct error *error) {
    const struct weight_mapping *mapping = &item->mapping;
    int count = weight_mapping_part_count(mapping);
    struct tensor *parts = memory_new(count, sizeof *parts);
    void **transposed = memory_new(count, sizeof *transposed);
    for (int i = 0; i < count; i++) {
        struct weight_mapping_part part = weight_mapping_part(mapping, i);
        const struct tensor *module = &modules[part.module].tensor;
        bool is_vector = mapping->kind == WEIGHT_VECTOR;
        parts[i] = is_vector ? *module : tensor_slice_rows(module, part.first_row, part.rows);
        if (mapping->role == ROLE_KEY_HEADS) {
            transposed[i] = elements_transpose(parts[i].data, part.rows, mapping->columns, sizeof(float));
            parts[i] = tensor_dense(transposed[i], DTYPE_F32, mapping->columns, part.rows);
        }
        size_t bytes = is_vector ? part.rows * sizeof(float) : tensor_device_bytes(&parts[i]);
        loader->bytes += bytes;
        loader->mapped_bytes += item->is_mapped ? bytes : 0;
    }
    struct backend *backend = backend_for(loader, mapping);
    const struct backend_ops *ops = backend->ops;
    *mapping->destination =
        (item->is_mapped ? ops->map_weight : ops->load_weight)(backend, mapping->kind, parts, count, error);
    for (int i = 0; i < count; i++) {
        free(transposed[i]);
    }
    free(transposed);
    free(parts);
    return *mapping->destination != NULL;
}

static bool load_item(struct loader *loader, struct planned_weight *item, struct error *error) {
    const struct weight_mapping *mapping = &item->mapping;
    if (item->ngram_table) {
        struct backend *backend = loader->placement.backend;
        item->is_mapped = loader->placement.keeps_mapped && backend->ops->map_weight;
        return ngram_table_load(item->ngram_table, mapping, backend, &item->is_mapped, &loader->bytes, error);
    }
    struct host_matrix modules[MAX_MODULES] = {0};
    bool loaded = true;
    for (int i = 0; loaded && i < mapping->module_count; i++) {
        loaded = read_module(loader, &modules[i], mapping, &item->modules[i], error);
    }
    if (loaded && mapping->is_interleaved) {
        expert_tensors_unzip(&modules[0]);
    }
    bool may_have_pieces = mapping->kind == WEIGHT_MATRIX && mapping->role != ROLE_EXPERT;
    loaded = loaded && linear_reconcile(modules, mapping->module_count, may_have_pieces, error);
    item->is_mapped = loaded && can_stay_mapped(loader, mapping, modules);
    bool adaptable =
        ROLE_TRAITS[mapping->role].adaptable || (mapping->role == ROLE_EMBEDDINGS && loader->plan->ties_head);
    loaded =
        loaded &&
        (mapping->role != ROLE_EXPERT || check_expert_type(loader, mapping, &modules[0].tensor, error)) &&
        load_parts(loader, item, modules, error) && (!adaptable || attach_adapters(loader, item, error)) &&
        (mapping->role != ROLE_EMBEDDINGS || attach_embeddings(loader, item, error));
    for (int i = 0; i < mapping->module_count; i++) {
        host_matrix_free(&modules[i]);
    }
    return loaded;
}

void loader_release(const struct planned_weight *item) {
    for (int i = 0; i < item->mapping.module_count; i++) {
        linear_release(&item->modules[i]);
    }
}

struct queue {
    struct weight_plan *plan;
    atomic_size_t *next;
};

/* Frees both. */
static struct weight_digests finish_both(struct digester *loaded, struct digester *published) {
    struct weight_digests digests = {digester_finish(loaded), digester_finish(published)};
    digester_free(loaded);
    digester_free(published);
    return digests;
}

static void digest_item(struct planned_weight *item) {
    struct digester *loaded = digester_new();
    struct digester *published = digester_new();
    if (item->ngram_table) {
        ngram_table_digest(item->ngram_table, loaded, published);
    }
    for (int i = 0; !item->ngram_table && i < item->mapping.module_count; i++) {
        linear_digest(loaded, published, &item->modules[i]);
    }
    item->digests = finish_both(loaded, published);
}

/* Items differ in size, and the tokenizer may have a core, so a thread takes the next item, not a share. */
static bool digest_mapped_items(const void *task, size_t first, size_t end) {
    (void)first;
    (void)end;
    const struct queue *queue = task;
    for (size_t i = (*queue->next)++; i < queue->plan->count; i = (*queue->next)++) {
        if (queue->plan->items[i].is_mapped) {
            digest_item(&queue->plan->items[i]);
        }
    }
    return true;
}

/* Only the items that stay mapped still lack their digests, which this makes on every core: that is the first
 * reading of their bytes, and most of the time that loading takes. */
static struct weight_digests digest_weights(struct weight_plan *plan, size_t mapped_bytes) {
    atomic_size_t next = 0;
    parallel_rows(digest_mapped_items, &(struct queue){plan, &next}, mapped_bytes, 1);
    struct digester *loaded = digester_new();
    struct digester *published = digester_new();
    for (size_t i = 0; i < plan->count; i++) {
        digester_add(loaded, &plan->items[i].digests.loaded, sizeof(struct digest));
        digester_add(published, &plan->items[i].digests.published, sizeof(struct digest));
    }
    return finish_both(loaded, published);
}

/* A weight is in memory twice while it is copied. The largest go first, so the peak is near the end. */
bool loader_run(struct loaded_weights *loaded, struct weight_plan *plan, const struct model_config *config,
                const struct placement *placement, struct error *error) {
    struct loader loader = {plan, config, *placement};
    bool done = true;
    for (size_t i = 0; done && i < plan->count; i++) {
        done = load_item(&loader, &plan->items[i], error);
        if (done && !plan->items[i].is_mapped) {
            digest_item(&plan->items[i]);
            loader_release(&plan->items[i]);
        }
    }
    if (done) {
        *loaded = (struct loaded_weights){loader.bytes, digest_weights(plan, loader.mapped_bytes)};
    }
    return done;
}
