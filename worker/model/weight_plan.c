#include "model/weight_plan.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/expert_tensors.h"

#define VALUE_HEAD "value_head"

static const char CLASSIFIER_WEIGHT[] = "score.weight";
static const char VALUE_WEIGHT[] = "v_head.summary.weight";
static const char VALUE_BIAS[] = "v_head.summary.bias";
static const char HEAD[] = "lm_head";
static const char NESTED_HEAD[] = "language_model.lm_head";

struct planner {
    struct weight_plan *plan;
    const struct model_config *config;
    struct naming naming;
    struct expert_layout experts;
    const char *head; /* its name, whether or not it has a mapping */
    bool has_data;    /* false in a check before a download */
};

/* Frees `name`. */
static const struct stored_tensor *peek_at(const struct planner *planner, char *name) {
    const struct stored_tensor *tensor = shards_peek(planner->plan->shards, name);
    free(name);
    return tensor;
}

static bool has_prefix(const struct planner *planner, const char *prefix) {
    const struct family_names *names = planner->config->family->names;
    const char *module = names->final_norm ? names->final_norm : names->embeddings;
    return peek_at(planner, memory_format("%s%s.weight", prefix, module)) != NULL;
}

static const char *find_prefix(const struct planner *planner) {
    const struct family_names *names = planner->config->family->names;
    for (size_t i = 0; i < COUNT_OF(names->prefixes) && names->prefixes[i]; i++) {
        if (has_prefix(planner, names->prefixes[i])) {
            return names->prefixes[i];
        }
    }
    for (const char *const *prefix = WRAPPER_PREFIXES; *prefix; prefix++) {
        if (has_prefix(planner, *prefix)) {
            return *prefix;
        }
    }
    return names->prefixes[0];
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static void find_names(struct planner *planner) {
    planner->naming.prefix = find_prefix(planner);
    planner->naming.experts = &planner->experts.names;
    planner->head = starts_with(planner->naming.prefix, "language_model.") ? NESTED_HEAD : HEAD;
    const char *own_head = planner->config->family->names->head;
    if (own_head && peek_at(planner, memory_format("%s.weight", own_head))) {
        planner->head = own_head;
    }
    bool has_own_head = !planner->plan->scores && !planner->config->tied_embeddings;
    planner->naming.head = has_own_head ? planner->head : NULL;
}

/* The item is valid until the next is added. */
static struct planned_weight *add_item(struct weight_plan *plan, const struct weight_mapping *mapping) {
    plan->items = memory_grow(plan->items, &plan->capacity, plan->count + 1, sizeof *plan->items);
    plan->items[plan->count] = (struct planned_weight){*mapping};
    return &plan->items[plan->count++];
}

/* Makes the unquantized `tensor` the item's module `index`. Fails if it is NULL, or does not fit. */
static bool use_tensor(struct planned_weight *item, int index, const struct stored_tensor *tensor,
                       struct error *error) {
    const struct module *module = &item->mapping.modules[index];
    if (!tensor) {
        return stored_report_missing(module->name, error);
    }
    const int shape[] = {module->rows, item->mapping.columns};
    item->modules[index] = (struct linear){.shape = {shape[0], shape[1]}, .tensors[LINEAR_WEIGHT] = tensor};
    memcpy(item->modules[index].name, module->name, sizeof module->name);
    enum dtype unused;
    const int *stored_shape = item->mapping.stored_shape;
    if (stored_shape[0] > 0) {
        int rank = 1 + (stored_shape[1] > 0) + (stored_shape[2] > 0);
        return stored_float_dtype(&unused, tensor, error) &&
               stored_tensor_check_shape(tensor, stored_shape, rank, error);
    }
    return stored_float_dtype(&unused, tensor, error) &&
           stored_tensor_check_shape(tensor, shape, item->mapping.kind == WEIGHT_VECTOR ? 1 : 2, error);
}

static bool add_score_tensor(struct weight_plan *plan, struct weight_mapping mapping, const char *name,
                             int rows, const struct stored_tensor *tensor, struct error *error) {
    mapping.module_count = 1;
    mapping.modules[0].rows = rows;
    snprintf(mapping.modules[0].name, sizeof mapping.modules[0].name, "%s", name);
    return use_tensor(add_item(plan, &mapping), 0, tensor, error);
}

static bool add_score_matrix(struct weight_plan *plan, struct weights *weights,
                             const struct model_config *config, const char *name,
                             const struct stored_tensor *tensor, struct error *error) {
    plan->scores = weights->scores = true;
    struct weight_mapping mapping = {&weights->head.weight, WEIGHT_MATRIX, ROLE_SCORE_HEAD,
                                     config->hidden_size};
    return add_score_tensor(plan, mapping, name, weights->head_outputs, tensor, error);
}

static bool add_value_head(struct weight_plan *plan, struct weights *weights,
                           const struct model_config *config, const struct checkpoint_source *source,
                           struct error *error) {
    struct shards *file = plan->value_head = shards_open_stem(source, VALUE_HEAD, error);
    struct weight_mapping bias = {&weights->head.bias, WEIGHT_VECTOR, ROLE_BIAS, 1};
    weights->head_outputs = 1;
    if (!file ||
        !add_score_matrix(plan, weights, config, VALUE_WEIGHT, shards_take(file, VALUE_WEIGHT), error) ||
        !add_score_tensor(plan, bias, VALUE_BIAS, 1, shards_take(file, VALUE_BIAS), error)) {
        return error_prefix(error, "the value head");
    }
    const char *left_over = shards_left_over(file);
    return !left_over ||
           error_set(error, ERROR_SETUP, "tensor %.200s has no place in a value head", left_over);
}

/* Decides whether the model scores: with a classifier's head, a reward adapter's, or a value head. If so,
 * sets `plan->scores` and the head's size, and adds the head. Fails if the model cannot do `task`. */
static bool plan_score_head(struct weight_plan *plan, struct weights *weights,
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
        return add_score_matrix(plan, weights, config, CLASSIFIER_WEIGHT, adapted, error);
    }
    if (has_adapted_value) {
        return add_value_head(plan, weights, config, DIRECTORY_SOURCE(last_adapter), error);
    }
    if (config->labels > 0) {
        weights->head_outputs = config->labels;
        return add_score_matrix(plan, weights, config, CLASSIFIER_WEIGHT, own, error);
    }
    if (shards_has_stem(source, VALUE_HEAD)) {
        return add_value_head(plan, weights, config, source, error);
    }
    const char *classifier = model_config_classifier(config);
    return task != MODEL_TASK_SCORE || error_set(error, ERROR_SETUP,
                                                 "this model has no head to score with; put " VALUE_HEAD
                                                 ".safetensors beside it or its last adapter, or use a %s",
                                                 classifier ? classifier : "classifier of another family");
}

static bool take_token_experts(const struct planner *planner, struct planned_weight *item,
                               struct error *error) {
    const char *name = item->mapping.modules[0].name;
    const struct stored_tensor *table = shards_take(planner->plan->shards, name);
    item->modules[0].tensors[LINEAR_WEIGHT] = table;
    return table ? expert_tensors_check_table(table, planner->config, error)
                 : stored_report_missing(name, error);
}

static bool are_copies(const struct stored_tensor *left, const struct stored_tensor *right) {
    bool equal = left->type == right->type && left->size == right->size &&
                 memcmp(left->data, right->data, left->size) == 0;
    stored_release(left);
    stored_release(right);
    return equal;
}

/* A tied matrix is published under either of its names, or under both. */
static bool take_tied(const struct planner *planner, struct planned_weight *item, struct error *error) {
    struct weight_plan *plan = planner->plan;
    const struct weight_mapping *mapping = &item->mapping;
    const struct stored_tensor *table =
        peek_at(planner, memory_format("%s.weight", mapping->modules[0].name));
    const struct stored_tensor *head = peek_at(planner, memory_format("%s.weight", planner->head));
    if (!linear_take(&item->modules[0], plan->shards, &planner->config->scheme,
                     head && !table ? planner->head : mapping->modules[0].name,
                     (struct linear_shape){mapping->modules[0].rows, mapping->columns}, error)) {
        return false;
    }
    if (table && head && shards_take(plan->shards, head->name) && planner->has_data &&
        !are_copies(table, head)) {
        return error_set(error, ERROR_SETUP,
                         "config.json ties %s to %s, but they differ; set tie_word_embeddings to false",
                         head->name, table->name);
    }
    if (plan->scores) {
        return true;
    }
    plan->ties_head = true;
    snprintf(item->modules[0].name, sizeof item->modules[0].name, "%s", HEAD);
    return adapters_claim(plan->adapters, &item->modules[0], error);
}

static bool take_module(const struct planner *planner, struct planned_weight *item, int index,
                        struct error *error) {
    struct weight_plan *plan = planner->plan;
    const struct weight_mapping *mapping = &item->mapping;
    const struct module *module = &mapping->modules[index];
    if (mapping->kind == WEIGHT_VECTOR || mapping->role == ROLE_BARE_MATRIX) {
        return use_tensor(item, index, shards_take(plan->shards, module->name), error) &&
               adapters_claim_saved(plan->adapters, &item->modules[index], error);
    }
    if (item > plan->items && strcmp(item[-1].mapping.modules[0].name, module->name) == 0) {
        item->modules[index] = item[-1].modules[0];
        return true;
    }
    bool transposed = mapping->role == ROLE_EXPERT
                          ? planner->experts.transposed
                          : mapping->role == ROLE_LINEAR && planner->config->family->transposes_layers;
    return linear_take(&item->modules[index], plan->shards, &planner->config->scheme, module->name,
                       (struct linear_shape){module->rows, mapping->columns, transposed}, error) &&
           (!ROLE_TRAITS[mapping->role].adaptable ||
            adapters_claim(plan->adapters, &item->modules[index], error));
}

struct linear weight_plan_embeddings(const struct planned_weight *item) {
    struct linear table = item->modules[0];
    memcpy(table.name, item->mapping.modules[0].name, sizeof table.name);
    return table;
}

static bool take_embeddings(const struct planner *planner, struct planned_weight *item, struct error *error) {
    if (!(planner->config->tied_embeddings ? take_tied(planner, item, error)
                                           : take_module(planner, item, 0, error))) {
        return false;
    }
    const struct linear table = weight_plan_embeddings(item);
    return adapters_claim_saved(planner->plan->adapters, &table, error);
}

/* Where a family fuses the gate with the up projection in NAME, GGUF may have NAME.gate and NAME.up. */
static void unfuse_gate(const struct planner *planner, struct weight_mapping *mapping) {
    const struct module fused = mapping->modules[0];
    if (mapping->kind != WEIGHT_GATED || !peek_at(planner, memory_format("%s.gate.weight", fused.name))) {
        return;
    }
    mapping->slices = (struct slices){0};
    mapping->module_count = 2;
    for (int i = 0; i < mapping->module_count; i++) {
        mapping->modules[i].rows = fused.rows / 2;
        snprintf(mapping->modules[i].name, sizeof fused.name, "%s.%s", fused.name, i == 0 ? "gate" : "up");
    }
}

/* Gives the module the spelling that the checkpoint has. */
static void respell(const struct planner *planner, struct module *module) {
    const struct family_names *names = planner->config->family->names;
    for (size_t i = 0; i < COUNT_OF(names->respellings) && names->respellings[i][0]; i++) {
        const char *part = strstr(module->name, names->respellings[i][0]);
        if (part) {
            char *other = memory_format("%.*s%s%s", (int)(part - module->name), module->name,
                                        names->respellings[i][1], part + strlen(names->respellings[i][0]));
            if (shards_peek(planner->plan->shards, other) ||
                peek_at(planner, memory_format("%s.weight", other))) {
                snprintf(module->name, sizeof module->name, "%s", other);
            }
            free(other);
        }
    }
}

static bool plan_mapping(void *context, const struct weight_mapping *mapping, struct error *error) {
    const struct planner *planner = context;
    struct planned_weight *item = add_item(planner->plan, mapping);
    for (int i = 0; i < mapping->module_count; i++) {
        respell(planner, &item->mapping.modules[i]);
    }
    if (mapping->hash) {
        item->ngram_table = ngram_table_take(planner->plan->shards, mapping, &planner->config->scheme, error);
        return item->ngram_table != NULL;
    }
    if (mapping->role == ROLE_EMBEDDINGS) {
        return take_embeddings(planner, item, error);
    }
    if (mapping->role == ROLE_TOKEN_EXPERTS) {
        return take_token_experts(planner, item, error);
    }
    unfuse_gate(planner, &item->mapping);
    for (int i = 0; i < item->mapping.module_count; i++) {
        if (!take_module(planner, item, i, error)) {
            return false;
        }
    }
    return true;
}

static bool is_in_mtp_layer(const struct planner *planner, const char *name) {
    const struct model_config *config = planner->config;
    for (int layer = config->layer_count; layer < config->layer_count + config->mtp_layers; layer++) {
        char prefix[LINEAR_NAME_SIZE];
        snprintf(prefix, sizeof prefix, "%s%s.%d.", planner->naming.prefix, config->family->names->layers,
                 layer);
        if (starts_with(name, prefix)) {
            return true;
        }
    }
    return false;
}

static bool check_left_over(const struct planner *planner, struct error *error) {
    const struct model_config *config = planner->config;
    struct shards *shards = planner->plan->shards;
    for (const char *name = NULL; (name = linear_left_over(shards, &config->scheme));) {
        bool is_unused_head = planner->plan->scores && starts_with(name, planner->head);
        if (!is_unused_head && !family_ignores(config->family, name) &&
            !wrapper_ignores(config->wrapper, name) && !is_in_mtp_layer(planner, name)) {
            return error_set(error, ERROR_SETUP,
                             "tensor %.200s has no place in this model" USE_MATCHING_FILES, name);
        }
        shards_take(shards, name);
    }
    return true;
}

bool weight_plan_make(struct weight_plan *plan, struct weights *weights,
                      const struct checkpoint_source *source, const struct model_config *config,
                      const struct model_settings *settings, struct error *error) {
    plan->shards = shards_open(source, error);
    plan->adapters = plan->shards ? adapters_open(&settings->adapters, config->wrapper, error) : NULL;
    if (!plan->adapters) {
        return false;
    }
    const char *const *misnamed = config->wrapper ? config->wrapper->misnamed : NULL;
    if ((misnamed && misnamed[0] && !shards_rename(plan->shards, misnamed[0], misnamed[1], error)) ||
        !plan_score_head(plan, weights, source, config, settings->task, error)) {
        return error_prefix(error, "%s", source->path);
    }
    if (plan->scores) {
        adapters_pass_over(plan->adapters, HEAD);
    }
    plan->embedding_deltas = &weights->embedding_deltas;
    struct planner planner = {plan, config, .has_data = !source->starts};
    find_names(&planner);
    if (!expert_tensors_prepare(&planner.experts, plan->shards, config, planner.naming.prefix, error) ||
        !weight_mappings_visit(weights, config, &planner.naming, plan_mapping, &planner, error) ||
        !check_left_over(&planner, error)) {
        return error_prefix(error, "%s", source->path);
    }
    return adapters_check_claimed(plan->adapters, error);
}

void weight_plan_free(struct weight_plan *plan) {
    for (size_t i = 0; i < plan->count; i++) {
        ngram_table_free(plan->items[i].ngram_table);
    }
    free(plan->items);
    adapters_close(plan->adapters);
    shards_close(plan->value_head);
    shards_close(plan->shards);
}
