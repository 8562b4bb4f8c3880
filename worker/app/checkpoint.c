#include "app/checkpoint.h"

#include <inttypes.h>

#include "app/device.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "model/check.h"

enum {
    MIB_SHIFT = 20,
    GIB = 1 << 30
};

static void log_loaded(const struct model_info *info, int64_t elapsed_ms) {
    int64_t pool_tokens = model_info_kv_tokens(info);
    log_info("loaded in %" PRId64
             " ms: %zu MiB of weights, a context of %d tokens, %d sequences at once, and up "
             "to %zu MiB of KV cache (%" PRId64 " tokens)",
             elapsed_ms, info->weight_bytes >> MIB_SHIFT, info->limits.positions, info->limits.spans,
             info->kv_bytes >> MIB_SHIFT, pool_tokens);
    if (info->cache_groups.state_blocks > 0) {
        log_info("the recurrent state of a sequence, and each snapshot, takes %zu MiB of the KV cache",
                 howmany(info->cache_groups.state_blocks * info->block_bytes, 1 << MIB_SHIFT));
    }
    if (pool_tokens < info->limits.positions) {
        log_warning(
            "the KV cache is smaller than the context, so longer jobs are refused: see --kv-cache-mib");
    }
}

struct text_loading {
    struct checkpoint *checkpoint;
    const struct settings *settings;
    struct error error;
};

/* Sets the checkpoint's `tokenizer`, and then its `chat`. */
static void *load_text_parts(void *context) {
    struct text_loading *loading = context;
    struct checkpoint *checkpoint = loading->checkpoint;
    checkpoint->tokenizer = tokenizer_load(checkpoint->source, &loading->error);
    if (checkpoint->tokenizer) {
        checkpoint->chat =
            chat_template_load(checkpoint->source, loading->settings->chat_template, &loading->error);
    }
    return NULL;
}

/* A large tokenizer takes as long to load as a small model, so they load side by side. */
static bool load_parts(struct checkpoint *checkpoint, const struct settings *settings,
                       const struct model_config *config, struct error *error) {
    struct text_loading text = {checkpoint, settings};
    pthread_t thread;
    thread_start(&thread, "load", load_text_parts, &text);
    checkpoint->runner = device_load_model(checkpoint->source, settings, config, error);
    bool loaded = checkpoint->runner && runner_warm_up(checkpoint->runner, error);
    pthread_join(thread, NULL);
    if (!checkpoint->chat) {
        *error = text.error;
    }
    return loaded && checkpoint->chat;
}

bool checkpoint_load(struct checkpoint *checkpoint, const struct settings *settings, struct error *error) {
    struct hub_request hub = settings->hub;
    hub.check = model_check;
    checkpoint->source = hub_resolve(&hub, error);
    int64_t started_ms = clock_monotonic_ms();
    struct model_config config;
    if (!checkpoint->source || !model_config_read(&config, checkpoint->source, error) ||
        !load_parts(checkpoint, settings, &config, error)) {
        return false;
    }
    log_loaded(runner_model_info(checkpoint->runner), clock_monotonic_ms() - started_ms);
    return true;
}

void checkpoint_free(struct checkpoint *checkpoint) {
    runner_free(checkpoint->runner);
    if (checkpoint->chat) {
        chat_template_free(checkpoint->chat);
    }
    tokenizer_free(checkpoint->tokenizer);
    if (checkpoint->source) {
        checkpoint->source->ops->close(checkpoint->source);
    }
}

struct service_settings checkpoint_service_settings(const struct checkpoint *checkpoint,
                                                    const struct settings *settings) {
    return (struct service_settings){
        .source = checkpoint->source,
        .generation_override = settings->generation_override,
        .runner = checkpoint->runner,
        .tokenizer = checkpoint->tokenizer,
        .chat = checkpoint->chat,
        .engine = {.prefix_caching = settings->prefix_caching,
                   .swap_bytes = (size_t)(settings->swap_space_gib * GIB),
                   .speculative_tokens = settings->speculative_tokens},
        .force_think = settings->force_think,
        .forms = settings->forms,
        .watchdog_s = settings->watchdog_s,
    };
}
