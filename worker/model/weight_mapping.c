#include "model/weight_mapping.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "model/layers/residual.h"

const struct role_traits ROLE_TRAITS[ROLE_COUNT] = {
    [ROLE_EXPERT_VECTOR] = {.with_experts = true},
    [ROLE_EMBEDDINGS] = {.quantizable = true, .is_table = true},
    [ROLE_TABLE] = {.quantizable = true, .is_table = true},
    [ROLE_HEAD] = {.quantizable = true, .adaptable = true},
    [ROLE_LINEAR] = {.quantizable = true, .adaptable = true},
    [ROLE_REORDERED] = {.quantizable = true},
    [ROLE_EXPERT] = {.quantizable = true, .with_experts = true},
};

void weight_map_tensors(struct weight_walk *walk, struct weight_mapping mapping,
                        const struct module_name *modules, const char *ending) {
    for (int i = 0; i < MAX_MODULES && modules[i].name; i++) {
        struct module *module = &mapping.modules[mapping.module_count++];
        snprintf(module->name, sizeof module->name, "%s%s%s", walk->prefix, modules[i].name, ending);
        module->rows = modules[i].rows;
    }
    walk->failed = walk->failed || !walk->visit(walk->context, &mapping, walk->error);
}

size_t weight_walk_enter(struct weight_walk *walk, const char *module) {
    size_t outer = strlen(walk->prefix);
    snprintf(walk->prefix + outer, sizeof walk->prefix - outer, "%s.", module);
    return outer;
}

void weight_walk_leave(struct weight_walk *walk, size_t outer) {
    walk->prefix[outer] = '\0';
}

void weight_map_matrix(struct weight_walk *walk, struct weight_mapping mapping,
                       const struct module_name *modules) {
    weight_map_tensors(walk, mapping, modules, "");
}

void weight_map_vector(struct weight_walk *walk, struct weight **destination, enum weight_role role,
                       const struct module_name *modules, const char *ending) {
    weight_map_tensors(walk, (struct weight_mapping){destination, WEIGHT_VECTOR, role, 1}, modules, ending);
}

void weight_map_flattened(struct weight_walk *walk, struct weight **destination, enum weight_role role,
                          const char *name, const int shape[MAX_FLATTENED_RANK]) {
    struct weight_mapping mapping = {destination, WEIGHT_VECTOR, role, 1};
    int length = 1;
    for (int i = 0; i < MAX_FLATTENED_RANK && shape[i] > 0; i++) {
        mapping.stored_shape[i] = shape[i];
        length *= shape[i];
    }
    weight_map_tensors(walk, mapping, MODULES({name, length}), "");
}

void weight_map_norm(struct weight_walk *walk, struct module_weights *norm, const char *name, int width) {
    if (name) {
        weight_map_vector(walk, &norm->weight, ROLE_NORM_SCALE, MODULES({name, width}), ".weight");
    }
    if (name && walk->config->family->has_layer_norms) {
        weight_map_vector(walk, &norm->bias, ROLE_BIAS, MODULES({name, width}), ".bias");
    }
}

void weight_map_linear(struct weight_walk *walk, struct module_weights *linear,
                       const struct module_name *modules, int columns, bool has_bias) {
    enum weight_role role = walk->is_reordered ? ROLE_REORDERED : ROLE_LINEAR;
    weight_map_matrix(walk, (struct weight_mapping){&linear->weight, WEIGHT_MATRIX, role, columns}, modules);
    if (has_bias) {
        weight_map_vector(walk, &linear->bias, ROLE_BIAS, modules, ".bias");
    }
}

void weight_map_gated(struct weight_walk *walk, struct weight_mapping mapping, const char *const names[2],
                      int width) {
    mapping.kind = WEIGHT_GATED;
    mapping.columns = walk->config->hidden_size;
    if (names[1]) {
        weight_map_matrix(walk, mapping, MODULES({names[0], width}, {names[1], width}));
    } else {
        mapping.slices = (struct slices){.rows = width, .count = 2, .stride = width};
        weight_map_matrix(walk, mapping, MODULES({names[0], 2 * width}));
    }
}

static void map_mixer(struct weight_walk *walk, struct layer_weights *weights,
                      const struct layer_config *layer) {
    const struct model_config *config = walk->config;
    const struct family_names *names = config->family->names;
    const struct sublayer *mixer = MIXERS[layer->mixer.kind];
    int hidden = config->hidden_size;
    weight_map_norm(walk, &weights->mixer_norm, names->attention_norm, hidden);
    mixer->map_weights(walk, weights, layer);
    if (!mixer->maps_output) {
        weight_map_linear(walk, &weights->output, MODULES({names->output, hidden}),
                          mixer_output_size(&layer->mixer),
                          config->attention_bias && !config->family->lacks_output_bias);
    }
    weight_map_norm(walk, &weights->after_mixer_norm, names->after_attention_norm, hidden);
}

static void map_layer(struct weight_walk *walk, struct layer_weights *weights,
                      const struct layer_config *layer) {
    const struct family *family = walk->config->family;
    const struct family_names *names = family->names;
    int hidden = walk->config->hidden_size;
    if (layer->mixer.kind != MIXER_NONE) {
        map_mixer(walk, weights, layer);
    }
    if (layer->mlp.kind != MLP_NONE) {
        weight_map_norm(walk, &weights->mlp_norm, names->mlp_norm, hidden);
        MLPS[layer->mlp.kind]->map_weights(walk, weights, layer);
        weight_map_norm(walk, &weights->after_mlp_norm, names->after_mlp_norm, hidden);
    }
    if (family->residual) {
        family->residual->map_weights(walk, &weights->mixer_streams, READER_MIXER);
        family->residual->map_weights(walk, &weights->mlp_streams, READER_MLP);
    }
    if (family->extra) {
        family->extra->map_weights(walk, weights, layer);
    }
    if (names->layer_scalar) {
        weight_map_vector(walk, &weights->scalar, ROLE_PLAIN_SCALE, MODULES({names->layer_scalar, 1}), "");
    }
}

bool weight_mappings_visit(struct weights *weights, const struct model_config *config,
                           const struct naming *naming, weight_mapping_visitor *visit, void *context,
                           struct error *error) {
    const struct family_names *names = config->family->names;
    struct weight_walk walk = {config, naming->experts, visit, context, error};
    int hidden = config->hidden_size;
    if (naming->head) {
        weight_map_matrix(&walk,
                          (struct weight_mapping){&weights->head.weight, WEIGHT_MATRIX, ROLE_HEAD, hidden},
                          MODULES({naming->head, config->vocabulary_size}));
    }
    snprintf(walk.prefix, sizeof walk.prefix, "%s", naming->prefix);
    weight_map_matrix(&walk,
                      (struct weight_mapping){&weights->embeddings, WEIGHT_MATRIX, ROLE_EMBEDDINGS, hidden},
                      MODULES({names->embeddings, config->vocabulary_size}));
    if (names->positions) {
        struct slices used = {config->family->position_offset, config->position_count, .count = 1};
        weight_map_matrix(&walk,
                          (struct weight_mapping){&weights->positions, WEIGHT_MATRIX, ROLE_POSITIONS, hidden,
                                                  .slices = used},
                          MODULES({names->positions, used.first_row + used.rows}));
    }
    const struct sublayer *extra = config->family->extra;
    if (extra && extra->map_model_weights) {
        extra->map_model_weights(&walk, weights);
    }
    if (config->family->residual) {
        config->family->residual->map_weights(&walk, &weights->final_streams, READER_HEAD);
    }
    if (config->family->has_plain_final_norm) {
        weight_map_vector(&walk, &weights->final_norm.weight, ROLE_PLAIN_SCALE,
                          MODULES({names->final_norm, hidden}), ".weight");
    } else {
        weight_map_norm(&walk, &weights->final_norm, names->final_norm, hidden);
    }
    for (int i = 0; i < config->layer_count && !walk.failed; i++) {
        snprintf(walk.prefix, sizeof walk.prefix, "%s%s.%d.", naming->prefix, names->layers, i);
        map_layer(&walk, &weights->layers[i], &config->layers[i]);
    }
    return !walk.failed;
}

int weight_mapping_part_count(const struct weight_mapping *mapping) {
    return MAX(mapping->module_count, mapping->slices.count);
}

struct weight_mapping_part weight_mapping_part(const struct weight_mapping *mapping, int index) {
    const struct slices *slices = &mapping->slices;
    return slices->count > 0
               ? (struct weight_mapping_part){0, slices->first_row + index * slices->stride, slices->rows}
               : (struct weight_mapping_part){index, 0, mapping->modules[index].rows};
}
