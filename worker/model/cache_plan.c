#include "model/cache_plan.h"

#include <assert.h>
#include <string.h>

static_assert(MAX_LAYERS * LAYER_KV_SLOTS <= MAX_KV_LAYERS, "a layout holds every slot");
static_assert(MAX_LAYERS * LAYER_STATE_SLOTS <= MAX_STATE_LAYERS, "a layout holds every slot");

/* The cached layers, in the order that they are declared in. */
struct needs {
    int count;
    struct cached_layer layers[MAX_KV_LAYERS];
    struct kv_shape shapes[MAX_KV_LAYERS];
    int *numbers[MAX_KV_LAYERS]; /* in the plan */
};

static void list_needs(struct needs *needs, struct cache_plan *plan, const struct model_config *config,
                       const struct model_settings *settings) {
    needs->count = 0;
    for (int i = 0; i < config->layer_count; i++) {
        for (int slot = 0; slot < LAYER_KV_SLOTS; slot++) {
            const struct kv_need *need = &config->layers[i].cache.kv[slot];
            if (need->shape.kv_heads == 0) {
                continue;
            }
            struct kv_shape shape = need->shape;
            shape.block_size = settings->block_size;
            shape.fp8 = settings->kv_fp8 && !need->never_fp8;
            int window = need->window < config->context_length ? need->window : 0;
            needs->layers[needs->count] = (struct cached_layer){kv_layer_bytes(&shape), window};
            needs->shapes[needs->count] = shape;
            needs->numbers[needs->count++] = &plan->layers[i].kv[slot];
        }
    }
}

/* Full layers come first in a block. A single group keeps the layers' order, since nothing in a prefill
 * pool's digest would tell another. */
static void add_layers(struct cache_plan *plan, const struct needs *needs) {
    for (int sliding = 0; sliding < 2; sliding++) {
        for (int i = 0; i < needs->count; i++) {
            if ((needs->layers[i].window > 0 && plan->groups.count != 1) == sliding) {
                *needs->numbers[i] =
                    kv_layout_add_layer(&plan->layout, &needs->shapes[i], needs->layers[i].group);
            }
        }
    }
}

static void add_states(struct cache_plan *plan, const struct model_config *config) {
    struct state_shape shapes[MAX_STATE_LAYERS];
    int count = 0;
    for (int i = 0; i < config->layer_count; i++) {
        for (int slot = 0; slot < LAYER_STATE_SLOTS; slot++) {
            if (config->layers[i].cache.states[slot].slices > 0) {
                plan->layers[i].state[slot] = count;
                shapes[count++] = config->layers[i].cache.states[slot];
            }
        }
    }
    kv_layout_add_states(&plan->layout, shapes, count);
}

struct cache_plan cache_plan_make(const struct model_config *config, const struct model_settings *settings) {
    struct cache_plan plan = {.layout.block_size = settings->block_size};
    struct needs needs;
    list_needs(&needs, &plan, config, settings);
    plan.groups = cache_groups_deal(needs.layers, needs.count, settings->block_size, settings->limits.rows);
    add_layers(&plan, &needs);
    add_states(&plan, config);
    plan.groups.state_blocks = plan.layout.state_blocks;
    return plan;
}

struct cache_plan cache_plan_make_two_groups(const struct model_config *config,
                                             const struct model_settings *settings) {
    struct cache_plan plan = {.layout = {.block_size = settings->block_size, .group_count = 2}};
    struct needs needs;
    list_needs(&needs, &plan, config, settings);
    for (int i = 0; i < needs.count; i++) {
        needs.layers[i].group = needs.layers[i].window > 0;
    }
    add_layers(&plan, &needs);
    add_states(&plan, config);
    return plan;
}

void cache_plan_assign(const struct cache_plan *plan, int index, struct forward_layer *layer) {
    memcpy(layer->kv, plan->layers[index].kv, sizeof layer->kv);
    memcpy(layer->state, plan->layers[index].state, sizeof layer->state);
}
