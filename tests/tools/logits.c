/* logits FOLDER STRIDE: reads int32 tokens, and writes the f32 logits of every STRIDE-th position.
 * logits FOLDER: writes the f32 rotary frequencies. */
#include <stdio.h>

#include "base/log.h"
#include "base/memory.h"
#include "tests/support/model_runner.h"

enum {
    MAX_TOKENS = 8192,
    CHUNK = 256,
};

static bool write_frequencies(const char *directory, struct error *error) {
    struct model_config config;
    if (!model_config_read(&config, directory, error)) {
        return false;
    }
    fwrite(config.rotary_frequencies, sizeof(float), config.head_size / 2, stdout);
    return true;
}

static bool write_logits(const char *directory, int stride, struct error *error) {
    int32_t tokens[MAX_TOKENS];
    int length = (int)fread(tokens, sizeof *tokens, MAX_TOKENS, stdin);
    const struct model_settings settings = {
        .limits = {.rows = CHUNK, .spans = howmany(CHUNK, stride), .positions = length},
        .block_size = 16,
    };
    struct model *model = model_runner_open(directory, &(struct cpu_settings){0}, &settings, error);
    if (!model) {
        return false;
    }
    size_t count = (size_t)howmany(length, stride) * model_facts(model)->config.vocabulary_size;
    float *logits = memory_new(count, sizeof *logits);
    model_runner_run(model, &(struct scripted_sequence){tokens, length, CHUNK, stride, logits}, 1);
    fwrite(logits, sizeof *logits, count, stdout);
    free(logits);
    model_runner_close(model);
    return true;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        return 2;
    }
    struct error error;
    bool done = argc == 2 ? write_frequencies(argv[1], &error)
                          : write_logits(argv[1], (int)strtol(argv[2], NULL, 10), &error);
    if (!done) {
        log_error("%s", error.message);
    }
    return done ? 0 : 1;
}
