#include "model/check.h"

#include "base/memory.h"
#include "model/files/gguf_tensors.h"
#include "model/weight_plan.h"

static bool check_plan(const struct checkpoint_source *source, const struct model_config *config,
                       struct error *error) {
    struct weights weights;
    struct weight_plan plan = {0};
    weights_init(&weights, config);
    bool valid = weight_plan_make(&plan, &weights, source, config, &(struct model_settings){0}, error);
    weight_plan_free(&plan);
    weights_free(&weights);
    return valid;
}

bool model_check(const struct checkpoint_source *source, struct error *error) {
    struct model_config *config = memory_new(1, sizeof *config);
    const struct gguf_source *gguf = gguf_source_of(source);
    bool valid =
        model_config_read(config, source, error) &&
        (gguf ? gguf_tensors_check(gguf, error) : !source->starts || check_plan(source, config, error));
    free(config);
    return valid;
}
