/* From a folder's config.json alone, writes the model's parameters and the bytes that they take on a device.
 * Then, for KV blocks of 16 positions: the bytes in one, the cache groups, and the blocks in a recurrent
 * state. */
#include <stdio.h>

#include "base/log.h"
#include "hub/directory_source.h"
#include "model/cache_plan.h"
#include "model/weight_mapping.h"

static bool count_parameters(void *context, const struct weight_mapping *mapping, struct error *error) {
    (void)error;
    size_t *count = context;
    for (int i = 0; mapping->role != ROLE_TOKEN_EXPERTS && i < weight_mapping_part_count(mapping); i++) {
        *count += (size_t)mapping->columns * weight_mapping_part(mapping, i).rows;
    }
    return true;
}

int main(int argc, char **argv) {
    struct model_config config;
    struct error error;
    if (!model_config_read(&config, DIRECTORY_SOURCE(argv[argc - 1]), &error)) {
        log_error("%s", error.message);
        return 1;
    }
    const struct naming naming = {"", config.tied_embeddings ? NULL : "", config.family->experts};
    size_t parameters = 0;
    struct weights weights;
    weights_init(&weights, &config);
    weight_mappings_visit(&weights, &config, &naming, count_parameters, &parameters, &error);
    weights_free(&weights);
    printf("%zu %zu\n", parameters, model_device_bytes(&config, &(struct model_settings){0}));
    const struct kv_layout layout =
        cache_plan_make(&config, &(struct model_settings){.block_size = 16}).layout;
    printf("%zu %d %d\n", layout.block_bytes, layout.group_count, layout.state_blocks);
    return 0;
}
