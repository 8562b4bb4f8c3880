#include "model/weight_mapping.h"

#include <stdio.h>

#include "base/memory.h"

const struct role_traits ROLE_TRAITS[ROLE_COUNT] = {
    [ROLE_CHOICE_BIAS] = {.with_experts = true},
    [ROLE_EMBEDDINGS] = {.quantizable = true},
    [ROLE_HEAD] = {.quantizable = true, .adaptable = true},
    [ROLE_LINEAR] = {.quantizable = true, .adaptable = true},
    [ROLE_EXPERT] = {.quantizable = true, .with_experts = true},
};

/* After a failure, nothing more is visited. */
struct walk {
    const struct model_config *config;
    const struct family_names *names;
    const struct expert_names *experts;
    weight_mapping_visitor *visit;
    void *context;
    struct error *error;
    bool failed;
    char prefix[LINEAR_NAME_SIZE / 2]; /* of the modules at hand */
};

/* A module, by its name after the walk's prefix. A list of them ends at MAX_MODULES, or at a NULL name. */
struct module_name {
    const char *name;
    int rows;
};

#define MODULES(...) ((const struct module_name[MAX_MODULES]){__VA_ARGS__})

static void add(struct walk *walk, struct mapping mapping, const struct module_name *modules,
                const char *ending) {
    for (int i = 0; i < MAX_MODULES && modules[i].name; i++) {
        struct module *module = &mapping.modules[mapping.module_count++];
        snprintf(module->name, sizeof module->name, "%s%s%s", walk->prefix, modules[i].name, ending);
        module->rows = modules[i].rows;
    }
    walk->failed = walk->failed || !walk->visit(walk->context, &mapping, walk->error);
}

static void add_vector(struct walk *walk, struct weight **destination, enum weight_role role,
                       const struct module_name *modules, const char *ending) {
    add(walk, (struct mapping){destination, WEIGHT_VECTOR, role, 1}, modules, ending);
}

static void add_norm(struct walk *walk, struct module_weights *norm, const char *name, int width) {
    if (name) {
        add_vector(walk, &norm->weight, ROLE_NORM_SCALE, MODULES({name, width}), ".weight");
    }
    if (name && walk->config->family->has_layer_norms) {
        add_vector(walk, &norm->bias, ROLE_BIAS, MODULES({name, width}), ".bias");
    }
}

static void add_linear(struct walk *walk, struct module_weights *linear, const struct module_name *modules,
                       int columns, bool has_bias) {
    add(walk, (struct mapping){&linear->weight, WEIGHT_MATRIX, ROLE_LINEAR, columns}, modules, "");
    if (has_bias) {
        add_vector(walk, &linear->bias, ROLE_BIAS, modules, ".bias");
    }
}

static void add_gated(struct walk *walk, struct mapping mapping, const char *const names[2], int width) {
    mapping.kind = WEIGHT_GATED;
    mapping.columns = walk->config->hidden_size;
    if (names[1]) {
        add(walk, mapping, MODULES({names[0], width}, {names[1], width}), "");
    } else {
        mapping.slices = (struct slices){.rows = width, .count = 2, .stride = width};
        add(walk, mapping, MODULES({names[0], 2 * width}), "");
    }
}

static void add_plain_attention(struct walk *walk, struct layer *layer) {
    const struct model_config *config = walk->config;
    const char *const *qkv = walk->names->qkv;
    int queries = config->query_heads * config->head_size;
    int keys = config->kv_heads * config->head_size;
    const struct module_name *modules = qkv[1] ? MODULES({qkv[0], queries}, {qkv[1], keys}, {qkv[2], keys})
                                               : MODULES({qkv[0], queries + 2 * keys});
    add_linear(walk, &layer->qkv, modules, config->hidden_size, config->attention_bias);
    add_norm(walk, &layer->query_norm, walk->names->query_norm, config->head_size);
    add_norm(walk, &layer->key_norm, walk->names->key_norm, config->head_size);
}

/* Two weights from a module whose every head has `first_rows` for the one and then `second_rows`. */
static void add_split_heads(struct walk *walk, struct mapping first, int first_rows, struct mapping second,
                            int second_rows, const char *name) {
    int heads = walk->config->query_heads;
    int stride = first_rows + second_rows;
    first.slices = (struct slices){0, first_rows, heads, stride};
    second.slices = (struct slices){first_rows, second_rows, heads, stride};
    add(walk, first, MODULES({name, heads * stride}), "");
    add(walk, second, MODULES({name, heads * stride}), "");
}

static void add_mla_attention(struct walk *walk, struct mla_weights *mla) {
    const struct model_config *config = walk->config;
    const struct mla_sizes *sizes = &config->mla;
    int query_inputs = config->hidden_size;
    if (sizes->query_rank > 0) {
        query_inputs = sizes->query_rank;
        add_linear(walk, &mla->query_down, MODULES({"self_attn.q_a_proj", query_inputs}), config->hidden_size,
                   config->attention_bias);
        add_norm(walk, &mla->query_norm, "self_attn.q_a_layernorm", query_inputs);
    }
    add_split_heads(walk, (struct mapping){&mla->plain_queries, WEIGHT_MATRIX, ROLE_LINEAR, query_inputs},
                    sizes->plain,
                    (struct mapping){&mla->rope_queries, WEIGHT_MATRIX, ROLE_LINEAR, query_inputs},
                    sizes->rope, sizes->query_rank > 0 ? "self_attn.q_b_proj" : "self_attn.q_proj");
    add_linear(walk, &mla->compress, MODULES({"self_attn.kv_a_proj_with_mqa", config->head_size}),
               config->hidden_size, config->attention_bias);
    add_norm(walk, &mla->norm, "self_attn.kv_a_layernorm", sizes->rank);
    add_split_heads(walk, (struct mapping){&mla->key_heads, WEIGHT_HEADS, ROLE_KEY_HEADS, sizes->rank},
                    sizes->plain,
                    (struct mapping){&mla->value_heads, WEIGHT_HEADS, ROLE_VALUE_HEADS, sizes->rank},
                    sizes->value, "self_attn.kv_b_proj");
}

static void add_mlp(struct walk *walk, struct layer *layer, const char *const up[2], const char *down,
                    int width) {
    const struct model_config *config = walk->config;
    bool gated = family_is_gated(config->family);
    if (gated) {
        add_gated(walk, (struct mapping){&layer->up.weight, .role = ROLE_LINEAR}, up, width);
    } else {
        add_linear(walk, &layer->up, MODULES({up[0], width}), config->hidden_size, config->attention_bias);
    }
    add_linear(walk, &layer->down, MODULES({down, config->hidden_size}), width,
               !gated && config->attention_bias);
}

static void add_expert(const struct walk *layer_walk, struct walk *walk, struct layer *layer, int expert) {
    const struct expert_names *names = walk->experts;
    if (names->stacked) {
        snprintf(walk->prefix, sizeof walk->prefix, "%s%s.", layer_walk->prefix, names->experts);
    } else {
        snprintf(walk->prefix, sizeof walk->prefix, "%s%s.%d.", layer_walk->prefix, names->experts, expert);
    }
    int width = walk->config->expert_size;
    add_gated(walk, (struct mapping){&layer->expert_ups[expert], .role = ROLE_EXPERT, .expert = expert},
              names->gate_up, width);
    add(walk,
        (struct mapping){&layer->expert_downs[expert], WEIGHT_MATRIX, ROLE_EXPERT, width, .expert = expert},
        MODULES({names->down, walk->config->hidden_size}), "");
}

static void add_experts(struct walk *walk, struct layer *layer) {
    static const char *const SHARED_UP[] = {"mlp.shared_experts.gate_proj", "mlp.shared_experts.up_proj"};
    const struct model_config *config = walk->config;
    const struct module_name *router = MODULES({walk->experts->router, config->gating.experts});
    add(walk, (struct mapping){&layer->router, WEIGHT_MATRIX, ROLE_ROUTER, config->hidden_size}, router, "");
    if (config->gating.sigmoid) {
        add_vector(walk, &layer->choice_bias, ROLE_CHOICE_BIAS, router, ".e_score_correction_bias");
    }
    if (config->shared_expert_size > 0) {
        add_mlp(walk, layer, SHARED_UP, "mlp.shared_experts.down_proj", config->shared_expert_size);
    }
    struct walk expert_walk = *walk;
    for (int expert = 0; expert < config->gating.experts; expert++) {
        add_expert(walk, &expert_walk, layer, expert);
    }
    walk->failed = expert_walk.failed;
}

static void add_layer(struct walk *walk, struct layer *layer, bool moe) {
    const struct model_config *config = walk->config;
    const struct family_names *names = walk->names;
    int hidden = config->hidden_size;
    bool is_mla = config->mla.rank > 0;

    add_norm(walk, &layer->attention_norm, names->attention_norm, hidden);
    if (is_mla) {
        add_mla_attention(walk, &layer->mla);
    } else {
        add_plain_attention(walk, layer);
    }
    add_linear(walk, &layer->output, MODULES({names->output, hidden}), model_config_attended_size(config),
               config->attention_bias && !config->family->lacks_output_bias);
    add_norm(walk, &layer->after_attention_norm, names->after_attention_norm, hidden);

    add_norm(walk, &layer->mlp_norm, names->mlp_norm, hidden);
    if (moe) {
        add_experts(walk, layer);
    } else {
        add_mlp(walk, layer, names->up, names->down, config->intermediate_size);
    }
    add_norm(walk, &layer->after_mlp_norm, names->after_mlp_norm, hidden);
}

bool weight_mappings_visit(struct weights *weights, const struct model_config *config,
                           const struct naming *naming, weight_mapping_visitor *visit, void *context,
                           struct error *error) {
    const struct family_names *names = config->family->names;
    struct walk walk = {config, names, naming->experts, visit, context, error};
    int hidden = config->hidden_size;
    if (naming->head) {
        add(&walk, (struct mapping){&weights->head.weight, WEIGHT_MATRIX, ROLE_HEAD, hidden},
            MODULES({naming->head, config->vocabulary_size}), "");
    }
    snprintf(walk.prefix, sizeof walk.prefix, "%s", naming->prefix);
    add(&walk, (struct mapping){&weights->embeddings, WEIGHT_MATRIX, ROLE_EMBEDDINGS, hidden},
        MODULES({names->embeddings, config->vocabulary_size}), "");
    if (names->positions) {
        struct slices used = {config->family->position_offset, config->position_count, .count = 1};
        add(&walk,
            (struct mapping){&weights->positions, WEIGHT_MATRIX, ROLE_POSITIONS, hidden, .slices = used},
            MODULES({names->positions, used.first_row + used.rows}), "");
    }
    add_norm(&walk, &weights->final_norm, names->final_norm, hidden);
    for (int i = 0; i < config->layers && !walk.failed; i++) {
        snprintf(walk.prefix, sizeof walk.prefix, "%s%s.%d.", naming->prefix, names->layers, i);
        add_layer(&walk, &weights->layers[i], config->layer_kinds[i].moe);
    }
    return !walk.failed;
}

int mapping_part_count(const struct mapping *mapping) {
    return MAX(mapping->module_count, mapping->slices.count);
}

struct mapping_part mapping_part(const struct mapping *mapping, int index) {
    const struct slices *slices = &mapping->slices;
    return slices->count > 0
               ? (struct mapping_part){0, slices->first_row + index * slices->stride, slices->rows}
               : (struct mapping_part){index, 0, mapping->modules[index].rows};
}
