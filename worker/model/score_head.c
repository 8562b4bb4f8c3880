#include "model/score_head.h"

#include <stdio.h>

#include "base/memory.h"
#include "hub/directory_source.h"

#define VALUE_HEAD "value_head"

static const char CLASSIFIER_WEIGHT[] = "score.weight";
static const char VALUE_WEIGHT[] = "v_head.summary.weight";
static const char VALUE_BIAS[] = "v_head.summary.bias";

static bool add_tensor(struct weight_plan *plan, struct weight_mapping mapping, const char *name, int rows,
                       const struct stored_tensor *tensor, struct error *error) {
    mapping.module_count = 1;
    mapping.modules[0].rows = rows;
    snprintf(mapping.modules[0].name, sizeof mapping.modules[0].name, "%s", name);
    return weight_plan_use(weight_plan_add(plan, &mapping), 0, tensor, error);
}

static bool add_matrix(struct weight_plan *plan, struct weights *weights, const struct model_config *config,
                       const char *name, const struct stored_tensor *tensor, struct error *error) {
    plan->scores = true;
    struct weight_mapping mapping = {&weights->head.weight, WEIGHT_MATRIX, ROLE_SCORE_HEAD,
                                     config->hidden_size};
    return add_tensor(plan, mapping, name, weights->head_outputs, tensor, error);
}

static bool add_value_head(struct weight_plan *plan, struct weights *weights,
                           const struct model_config *config, const struct checkpoint_source *source,
                           struct error *error) {
    struct shards *file = plan->value_head = shards_open_stem(source, VALUE_HEAD, error);
    struct weight_mapping bias = {&weights->head.bias, WEIGHT_VECTOR, ROLE_BIAS, 1};
    weights->head_outputs = 1;
    if (!file || !add_matrix(plan, weights, config, VALUE_WEIGHT, shards_take(file, VALUE_WEIGHT), error) ||
        !add_tensor(plan, bias, VALUE_BIAS, 1, shards_take(file, VALUE_BIAS), error)) {
        return error_prefix(error, "the value head");
    }
    const char *left_over = shards_left_over(file);
    return !left_over ||
           error_set(error, ERROR_SETUP, "tensor %.200s has no place in a value head", left_over);
}

bool score_head_plan(struct weight_plan *plan, struct weights *weights,
                     const struct checkpoint_source *source, const struct model_config *config,
                     enum model_task task, struct error *error) {
    const struct stored_tensor *adapted = adapters_score_head(plan->adapters);
    if (task == MODEL_TASK_GENERATE) {
        return (!adapted && config->labels == 0) ||
               error_set(error, ERROR_SETUP, "this model scores texts, and cannot generate");
    }
    /* An adapter was trained after the model, so its head comes first. */
    const struct stored_tensor *own =
        config->labels > 0 ? shards_take(plan->shards, CLASSIFIER_WEIGHT) : NULL;
    const char *last_adapter = adapters_last_directory(plan->adapters);
    bool has_adapted_value = last_adapter && shards_has_stem(DIRECTORY_SOURCE(last_adapter), VALUE_HEAD);
    if ((adapted || has_adapted_value) && adapters_list(plan->adapters)->count > 1) {
        return error_set(error, ERROR_SETUP,
                         "--lora-modules would be scored with the head of an adapter in --adapters-dir: "
                         "give each reward adapter workers of its own");
    }
    if (adapted) {
        weights->head_outputs = adapted->rank == 2 ? MIN(MAX(adapted->shape[0], 1), MAX_SCORES) : 1;
        return add_matrix(plan, weights, config, CLASSIFIER_WEIGHT, adapted, error);
    }
    if (has_adapted_value) {
        return add_value_head(plan, weights, config, DIRECTORY_SOURCE(last_adapter), error);
    }
    if (config->labels > 0) {
        weights->head_outputs = config->labels;
        return add_matrix(plan, weights, config, CLASSIFIER_WEIGHT, own, error);
    }
    if (shards_has_stem(source, VALUE_HEAD)) {
        return add_value_head(plan, weights, config, source, error);
    }
    return task != MODEL_TASK_SCORE || error_set(error, ERROR_SETUP,
                                                 "this model has no head to score with; put " VALUE_HEAD
                                                 ".safetensors beside it or its last adapter, or use a %s",
                                                 config->family->classifier);
}
