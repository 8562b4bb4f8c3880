#include "model/adapters/lora.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/adapters/lora_config.h"
#include "model/quantized/host_matrix.h"

static const char *const WRAPPERS[] = {"model.", "transformer.", "language_model.", "backbone."};

const char *lora_key(const char *module) {
    size_t i = 0;
    while (i < COUNT_OF(WRAPPERS)) {
        size_t length = strlen(WRAPPERS[i]);
        bool is_wrapped = strncmp(module, WRAPPERS[i], length) == 0;
        module += is_wrapped ? length : 0;
        i = is_wrapped ? 0 : i + 1;
    }
    return module;
}

static int compare_layers(const void *left, const void *right) {
    return strcmp(((const struct lora_layer *)left)->key, ((const struct lora_layer *)right)->key);
}

struct lora_layer *lora_find(const struct lora *lora, const char *module) {
    const struct lora_layer wanted = {.key = (char *)lora_key(module)};
    return bsearch(&wanted, lora->layers, lora->layer_count, sizeof wanted, compare_layers);
}

struct lora_layer *lora_add_layer(struct lora *lora, const char *module, int outputs, int inputs, int rank) {
    lora->layers =
        memory_grow(lora->layers, &lora->layer_capacity, lora->layer_count + 1, sizeof *lora->layers);
    struct lora_layer *layer = &lora->layers[lora->layer_count++];
    *layer = (struct lora_layer){
        .key = memory_copy_text(lora_key(module)),
        .outputs = outputs,
        .inputs = inputs,
        .rank = rank,
        .scale = 1,
        .a = memory_new((size_t)rank * inputs, sizeof *layer->a),
        .b = memory_new((size_t)outputs * rank, sizeof *layer->b),
    };
    return layer;
}

void lora_sort(struct lora *lora) {
    qsort(lora->layers, lora->layer_count, sizeof *lora->layers, compare_layers);
}

void lora_add_saved(struct lora *lora, struct saved_tensor saved) {
    lora->saved = memory_grow(lora->saved, &lora->saved_capacity, lora->saved_count + 1, sizeof saved);
    lora->saved[lora->saved_count++] = saved;
}

struct digest lora_digest(const struct lora *lora) {
    struct digester *digester = digester_new();
    for (size_t i = 0; i < lora->layer_count; i++) {
        const struct lora_layer *layer = &lora->layers[i];
        digester_add_field(digester, "module", layer->key, strlen(layer->key));
        digester_add_field(digester, "scale", &layer->scale, sizeof layer->scale);
        digester_add_field(digester, "a", layer->a, sizeof *layer->a * layer->rank * layer->inputs);
        digester_add_field(digester, "b", layer->b, sizeof *layer->b * layer->outputs * layer->rank);
    }
    for (const struct saved_tensor *saved = lora->saved; saved < lora->saved + lora->saved_count; saved++) {
        digester_add_field(digester, "saved", saved->key, strlen(saved->key));
        digester_add_field(digester, "weight", &saved->weight, sizeof saved->weight);
        stored_tensor_digest(digester, NULL, saved->tensor);
    }
    if (lora->score_head) {
        stored_tensor_digest(digester, NULL, lora->score_head);
    }
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    return digest;
}

void lora_free(struct lora *lora) {
    for (size_t i = 0; i < lora->layer_count; i++) {
        free(lora->layers[i].key);
        free(lora->layers[i].a);
        free(lora->layers[i].b);
    }
    free(lora->layers);
    free(lora->saved);
    free(lora->directory);
    shards_close(lora->shards);
}

/* ---- PEFT saves a module's factors as base_model.model.MODULE.lora_A.weight and .lora_B.weight. They have
 * the same layout with fan_in_fan_out, which is only about the base model's weight. ---- */

#define PEFT_PREFIX "base_model.model."

/* What a tensor is, when its name has this in it. */
static const struct {
    const char *part;
    const char *meaning;
} UNSUPPORTED_TENSORS[] = {
    {".lora_embedding_", "an adapter on the embeddings"},
    {".experts.", "an adapter on the experts"},
    {".lora_magnitude_vector", "a part of DoRA"},
    {".bias", "a trained bias"}, /* unless its whole module is saved */
};

static bool check_supported(const char *name, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(UNSUPPORTED_TENSORS); i++) {
        if (strstr(name, UNSUPPORTED_TENSORS[i].part)) {
            return error_set(error, ERROR_SETUP, "tensor %.200s is %s, which is not supported", name,
                             UNSUPPORTED_TENSORS[i].meaning);
        }
    }
    return true;
}

/* What follows a module's name, where it has factors and where it is saved whole. With save_embedding_layers,
 * PEFT repeats the latter under the names that its wrapper has for it and for the model's own. */
static const char *const LAYER_MEMBERS[] = {"lora_A.weight", "lora_B.weight", "base_layer.weight", NULL};
static const char *const SAVED_MEMBERS[] = {"modules_to_save.weight", "original_module.weight", "weight",
                                            "bias", NULL};

/* The module that a tensor is one of the members of, for the caller to free; or NULL. */
static char *module_of(const char *name, const char *const *members) {
    if (strncmp(name, PEFT_PREFIX, strlen(PEFT_PREFIX)) != 0) {
        return NULL;
    }
    const char *module = name + strlen(PEFT_PREFIX);
    for (; *members; members++) {
        ptrdiff_t length = (ptrdiff_t)strlen(module) - (ptrdiff_t)strlen(*members) - 1;
        if (length > 0 && module[length] == '.' && strcmp(module + length + 1, *members) == 0) {
            return memory_copy(module, length);
        }
    }
    return NULL;
}

static const struct stored_tensor *take_member(struct lora *lora, const char *module, const char *member) {
    char *name = memory_format(PEFT_PREFIX "%s.%s", module, member);
    const struct stored_tensor *tensor = shards_take(lora->shards, name);
    free(name);
    return tensor;
}

static bool read_factor(float *out, const struct stored_tensor *stored, struct error *error) {
    struct tensor factor = tensor_dense(stored->data, DTYPE_F32, stored->shape[0], stored->shape[1]);
    if (!stored_float_dtype(&factor.dtype, stored, error)) {
        return false;
    }
    bool finite = true;
    for (int row = 0; row < factor.rows; row++, out += factor.columns) {
        tensor_read_row(out, &factor, row);
        for (int column = 0; column < factor.columns; column++) {
            finite = finite && isfinite(out[column]);
        }
    }
    stored_release(stored);
    return finite ||
           error_set(error, ERROR_SETUP, "tensor %.200s has a value that is not finite", stored->name);
}

static bool read_layer(struct lora *lora, const struct lora_config *config, const char *module,
                       struct error *error) {
    const struct stored_tensor *a = take_member(lora, module, "lora_A.weight");
    const struct stored_tensor *b = take_member(lora, module, "lora_B.weight");
    if (!a || !b) {
        return error_set(error, ERROR_SETUP, "tensor %.200s.%s.weight is missing", module,
                         a ? "lora_B" : "lora_A");
    }
    struct lora_scaling scaling = lora_config_scaling(config, module);
    if (a->rank != 2 || b->rank != 2 || a->shape[0] != scaling.rank || b->shape[1] != scaling.rank ||
        a->size == 0 || b->size == 0) {
        return error_set(error, ERROR_SETUP, "the factors of %.200s are not matrices of rank %d, as %s says",
                         module, scaling.rank, LORA_CONFIG_FILE);
    }
    struct lora_layer *layer = lora_add_layer(lora, module, b->shape[0], a->shape[1], scaling.rank);
    layer->scale = scaling.scale;
    layer->base_copy = take_member(lora, module, "base_layer.weight");
    return read_factor(layer->a, a, error) && read_factor(layer->b, b, error);
}

static void add_saved(struct lora *lora, const struct stored_tensor *tensor) {
    if (tensor) {
        const char *key = lora_key(tensor->name + strlen(PEFT_PREFIX));
        lora_add_saved(lora, (struct saved_tensor){
                                 .key = key, .tensor = tensor, .directory = lora->directory, .weight = 1});
    }
}

/* False unless the tensor is part of a module that is saved whole. */
static bool take_saved_module(struct lora *lora, const char *name) {
    bool is_wrapped = strstr(name, ".lora_") || strstr(name, ".base_layer.");
    char *module = is_wrapped ? NULL : module_of(name, SAVED_MEMBERS);
    const struct stored_tensor *weight = module ? take_member(lora, module, "weight") : NULL;
    if (weight) {
        add_saved(lora, weight);
        add_saved(lora, take_member(lora, module, "bias"));
        for (const char *const *member = SAVED_MEMBERS; *member; member++) {
            take_member(lora, module, *member);
        }
    }
    free(module);
    return weight;
}

static bool read_layers(struct lora *lora, const struct lora_config *config, const struct wrapper *wrapper,
                        struct error *error) {
    lora->score_head = take_member(lora, "score", "weight");
    bool read = true;
    for (const char *name; read && (name = shards_left_over(lora->shards));) {
        if (wrapper_ignores(wrapper, name)) {
            shards_take(lora->shards, name);
            continue;
        }
        if (take_saved_module(lora, name)) {
            continue;
        }
        if (!check_supported(name, error)) {
            return false;
        }
        char *module = module_of(name, LAYER_MEMBERS);
        read = module ? read_layer(lora, config, module, error)
                      : error_set(error, ERROR_SETUP, "tensor %.200s has no place in a LoRA adapter", name);
        free(module);
    }
    return read;
}

static bool sort_layers(struct lora *lora, struct error *error) {
    if (lora->layer_count == 0) {
        return error_set(error, ERROR_SETUP,
                         "the adapter has no LoRA tensors for the language model; save it again");
    }
    lora_sort(lora);
    for (size_t i = 1; i < lora->layer_count; i++) {
        if (strcmp(lora->layers[i - 1].key, lora->layers[i].key) == 0) {
            return error_set(error, ERROR_SETUP, "the adapter has %.200s under two names",
                             lora->layers[i].key);
        }
    }
    return true;
}

bool lora_read(struct lora *lora, const char *directory, const struct wrapper *wrapper, struct error *error) {
    struct lora_config *config = lora_config_read(directory, error);
    if (!config) {
        return false;
    }
    lora->directory = memory_copy_text(directory);
    lora->largest_rank = lora_config_largest_rank(config);
    lora->shards = shards_open_stem(DIRECTORY_SOURCE(directory), "adapter_model", error);
    bool read = lora->shards && ((read_layers(lora, config, wrapper, error) && sort_layers(lora, error)) ||
                                 error_prefix(error, "%s", directory));
    lora_config_free(config);
    return read;
}
