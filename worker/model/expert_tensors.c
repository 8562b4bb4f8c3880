#include "model/expert_tensors.h"

#include <stdio.h>

#include "base/memory.h"
#include "model/families/family.h"
#include "model/quantized/linear.h"

/* What follows a module's name in a stack's, and in its slices'. */
static const struct {
    const char *stack;
    const char *slice;
} ENDINGS[] = {
    {"", ".weight"},
    {".weight", ".weight"},
    {"_bias", ".bias"},
    {".bias", ".bias"},
    {"_blocks", ".blocks"},
    {"_scales", ".scales"},
    {"_scale_inv", ".weight_scale_inv"},
    {".weight_scale_inv", ".weight_scale_inv"},
    {"_scale", ".weight_scale"},
    {".weight_scale", ".weight_scale"},
    {".weight_scale_2", ".weight_scale_2"},
    {"_input_scale", ".input_scale"},
    {"_activation_scale", ".activation_scale"},
};

/* Every format's module has one of these. */
static const char *const MAIN_MEMBERS[] = {"weight", "blocks", "weight_packed", "qweight"};

struct spelling {
    const char *up[2];
    const char *down;
};

struct finder {
    struct shards *shards;
    const struct model_config *config;
    char layer[LINEAR_NAME_SIZE]; /* precedes the names in the layer at hand */
};

/* Frees `module`. */
static const struct stored_tensor *main_member(const struct finder *finder, char *module) {
    const struct stored_tensor *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(MAIN_MEMBERS); i++) {
        char *name = memory_format("%s%s.%s", finder->layer, module, MAIN_MEMBERS[i]);
        found = shards_peek(finder->shards, name);
        free(name);
    }
    free(module);
    return found;
}

static const struct stored_tensor *of_first_expert(const struct finder *finder,
                                                   const struct expert_names *names, const char *module) {
    return main_member(finder, memory_format("%s.0.%s", names->experts, module));
}

static bool split_module(const struct finder *finder, const char *experts, const char *module,
                         struct error *error) {
    int count = finder->config->gating.experts;
    char *before = memory_format("%s%s.", finder->layer, experts);
    bool valid = true;
    for (size_t i = 0; valid && module && i < COUNT_OF(ENDINGS); i++) {
        char *name = memory_format("%s%s%s", before, module, ENDINGS[i].stack);
        char *after = memory_format(".%s%s", module, ENDINGS[i].slice);
        const struct stored_tensor *stack = shards_peek(finder->shards, name);
        if (stack && (stack->rank == 0 || stack->shape[0] != count)) {
            valid = error_set(error, ERROR_SETUP, "tensor %s is not a stack of %d experts" USE_MATCHING_FILES,
                              name, count);
        } else if (stack) {
            valid = shards_split(finder->shards, stack, before, after, error);
        }
        free(name);
        free(after);
    }
    free(before);
    return valid;
}

/* Gives `names` the first of the spellings that the layer has. */
static bool split_layer(const struct finder *finder, struct expert_names *names, struct error *error) {
    const struct spelling spellings[] = {
        {{names->up[0], names->up[1]}, names->down},
        {{"gate_up_proj"}, "down_proj"},
        {{"gate_proj", "up_proj"}, "down_proj"},
    };
    for (size_t i = 0; i < (family_is_gated(finder->config->family) ? COUNT_OF(spellings) : 1); i++) {
        const struct spelling *spelling = &spellings[i];
        if (!split_module(finder, names->experts, spelling->up[0], error) ||
            !split_module(finder, names->experts, spelling->up[1], error) ||
            !split_module(finder, names->experts, spelling->down, error)) {
            return false;
        }
        if (of_first_expert(finder, names, spelling->up[0])) {
            names->up[0] = spelling->up[0];
            names->up[1] = spelling->up[1];
            names->down = spelling->down;
            break;
        }
    }
    return true;
}

static bool is_turned(const struct stored_tensor *matrix, int outputs, int inputs) {
    return matrix && matrix->rank == 2 && outputs != inputs && matrix->shape[0] == inputs &&
           matrix->shape[1] == outputs;
}

/* Only stacks that fuse the gate with up come transposed. One of their two matrices may be square. */
static bool is_transposed(const struct finder *finder, const struct expert_names *names, int size) {
    int hidden = finder->config->hidden_size;
    return family_is_gated(finder->config->family) && !names->up[1] &&
           (is_turned(of_first_expert(finder, names, names->up[0]), 2 * size, hidden) ||
            is_turned(of_first_expert(finder, names, names->down), hidden, size));
}

bool expert_tensors_prepare(struct expert_layout *layout, struct shards *shards,
                            const struct model_config *config, const char *prefix, struct error *error) {
    const struct expert_names *own = config->family->experts;
    struct finder finder = {shards, config};
    *layout = (struct expert_layout){0};
    for (int i = 0; i < config->layer_count; i++) {
        if (config->layers[i].mlp.kind != MLP_MOE) {
            continue;
        }
        snprintf(finder.layer, sizeof finder.layer, "%s%s.%d.", prefix, config->family->names->layers, i);
        if (!layout->names.router) {
            bool is_alternative =
                own->alternative && main_member(&finder, memory_format("%s", own->alternative->router));
            layout->names = is_alternative ? *own->alternative : *own;
        }
        if (!split_layer(&finder, &layout->names, error)) {
            return false;
        }
        layout->transposed |= is_transposed(&finder, &layout->names, config->layers[i].mlp.expert_size);
    }
    return true;
}

bool expert_tensors_check_table(const struct stored_tensor *table, const struct model_config *config,
                                struct error *error) {
    if (table->type != STORED_I32 && table->type != STORED_I64) {
        return error_set(error, ERROR_SETUP, "tensor %s is stored as %s, where I32 or I64 is needed",
                         table->name, stored_type_name(table->type));
    }
    return stored_tensor_check_shape(table, (const int[]){config->vocabulary_size, config->gating.chosen}, 2,
                                     error);
}

bool expert_tensors_read_table(struct host_matrix *matrix, const struct stored_tensor *table, int columns,
                               int experts, struct error *error) {
    size_t rows = table->shape[0];
    size_t chosen = table->shape[1];
    size_t bytes = stored_type_bytes(table->type);
    float *values = memory_new(rows * columns, sizeof *values);
    *matrix = (struct host_matrix){tensor_dense(values, DTYPE_F32, (int)rows, columns), values};
    for (size_t i = 0; i < rows * chosen; i++) {
        uint64_t expert = 0;
        memcpy(&expert, table->data + i * bytes, bytes);
        if (expert >= (uint64_t)experts) {
            return error_set(error, ERROR_SETUP, "tensor %s sends token %zu to no expert" FETCH_AGAIN,
                             table->name, i / chosen);
        }
        values[i / chosen * columns + i % chosen] = (float)((int)expert - GIVEN_EXPERT_OFFSET);
    }
    return true;
}

/* For the caller to free. NULL for NULL. */
static void *unzipped(const void *items, size_t count, size_t bytes) {
    char *out = items ? memory_new(count, bytes) : NULL;
    for (size_t i = 0; out && i < count; i++) {
        memcpy(out + (i % 2 * (count / 2) + i / 2) * bytes, (const char *)items + i * bytes, bytes);
    }
    return out;
}

void expert_tensors_unzip(struct host_matrix *matrix) {
    struct tensor *tensor = &matrix->tensor;
    struct quantization *quantization = &tensor->quantization;
    bool is_vector = tensor->rows == 1;
    size_t count = is_vector ? tensor->columns : tensor->rows;
    size_t groups = tensor_groups(tensor);
    struct host_matrix old = {.elements = matrix->elements, .scales = matrix->scales, .zeros = matrix->zeros};
    tensor->data = matrix->elements =
        unzipped(tensor->data, count, dtype_bytes(tensor->dtype, is_vector ? 1 : tensor->row_stride));
    quantization->scales = matrix->scales = unzipped(quantization->scales, count, groups * sizeof(float));
    quantization->zeros = matrix->zeros = unzipped(quantization->zeros, count, groups);
    host_matrix_free(&old);
}
