/* The parts are config.json, quantize_config.json and adapter_config.json. */
#include <math.h>

#include "hub/directory_source.h"
#include "model/adapters/lora_config.h"
#include "model/config.h"
#include "tests/fuzz/harness.h"

static const char *const FILES[] = {"config.json", "quantize_config.json", LORA_CONFIG_FILE};

static void check_rope(const struct rope *rope) {
    assert(rope->count >= 0 && rope->count <= MAX_HEAD_SIZE / 2 && isfinite(rope->magnitude));
    for (int i = 0; i < rope->count; i++) {
        assert(isfinite(rope->frequencies[i]));
    }
}

static void check_model(void) {
    struct model_config config;
    struct error error;
    if (!model_config_read(&config, DIRECTORY_SOURCE(harness_folder()), &error)) {
        harness_check_error(&error, ERROR_SETUP);
        return;
    }
    assert(config.layer_count > 0 && config.layer_count <= MAX_LAYERS && config.vocabulary_size > 0);
    assert(config.default_context > 0 && config.default_context <= config.context_length);
    assert(config.context_length <= MAX_CONTEXT && isfinite(config.norm_epsilon));
    for (int i = 0; i < config.layer_count; i++) {
        const struct mixer_config *mixer = &config.layers[i].mixer;
        assert(mixer->query_heads == 0 ||
               (mixer->head_size > 0 && mixer->query_heads % mixer->kv_heads == 0));
        assert((mixer->kind == MIXER_NONE || mixer_output_size(mixer) > 0) && isfinite(mixer->scale));
        assert(mixer->window >= 0 && (mixer->rope != ROPE_LOCAL || config.ropes[ROPE_LOCAL].count > 0));
        assert(config.layers[i].mlp.kind != MLP_MOE || config.layers[i].mlp.expert_size > 0);
    }
    check_rope(&config.ropes[ROPE_GLOBAL]);
    check_rope(&config.ropes[ROPE_LOCAL]);
    check_rope(&config.long_rope);
}

static void check_adapter(void) {
    struct error error;
    struct lora_config *config = lora_config_read(harness_folder(), &error);
    if (!config) {
        harness_check_error(&error, ERROR_SETUP);
        return;
    }
    struct lora_scaling scaling = lora_config_scaling(config, "model.layers.0.self_attn.q_proj");
    assert(scaling.rank > 0 && scaling.rank <= lora_config_largest_rank(config) && isfinite(scaling.scale));
    lora_config_free(config);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct part parts[COUNT_OF(FILES)];
    harness_split(parts, COUNT_OF(parts), data, size);
    for (size_t i = 0; i < COUNT_OF(FILES); i++) {
        harness_put_file(FILES[i], parts[i]);
    }
    check_model();
    check_adapter();
    return 0;
}
