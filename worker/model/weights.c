#include "model/weights.h"

#include "base/memory.h"
#include "model/quantized/host_matrix.h"

void weights_init(struct weights *weights, const struct model_config *config) {
    *weights = (struct weights){
        .head_outputs = config->vocabulary_size,
        .layers = memory_new(config->layer_count, sizeof *weights->layers),
        .layer_count = config->layer_count,
    };
    for (int i = 0; i < config->layer_count; i++) {
        for (int part = 0; config->layers[i].mlp.kind == MLP_MOE && part < EXPERT_PART_COUNT; part++) {
            weights->layers[i].experts[part] = memory_new(config->gating.experts, sizeof(struct weight *));
        }
    }
}

void weights_free(struct weights *weights) {
    for (int i = 0; i < weights->layer_count; i++) {
        for (int part = 0; part < EXPERT_PART_COUNT; part++) {
            free(weights->layers[i].experts[part]);
        }
    }
    free(weights->layers);
}

bool weights_load_frequencies(struct weights *weights, struct backend *backend,
                              const struct model_config *config, struct error *error) {
    for (int use = 0; use < ROPE_USE_COUNT && config->ropes[use].count > 0; use++) {
        const struct rope *rope = &config->ropes[use];
        const struct tensor frequencies = tensor_dense(rope->frequencies, DTYPE_F32, 1, rope->count);
        weights->frequencies[use] = backend->ops->load_weight(backend, WEIGHT_VECTOR, &frequencies, 1, error);
        if (!weights->frequencies[use]) {
            return false;
        }
    }
    return true;
}
