#include "model/fingerprint.h"

#include <stdatomic.h>
#include <string.h>

#include "model/families/family.h"
#include "model/quantized/spread.h"

struct queue {
    struct weight_plan *plan;
    atomic_size_t *next;
};

void fingerprint_item(struct planned_weight *item) {
    struct digester *digester = digester_new();
    for (int i = 0; i < item->recipe.source_count; i++) {
        linear_digest(digester, &item->sources[i]);
    }
    item->digest = digester_finish(digester);
    digester_free(digester);
}

/* Items differ in size, and the tokenizer may have a core, so a thread takes the next item, not a share. */
static bool digest_lent_items(const void *task, size_t first, size_t end) {
    (void)first;
    (void)end;
    const struct queue *queue = task;
    for (size_t i = (*queue->next)++; i < queue->plan->count; i = (*queue->next)++) {
        if (queue->plan->items[i].is_lent) {
            fingerprint_item(&queue->plan->items[i]);
        }
    }
    return true;
}

struct digest fingerprint_weights(struct weight_plan *plan, size_t lent_bytes) {
    atomic_size_t next = 0;
    spread_rows(digest_lent_items, &(struct queue){plan, &next}, lent_bytes, 1);
    struct digester *digester = digester_new();
    for (size_t i = 0; i < plan->count; i++) {
        digester_add(digester, &plan->items[i].digest, sizeof(struct digest));
    }
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    return digest;
}

/* The family implies its traits, and the tensors' shapes imply the other sizes. */
static void add_config(struct digester *digester, const struct model_config *config) {
    const struct gating *gating = &config->gating;
    const double settings[] = {
        config->layers,        config->head_size,       config->context_length, config->tied_embeddings,
        config->norm_epsilon,  config->attention_scale, config->window,         config->query_heads,
        config->latent.plain,  gating->chosen,          gating->sigmoid,        gating->groups,
        gating->chosen_groups, gating->group_leaders,   gating->normalize,      gating->scale,
    };
    digester_add_field(digester, "family", config->family->model_type, strlen(config->family->model_type));
    digester_add_field(digester, "settings", settings, sizeof settings);
    digester_add_field(digester, "layers", config->layer_kinds, config->layers * sizeof *config->layer_kinds);
    for (int use = 0; use < ROTARY_USE_COUNT; use++) {
        const struct rotary *rotary = &config->rotaries[use];
        digester_add_field(digester, "magnitude", &rotary->magnitude, sizeof rotary->magnitude);
        digester_add_field(digester, "frequencies", rotary->frequencies, rotary->count * sizeof(float));
    }
}

struct digest fingerprint_model(const struct model_facts *facts, const struct digest *weights,
                                enum dtype operand, bool experts_on_cpu) {
    const int32_t device[] = {operand, experts_on_cpu};
    struct digester *digester = digester_new();
    add_config(digester, &facts->config);
    digester_add_field(digester, "device", device, sizeof device);
    digester_add_field(digester, "weights", weights, sizeof *weights);
    if (facts->kv_shape.fp8) {
        digester_add_field(digester, "kv", "e4m3", strlen("e4m3"));
    }
    if (facts->adapters->merged > 0) {
        const struct digest *merged = &facts->adapters->items[facts->adapters->merged - 1].digest;
        digester_add_field(digester, "adapter", merged, sizeof *merged);
    }
    struct digest digest = digester_finish(digester);
    digester_free(digester);
    return digest;
}
