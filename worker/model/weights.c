#include "model/weights.h"

#include <xxhash.h>

#include "base/memory.h"
#include "model/weight_plan.h"

static struct tensor as_matrix(const struct stored_tensor *stored) {
    int columns = stored->shape[stored->rank - 1];
    return (struct tensor){
        .data = stored->data,
        .rows = stored->rank == 2 ? stored->shape[0] : 1,
        .columns = columns,
        .row_stride = columns,
    };
}

/* SHA-256 of the bytes would take longer than the rest of loading. Weights come from the operator, not from
 * jobs, so 128 bits of a fast hash tell them apart. */
static void digest_tensor(struct digester *digester, const struct tensor *tensor, size_t size) {
    XXH128_hash_t hash = XXH3_128bits(tensor->data, size);
    const uint64_t identity[] = {tensor->dtype, tensor->rows, tensor->columns, hash.low64, hash.high64};
    digester_add_field(digester, "tensor", identity, sizeof identity);
}

static bool load_item(struct weights *weights, struct backend *backend, const struct planned_weight *item,
                      struct digester *digester, struct error *error) {
    struct tensor parts[MAX_WEIGHT_PARTS];
    size_t element_bytes = item->kind == WEIGHT_VECTOR ? sizeof(float) : sizeof(uint16_t);
    for (int i = 0; i < item->part_count; i++) {
        parts[i] = as_matrix(item->parts[i]);
        if (!stored_float_dtype(&parts[i].dtype, item->parts[i], error)) {
            return false;
        }
        stored_prefetch(item->parts[i]);
        digest_tensor(digester, &parts[i], item->parts[i]->size);
        weights->bytes += element_bytes * parts[i].rows * parts[i].columns;
    }
    *item->destination = backend->ops->load_weight(backend, item->kind, parts, item->part_count, error);
    for (int i = 0; i < item->part_count; i++) {
        stored_release(item->parts[i]);
    }
    return *item->destination != NULL;
}

/* A weight is in memory twice while it is packed. The largest go first, so the peak is near the end result.
 */
static bool load_plan(struct weights *weights, struct backend *backend, const struct weight_plan *plan,
                      struct error *error) {
    struct digester *digester = digester_new();
    bool loaded = true;
    for (size_t i = 0; loaded && i < plan->count; i++) {
        loaded = load_item(weights, backend, &plan->items[i], digester, error);
    }
    weights->digest = digester_finish(digester);
    digester_free(digester);
    return loaded;
}

static bool load_frequencies(struct weights *weights, struct backend *backend,
                             const struct model_config *config, struct error *error) {
    int count = config->head_size / 2;
    struct tensor frequencies = {config->rotary_frequencies, DTYPE_F32, 1, count, count};
    weights->frequencies = backend->ops->load_weight(backend, WEIGHT_VECTOR, &frequencies, 1, error);
    return weights->frequencies != NULL;
}

bool weights_load(struct weights *weights, struct backend *backend, const char *directory,
                  const struct model_config *config, struct error *error) {
    struct shards *shards = shards_open(directory, error);
    if (!shards) {
        return false;
    }
    weights->layers = memory_new(config->layers, sizeof *weights->layers);
    struct weight_plan plan = {0};
    bool loaded = plan_weights(&plan, weights, shards, config, error) &&
                  load_plan(weights, backend, &plan, error) &&
                  load_frequencies(weights, backend, config, error);
    if (config->tied_embeddings) {
        weights->head = weights->embeddings;
    }
    free(plan.items);
    shards_close(shards);
    return loaded || error_prefix(error, "%s", directory);
}

void weights_free(struct weights *weights) {
    free(weights->layers);
}
