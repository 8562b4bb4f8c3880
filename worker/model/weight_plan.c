#include "model/weight_plan.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"

enum size {
    NO_SIZE,
    VOCABULARY,
    HIDDEN,
    INTERMEDIATE,
    QUERIES,
    KEYS,
    SIZE_COUNT
};

struct part {
    const char *name;
    enum size shape[2];
};

struct recipe {
    enum weight_kind kind;
    struct part parts[MAX_WEIGHT_PARTS];
    bool is_attention_bias;
};

static const struct recipe EMBEDDINGS = {WEIGHT_MATRIX,
                                         {{"model.embed_tokens.weight", {VOCABULARY, HIDDEN}}}};
static const struct recipe HEAD = {WEIGHT_MATRIX, {{"lm_head.weight", {VOCABULARY, HIDDEN}}}};
static const struct recipe FINAL_NORM = {WEIGHT_VECTOR, {{"model.norm.weight", {HIDDEN}}}};

#define LAYER_PREFIX "model.layers.%d."

static const struct recipe LAYER[LAYER_WEIGHT_COUNT] = {
    [LAYER_ATTENTION_NORM] = {WEIGHT_VECTOR, {{"input_layernorm.weight", {HIDDEN}}}},
    [LAYER_QKV] = {WEIGHT_MATRIX,
                   {{"self_attn.q_proj.weight", {QUERIES, HIDDEN}},
                    {"self_attn.k_proj.weight", {KEYS, HIDDEN}},
                    {"self_attn.v_proj.weight", {KEYS, HIDDEN}}}},
    [LAYER_QKV_BIAS] = {WEIGHT_VECTOR,
                        {{"self_attn.q_proj.bias", {QUERIES}},
                         {"self_attn.k_proj.bias", {KEYS}},
                         {"self_attn.v_proj.bias", {KEYS}}},
                        .is_attention_bias = true},
    [LAYER_OUTPUT] = {WEIGHT_MATRIX, {{"self_attn.o_proj.weight", {HIDDEN, QUERIES}}}},
    [LAYER_OUTPUT_BIAS] = {WEIGHT_VECTOR, {{"self_attn.o_proj.bias", {HIDDEN}}}, .is_attention_bias = true},
    [LAYER_MLP_NORM] = {WEIGHT_VECTOR, {{"post_attention_layernorm.weight", {HIDDEN}}}},
    [LAYER_GATE_UP] = {WEIGHT_GATED,
                       {{"mlp.gate_proj.weight", {INTERMEDIATE, HIDDEN}},
                        {"mlp.up_proj.weight", {INTERMEDIATE, HIDDEN}}}},
    [LAYER_DOWN] = {WEIGHT_MATRIX, {{"mlp.down_proj.weight", {HIDDEN, INTERMEDIATE}}}},
};

/* Older checkpoints saved these buffers. transformers ignores them too, and computes them from the config. */
static const char *const UNUSED_BUFFERS[] = {
    "self_attn.rotary_emb.inv_freq",
    "self_attn.rotary_emb.cos_cached",
    "self_attn.rotary_emb.sin_cached",
};
static const char UNUSED_MODEL_BUFFER[] = "model.rotary_emb.inv_freq";

#define USE_MATCHING_FILES "; use the config.json and the weights of one Llama checkpoint"

struct planner {
    struct weight_plan *plan;
    struct shards *shards;
    const struct model_config *config;
    int sizes[SIZE_COUNT];
    char prefix[32]; /* of the names in the recipes at hand */
};

static const struct stored_tensor *take(struct planner *planner, const char *name) {
    char *full_name = memory_format("%s%s", planner->prefix, name);
    const struct stored_tensor *tensor = shards_take(planner->shards, full_name);
    free(full_name);
    return tensor;
}

static void append_shape(struct buffer *out, const int *shape, int rank) {
    buffer_append_text(out, "[");
    for (int axis = 0; axis < rank; axis++) {
        buffer_format(out, "%s%d", axis > 0 ? ", " : "", shape[axis]);
    }
    buffer_append_text(out, "]");
}

static bool check_part(const struct planner *planner, const struct part *part,
                       const struct stored_tensor *tensor, struct error *error) {
    if (!tensor) {
        return error_set(error, ERROR_SETUP, "tensor %s%s is missing" USE_MATCHING_FILES, planner->prefix,
                         part->name);
    }
    int rank = part->shape[1] == NO_SIZE ? 1 : 2;
    const int shape[] = {planner->sizes[part->shape[0]], planner->sizes[part->shape[1]]};
    if (tensor->rank == rank && memcmp(tensor->shape, shape, rank * sizeof *shape) == 0) {
        return true;
    }
    struct buffer shapes = {0};
    append_shape(&shapes, tensor->shape, tensor->rank);
    buffer_append_text(&shapes, " where config.json implies ");
    append_shape(&shapes, shape, rank);
    error_set(error, ERROR_SETUP, "tensor %s has the shape %s" USE_MATCHING_FILES, tensor->name, shapes.data);
    buffer_free(&shapes);
    return false;
}

static void append_item(struct weight_plan *plan, const struct planned_weight *item) {
    plan->items = memory_grow(plan->items, &plan->capacity, plan->count + 1, sizeof *item);
    plan->items[plan->count++] = *item;
}

static bool plan_recipe(struct planner *planner, struct weight **destination, const struct recipe *recipe,
                        struct error *error) {
    struct planned_weight item = {.destination = destination, .kind = recipe->kind};
    for (int i = 0; i < MAX_WEIGHT_PARTS && recipe->parts[i].name; i++) {
        item.parts[item.part_count++] = take(planner, recipe->parts[i].name);
        if (!check_part(planner, &recipe->parts[i], item.parts[i], error)) {
            return false;
        }
    }
    append_item(planner->plan, &item);
    return true;
}

static bool are_copies(const struct stored_tensor *left, const struct stored_tensor *right) {
    bool equal = left->type == right->type && left->size == right->size &&
                 memcmp(left->data, right->data, left->size) == 0;
    stored_release(left);
    stored_release(right);
    return equal;
}

/* A tied matrix is published under either of its names, or under both. */
static bool plan_tied(struct planner *planner, struct weight **destination, struct error *error) {
    const struct stored_tensor *table = take(planner, EMBEDDINGS.parts[0].name);
    const struct stored_tensor *head = take(planner, HEAD.parts[0].name);
    struct planned_weight item = {destination, WEIGHT_MATRIX, {table ? table : head}, .part_count = 1};
    if (!check_part(planner, &EMBEDDINGS.parts[0], item.parts[0], error)) {
        return false;
    }
    if (table && head && !are_copies(table, head)) {
        return error_set(error, ERROR_SETUP,
                         "config.json ties %s to %s, but they differ; set tie_word_embeddings to false",
                         head->name, table->name);
    }
    append_item(planner->plan, &item);
    return true;
}

static bool plan_outside_layers(struct planner *planner, struct weights *weights, struct error *error) {
    take(planner, UNUSED_MODEL_BUFFER);
    bool planned = planner->config->tied_embeddings
                       ? plan_tied(planner, &weights->embeddings, error)
                       : plan_recipe(planner, &weights->embeddings, &EMBEDDINGS, error) &&
                             plan_recipe(planner, &weights->head, &HEAD, error);
    return planned && plan_recipe(planner, &weights->final_norm, &FINAL_NORM, error);
}

static bool plan_layer(struct planner *planner, struct layer *layer, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(UNUSED_BUFFERS); i++) {
        take(planner, UNUSED_BUFFERS[i]);
    }
    for (int i = 0; i < LAYER_WEIGHT_COUNT; i++) {
        bool wanted = !LAYER[i].is_attention_bias || planner->config->attention_bias;
        if (wanted && !plan_recipe(planner, &layer->weights[i], &LAYER[i], error)) {
            return false;
        }
    }
    return true;
}

bool plan_weights(struct weight_plan *plan, struct weights *weights, struct shards *shards,
                  const struct model_config *config, struct error *error) {
    struct planner planner = {
        .plan = plan,
        .shards = shards,
        .config = config,
        .sizes[VOCABULARY] = config->vocabulary_size,
        .sizes[HIDDEN] = config->hidden_size,
        .sizes[INTERMEDIATE] = config->intermediate_size,
        .sizes[QUERIES] = config->query_heads * config->head_size,
        .sizes[KEYS] = config->kv_heads * config->head_size,
    };
    if (!plan_outside_layers(&planner, weights, error)) {
        return false;
    }
    for (int layer = 0; layer < config->layers; layer++) {
        snprintf(planner.prefix, sizeof planner.prefix, LAYER_PREFIX, layer);
        if (!plan_layer(&planner, &weights->layers[layer], error)) {
            return false;
        }
    }
    const char *left_over = shards_left_over(shards);
    return !left_over || error_set(error, ERROR_SETUP,
                                   "tensor %.200s has no place in this model" USE_MATCHING_FILES, left_over);
}
