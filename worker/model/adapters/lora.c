#include "model/adapters/lora.h"

#include <string.h>

#include "base/memory.h"

static const char *const WRAPPERS[] = {"model.", "transformer.", "language_model."};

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
    if (lora->shards) {
        shards_close(lora->shards);
    }
}
