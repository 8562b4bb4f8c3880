#include "tests/support/served_model.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "hub/directory_source.h"
#include "kernels/cpu/cpu.h"
#include "model/cache_plan.h"

static struct runner *load_model(struct served_model *served, int block_count, struct error *error) {
    struct model_config config;
    assert_true(model_config_read(&config, &served->source, error));
    const struct cache_plan plan =
        cache_plan_make(&config, &(struct model_settings){.block_size = SERVED_BLOCK_SIZE});
    const struct model_settings settings = {
        .limits = {.rows = 32, .spans = 8, .positions = SERVED_CONTEXT},
        .block_size = SERVED_BLOCK_SIZE,
        .kv_bytes = block_count * plan.groups.count * plan.layout.block_bytes,
    };
    struct runner *runner = runner_load(served->backend, &served->source, &config, &settings, error);
    assert_true(runner && runner_use_idle_time(runner, -1, error));
    return runner;
}

void served_model_open(struct served_model *served, char *directory, int block_count) {
    struct error error = {0};
    served->directory = directory;
    served->backend = cpu_backend_new(&(struct cpu_settings){.threads = 1}, &error);
    served->source = *DIRECTORY_SOURCE(directory);
    served->tokenizer = tokenizer_load(&served->source, &error);
    served->chat = chat_template_load(&served->source, NULL, &error);
    assert_string_equal(error.message, "");
    served->settings = (struct service_settings){
        .source = &served->source,
        .runner = load_model(served, block_count, &error),
        .tokenizer = served->tokenizer,
        .chat = served->chat,
        .engine = {.prefix_caching = true},
    };
    assert_string_equal(error.message, "");
}

void served_model_close(struct served_model *served) {
    runner_free(served->settings.runner);
    tokenizer_free(served->tokenizer);
    chat_template_free(served->chat);
    folder_remove(served->directory);
}
