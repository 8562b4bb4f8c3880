/* workload FOLDER QUANTIZATION WORKLOAD...
 *
 * Times a checkpoint on GPU 0, and prints a line of JSON for each workload:
 *
 *     jobs:COUNT:INPUT:OUTPUT          random prompts, all queued at once, through the engine
 *     shared:STREAMS:PREFIX:OWN        decode steps of streams that have one prefix
 *     unshared:STREAMS:PREFIX:OWN      the same, but each has the prefix's blocks in an order of its own
 *
 * The last two attend to whatever earlier workloads left in the pool. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/engine.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/sampling.h"
#include "model/self_test.h"

enum {
    BLOCK_SIZE = 16,
    TIMED_STEPS = 20
};

struct bench {
    int64_t started_us;
    struct model *model;
    struct tokenizer *tokenizer;
    uint32_t random;
    struct error error;
};

static const struct sampling GREEDY = {.top_p = 1, .repetition_penalty = 1, .top_logprobs = NO_LOGPROBS};

static void require(struct bench *bench, bool done) {
    if (!done) {
        fprintf(stderr, "workload: %s\n", bench->error.message);
        exit(EXIT_FAILURE);
    }
}

static int32_t random_token(struct bench *bench) {
    return (int32_t)(sampling_mix_32(bench->random++) % model_facts(bench->model)->config.vocabulary_size);
}

static enum quantization_method find_quantization(struct bench *bench, const char *name) {
    int index = 0;
    while (QUANTIZATION_NAMES[index] && strcmp(QUANTIZATION_NAMES[index], name) != 0) {
        index++;
    }
    require(bench, QUANTIZATION_NAMES[index] ||
                       error_set(&bench->error, ERROR_SETUP, "%s is no quantization", name));
    return index;
}

/* As the worker starts, with its default settings. */
static void load(struct bench *bench, const char *directory, enum quantization_method quantization) {
    struct model_settings settings = {.block_size = BLOCK_SIZE, .quantization = quantization};
    const struct cuda_settings cuda = {.operand = DTYPE_BF16, .memory_share = 0.9};
    struct error *error = &bench->error;
    struct model_config config;
    require(bench, cuda_count_devices(error) > 0 && model_config_read(&config, directory, error));
    struct backend *gpu = cuda_backend_new(&cuda, error);
    struct backend *cpu = gpu ? cpu_backend_new(&(struct cpu_settings){0}, error) : NULL;
    require(bench, cpu && self_test_run(gpu, cpu, &config, &settings, error));
    cpu->ops->destroy(cpu);
    gpu->ops->destroy(gpu);
    gpu = cuda_backend_new(&cuda, error);
    require(bench, gpu);
    settings.limits = gpu->suggested;
    settings.limits.positions = config.context_length;
    bench->model = model_load(gpu, directory, &config, &settings, error);
    require(bench, bench->model && self_test_first_step(bench->model, error));
    bench->tokenizer = tokenizer_load(directory, error);
    require(bench, bench->tokenizer);
}

static struct job *random_job(struct bench *bench, int input, int output) {
    struct job *job = memory_new(1, sizeof *job);
    *job = (struct job){.choice_count = 1, .sampling = GREEDY, .stopping.max_tokens = output};
    for (int i = 0; i < input; i++) {
        tokens_push(&job->prompt, random_token(bench));
    }
    return job;
}

static void time_jobs(struct bench *bench, int count, int input, int output) {
    struct mailbox *reports = mailbox_new();
    struct engine *engine =
        engine_start(bench->model, bench->tokenizer, &(struct engine_settings){.prefix_caching = true},
                     reports, &bench->error);
    require(bench, engine);
    int64_t queued_us = clock_monotonic_us();
    for (int ticket = 0; ticket < count; ticket++) {
        engine_submit(engine, ticket, random_job(bench, input, output));
    }
    int64_t first_us = 0;
    int64_t tokens = 0;
    while (tokens < (int64_t)count * output) {
        struct engine_report *report = (struct engine_report *)mailbox_wait(reports);
        bench->error = report->failure;
        for (size_t i = 0; i < report->output_count; i++, tokens++) {
            first_us = tokens == 0 ? clock_monotonic_us() : first_us;
            bench->error = report->outputs[i].error ? *report->outputs[i].error : bench->error;
        }
        require(bench, bench->error.code == ERROR_NONE);
        engine_report_free(report);
    }
    int64_t last_us = clock_monotonic_us();
    printf("{\"tokens_per_s\": %g, \"step_ms\": %g, \"start_s\": %g}\n",
           1e6 * (double)tokens / (double)(last_us - queued_us),
           (double)(last_us - first_us) / 1e3 / MAX(output - 1, 1),
           (double)(first_us - bench->started_us) / 1e6);
    engine_stop(engine);
    for (struct letter *letter; (letter = mailbox_take(reports));) {
        engine_report_free((struct engine_report *)letter);
    }
    mailbox_free(reports);
}

/* Returns the milliseconds of a step, in the overlapped order. */
static double repeat_step(struct bench *bench, const struct batch *batch) {
    struct backend *backend = model_backend(bench->model);
    struct sample_row *rows = memory_new(batch->row_count, sizeof *rows);
    struct sample_result *results = memory_new(batch->row_count, sizeof *results);
    for (int i = 0; i < batch->row_count; i++) {
        rows[i].sampling = GREEDY;
    }
    int64_t first_us = 0;
    model_submit_forward(bench->model, batch);
    for (int step = 0; step <= TIMED_STEPS; step++) {
        backend->ops->submit_sample(backend, model_logits(bench->model), rows, batch->row_count);
        if (step < TIMED_STEPS) {
            model_submit_forward(bench->model, batch);
        }
        require(bench, backend->ops->wait(backend, results, &bench->error));
        first_us = step == 0 ? clock_monotonic_us() : first_us;
    }
    free(rows);
    free(results);
    return (double)(clock_monotonic_us() - first_us) / 1e3 / TIMED_STEPS;
}

static void time_streams(struct bench *bench, int streams, int prefix, int own, bool shared) {
    const struct model_facts *facts = model_facts(bench->model);
    int prefix_blocks = prefix / BLOCK_SIZE;
    int own_blocks = howmany(own, BLOCK_SIZE);
    require(bench,
            (streams <= facts->limits.spans && prefix_blocks + streams * own_blocks <= facts->block_count) ||
                error_set(&bench->error, ERROR_SETUP, "this GPU has no room for %d streams", streams));
    int32_t *tokens = memory_new(streams, sizeof *tokens);
    int32_t *in_order = memory_new(streams, sizeof *in_order);
    struct span *spans = memory_new(streams, sizeof *spans);
    struct tokens blocks = {0};
    for (int stream = 0; stream < streams; stream++) {
        tokens[stream] = random_token(bench);
        in_order[stream] = stream;
        spans[stream] = (struct span){stream, 1, prefix_blocks * BLOCK_SIZE + own - 1, (int32_t)blocks.count};
        for (int i = 0; i < prefix_blocks; i++) {
            tokens_push(&blocks, shared ? i : (i + stream) % prefix_blocks);
        }
        for (int i = 0; i < own_blocks; i++) {
            tokens_push(&blocks, prefix_blocks + stream * own_blocks + i);
        }
    }
    struct batch batch = {tokens, streams, spans, streams, blocks.ids, (int)blocks.count, in_order, streams};
    printf("{\"step_ms\": %g}\n", repeat_step(bench, &batch));
    free(tokens);
    free(in_order);
    free(spans);
    tokens_free(&blocks);
}

int main(int argc, char **argv) {
    struct bench bench = {.started_us = clock_monotonic_us()};
    require(&bench, argc > 3 || error_set(&bench.error, ERROR_SETUP,
                                          "give a checkpoint's folder, a quantization and workloads"));
    setlinebuf(stdout);
    load(&bench, argv[1], find_quantization(&bench, argv[2]));
    for (int i = 3; i < argc; i++) {
        const char *kind = strsep(&argv[i], ":");
        int sizes[3];
        for (size_t j = 0; j < COUNT_OF(sizes); j++) {
            sizes[j] = argv[i] ? (int)strtol(strsep(&argv[i], ":"), NULL, 10) : 0;
            require(&bench,
                    sizes[j] > 0 || error_set(&bench.error, ERROR_SETUP, "%s needs three sizes", kind));
        }
        if (strcmp(kind, "jobs") == 0) {
            time_jobs(&bench, sizes[0], sizes[1], sizes[2]);
        } else {
            time_streams(&bench, sizes[0], sizes[1], sizes[2], strcmp(kind, "shared") == 0);
        }
    }
    return EXIT_SUCCESS;
}
