/* From a folder's config.json alone, writes how the KV pool is laid out for blocks of 16 positions: the bytes
 * in a block, the number of cache groups, and the blocks in a sequence's recurrent state. */
#include <stdio.h>

#include "base/log.h"
#include "hub/directory_source.h"
#include "model/cache_plan.h"

int main(int argc, char **argv) {
    struct model_config config;
    struct error error;
    if (!model_config_read(&config, DIRECTORY_SOURCE(argv[argc - 1]), &error)) {
        log_error("%s", error.message);
        return 1;
    }
    const struct kv_layout layout =
        cache_plan_make(&config, &(struct model_settings){.block_size = 16}).layout;
    printf("%zu %d %d\n", layout.block_bytes, layout.group_count, layout.state_blocks);
    return 0;
}
