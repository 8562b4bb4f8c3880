/* Times a checkpoint on GPU 0, and prints a line of JSON for each workload:
 *
 *     jobs:COUNT:INPUT:OUTPUT          random prompts, all queued at once, through the engine
 *     steps:STREAMS:SHARED:OWN:ROWS    one step, again and again. Each stream has SHARED tokens in the blocks
 *                                      of all, then OWN in blocks of its own; its last ROWS are computed
 *
 * `answers` is a hash of the tokens sampled, which depends only on the model and on the workload. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/engine.h"
#include "hub/directory_source.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/sampling.h"
#include "model/self_test.h"
#include "tests/support/model_options.h"

enum {
    BLOCK_SIZE = 16,
    COMPUTED_BLOCKS = 2,
    COMPUTED_ROWS = COMPUTED_BLOCKS * BLOCK_SIZE,
    TIMED_STEPS = 20,
    MOST_WORKLOADS = 64
};

struct bench {
    bool self_test;
    bool dependent_launch;
    bool wgmma;
    int threads;
    int rows;
    struct model_options options;
    int64_t started_us;
    struct runner *runner;
    struct tokenizer *tokenizer;
    uint32_t random;
    struct error error;
};

#define AT(field) offsetof(struct bench, field)

static const struct option_spec SPECS[] = {
    {"self-test", OPTION_SWITCH, AT(self_test), NULL, "Begin with the worker's, which needs only the config"},
    {"dependent-launch", OPTION_SWITCH, AT(dependent_launch), NULL, "As for the worker"},
    {"wgmma", OPTION_SWITCH, AT(wgmma), NULL, "As for the worker"},
    {"threads", OPTION_INTEGER, AT(threads), "N", "For the self-test's reference", "0", 0, 1024},
    {"rows", OPTION_INTEGER, AT(rows), "N", "The most in a step", NULL, COMPUTED_ROWS, 1 << 16},
};

static const struct sampling GREEDY = {.top_p = 1, .repetition_penalty = 1, .top_logprobs = NO_LOGPROBS};

static void require(struct bench *bench, bool done) {
    if (!done) {
        log_error("%s", bench->error.message);
        exit(EXIT_FAILURE);
    }
}

static int32_t random_token(struct bench *bench) {
    return (int32_t)(sampling_mix_32(bench->random++) %
                     runner_model_info(bench->runner)->config.vocabulary_size);
}

static struct backend *new_gpu(struct bench *bench, bool quiet) {
    const struct cuda_settings settings = {.operand = DTYPE_BF16,
                                           .memory_share = 0.9,
                                           .dependent_launch = bench->dependent_launch,
                                           .wgmma = bench->wgmma,
                                           .quiet = quiet};
    require(bench, cuda_count_devices(&bench->error) > 0);
    struct backend *gpu = cuda_backend_new(&settings, &bench->error);
    require(bench, gpu);
    return gpu;
}

static void run_self_test(struct bench *bench, const struct model_config *config) {
    const struct model_settings settings = model_options_settings(&bench->options);
    struct backend *gpu = new_gpu(bench, true);
    struct backend *cpu = cpu_backend_new(&(struct cpu_settings){.threads = bench->threads}, &bench->error);
    require(bench, cpu && self_test_run(gpu, cpu, config, &settings, &bench->error));
    cpu->ops->destroy(cpu);
    gpu->ops->destroy(gpu);
}

/* With the worker's default settings. The debug lines give each matmul's method and time. */
static void load(struct bench *bench, const char *directory, const struct model_config *config) {
    struct backend *gpu = new_gpu(bench, false);
    struct model_settings settings = model_options_settings(&bench->options);
    settings.block_size = BLOCK_SIZE;
    settings.limits.rows = bench->rows > 0 ? bench->rows : gpu->suggested.rows;
    settings.limits.spans = MIN(gpu->suggested.spans, settings.limits.rows);
    settings.limits.positions = config->context_length;
    log_set_level(LOG_LEVEL_DEBUG);
    bench->runner = runner_load(gpu, DIRECTORY_SOURCE(directory), config, &settings, &bench->error);
    log_set_level(LOG_LEVEL_INFO);
    require(bench, bench->runner && runner_warm_up(bench->runner, &bench->error));
    bench->tokenizer = tokenizer_load(DIRECTORY_SOURCE(directory), &bench->error);
    require(bench, bench->tokenizer);
    log_info("loaded in %" PRId64 " ms, with KV for %d tokens",
             (clock_monotonic_us() - bench->started_us) / 1000,
             runner_model_info(bench->runner)->block_count * BLOCK_SIZE);
}

static struct job *random_job(struct bench *bench, int input, int output) {
    struct job *job = memory_new(1, sizeof *job);
    *job = (struct job){.choice_count = 1, .sampling = GREEDY, .stopping.max_tokens = output};
    for (int i = 0; i < input; i++) {
        tokens_push(&job->prompt, random_token(bench));
    }
    return job;
}

/* The terms of `answers` are summed, since jobs may interleave in any way. */
static uint64_t hash_token(uint64_t stream, int position, int32_t token) {
    return sampling_mix_64(sampling_key(stream, token, position));
}

static void time_jobs(struct bench *bench, int count, int input, int output) {
    struct mailbox *reports = mailbox_new();
    struct engine *engine =
        engine_start(bench->runner, bench->tokenizer, &(struct engine_settings){.prefix_caching = true},
                     reports, &bench->error);
    require(bench, engine);
    int *lengths = memory_new(count, sizeof *lengths);
    int64_t queued_us = clock_monotonic_us();
    for (int handle = 0; handle < count; handle++) {
        engine_submit(engine, handle, random_job(bench, input, output));
    }
    int64_t first_us = 0;
    int64_t tokens = 0;
    uint64_t answers = 0;
    while (tokens < (int64_t)count * output) {
        struct engine_report *report = (struct engine_report *)mailbox_wait(reports);
        bench->error = report->failure;
        for (size_t i = 0; i < report->output_count; i++, tokens++) {
            const struct engine_output *made = &report->outputs[i];
            first_us = tokens == 0 ? clock_monotonic_us() : first_us;
            bench->error = made->error ? *made->error : bench->error;
            answers += hash_token(made->handle, lengths[made->handle]++, made->output.token.token);
        }
        require(bench, bench->error.code == ERROR_NONE);
        engine_report_free(report);
    }
    int64_t last_us = clock_monotonic_us();
    double total_s = (double)(last_us - queued_us) / 1e6;
    printf(
        "{\"total_s\": %g, \"tokens_per_s\": %g, \"step_ms\": %g, \"start_s\": %g, \"answers\": \"%016" PRIx64
        "\"}\n",
        total_s, (double)tokens / total_s, (double)(last_us - first_us) / 1e3 / MAX(output - 1, 1),
        (double)(first_us - bench->started_us) / 1e6, answers);
    engine_stop(engine);
    for (struct message *message; (message = mailbox_take(reports));) {
        engine_report_free((struct engine_report *)message);
    }
    mailbox_free(reports);
    free(lengths);
}

static void submit_forward(struct bench *bench, const struct batch *batch) {
    require(bench, runner_submit_forward(bench->runner, batch, &bench->error));
}

/* Computes a short prompt, and copies its keys and values into the first `count` blocks: a prefill of them
 * all would take longer than the workload, and fresh memory would be timed on zeros or NaN. */
static void fill_blocks(struct bench *bench, int count) {
    int32_t tokens[COMPUTED_ROWS];
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        tokens[i] = random_token(bench);
    }
    const int32_t blocks[COMPUTED_BLOCKS] = {0, 1};
    const struct span span = {.row_count = COMPUTED_ROWS};
    submit_forward(bench, &(struct batch){tokens, span.row_count, &span, 1, blocks, COMPUTED_BLOCKS});
    struct buffer bytes = {0};
    require(bench, runner_reserve_swap(bench->runner, COMPUTED_BLOCKS, &bench->error));
    for (int block = 0; block < count; block++) {
        (block < COMPUTED_BLOCKS ? runner_swap_out : runner_swap_in)(bench->runner, block % COMPUTED_BLOCKS,
                                                                     block);
    }
    require(bench,
            runner_read_blocks(bench->runner, &bytes, blocks, 1, &bench->error)); /* to wait for them */
    buffer_free(&bytes);
}

/* In the overlapped order. The first step is not timed. */
static void repeat_step(struct bench *bench, const struct batch *batch) {
    struct sample_row *rows = memory_new(batch->output_count, sizeof *rows);
    for (int i = 0; i < batch->output_count; i++) {
        rows[i].sampling = GREEDY;
    }
    int64_t first_us = 0;
    uint64_t answers = 0;
    submit_forward(bench, batch);
    for (int step = 0; step <= TIMED_STEPS; step++) {
        runner_submit_sample(bench->runner, rows, batch->output_count);
        if (step < TIMED_STEPS) {
            submit_forward(bench, batch);
        }
        const struct sample_result *results = runner_wait(bench->runner, &bench->error);
        require(bench, results);
        first_us = step == 0 ? clock_monotonic_us() : first_us;
        for (int i = 0; i < batch->output_count; i++) {
            require(bench, results[i].sampled.token >= 0 ||
                               error_set(&bench->error, ERROR_INTERNAL, "a logit is not a number"));
            answers += hash_token(i, step, results[i].sampled.token);
        }
    }
    printf("{\"step_ms\": %g, \"answers\": \"%016" PRIx64 "\"}\n",
           (double)(clock_monotonic_us() - first_us) / 1e3 / TIMED_STEPS, answers);
    free(rows);
}

static void time_steps(struct bench *bench, int streams, int shared, int own, int rows) {
    const struct model_info *info = runner_model_info(bench->runner);
    int shared_blocks = shared / BLOCK_SIZE;
    int own_blocks = howmany(own, BLOCK_SIZE);
    int64_t block_count = shared_blocks + (int64_t)streams * own_blocks;
    require(bench, (shared % BLOCK_SIZE == 0 && rows <= own) ||
                       error_set(&bench->error, ERROR_SETUP, "SHARED is whole blocks, and ROWS at most OWN"));
    require(bench, (streams <= info->limits.spans && (int64_t)streams * rows <= info->limits.rows &&
                    shared + own <= info->limits.positions && block_count <= info->block_count) ||
                       error_set(&bench->error, ERROR_SETUP, "there is no room for %d streams of %d tokens",
                                 streams, shared + own));
    fill_blocks(bench, (int)block_count);
    struct span *spans = memory_new(streams, sizeof *spans);
    struct tokens tokens = {0};
    struct tokens blocks = {0};
    struct tokens last_rows = {0};
    for (int stream = 0; stream < streams; stream++) {
        spans[stream] = (struct span){stream * rows, rows, shared + own - rows, (int32_t)blocks.count};
        for (int i = 0; i < rows; i++) {
            tokens_push(&tokens, random_token(bench));
        }
        for (int i = 0; i < shared_blocks + own_blocks; i++) {
            tokens_push(&blocks, i < shared_blocks ? i : i + stream * own_blocks);
        }
        tokens_push(&last_rows, (int32_t)tokens.count - 1);
    }
    repeat_step(bench, &(struct batch){tokens.ids, streams * rows, spans, streams, blocks.ids,
                                       (int)blocks.count, last_rows.ids, streams});
    free(spans);
    tokens_free(&tokens);
    tokens_free(&blocks);
    tokens_free(&last_rows);
}

static void run_workload(struct bench *bench, char *words) {
    const char *kind = strsep(&words, ":");
    int sizes[4] = {0};
    for (size_t i = 0; words && i < COUNT_OF(sizes); i++) {
        sizes[i] = (int)strtol(strsep(&words, ":"), NULL, 10);
    }
    bench->random = 0;
    if (strcmp(kind, "jobs") == 0 && sizes[0] > 0 && sizes[1] > 0 && sizes[2] > 0) {
        time_jobs(bench, sizes[0], sizes[1], sizes[2]);
    } else if (strcmp(kind, "steps") == 0 && sizes[0] > 0 && sizes[1] >= 0 && sizes[3] > 0) {
        time_steps(bench, sizes[0], sizes[1], sizes[2], sizes[3]);
    } else {
        require(bench, error_set(&bench->error, ERROR_SETUP, "%s with these sizes is no workload", kind));
    }
}

int main(int argc, char **argv) {
    (void)argc;
    struct bench bench = {.started_us = clock_monotonic_us()};
    const struct option_table tables[] = {{"Run", SPECS, COUNT_OF(SPECS), &bench},
                                          model_options_table(&bench.options)};
    const struct program program = {
        .name = "workload",
        .usage = "[OPTIONS] FOLDER [jobs:COUNT:INPUT:OUTPUT | steps:STREAMS:SHARED:OWN:ROWS]...",
        .summary = "Times a checkpoint on GPU 0.",
        .tables = tables,
        .table_count = COUNT_OF(tables),
        .max_arguments = 1 + MOST_WORKLOADS,
    };
    struct options options = {0};
    enum options_result result = options_read(&options, &program, argv + 1, &bench.error);
    require(&bench, result != OPTIONS_FAILED);
    if (result != OPTIONS_RUN) {
        return EXIT_SUCCESS;
    }
    setlinebuf(stdout);
    const struct option_list *arguments = &options.arguments;
    const char *directory = arguments->count > 0 ? arguments->items[0] : ".";
    struct model_config config;
    require(&bench, model_config_read(&config, DIRECTORY_SOURCE(directory), &bench.error));
    if (bench.self_test) {
        run_self_test(&bench, &config);
    }
    if (arguments->count > 1) {
        load(&bench, directory, &config);
    }
    for (size_t i = 1; i < arguments->count; i++) {
        run_workload(&bench, arguments->items[i]);
    }
    return EXIT_SUCCESS;
}
