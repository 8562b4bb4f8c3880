/* Prints this machine's memory bandwidth and peak rate of dot products, as one JSON object.
 *
 *     ceilings [WORKING_SET_BYTES [ISA]]
 *
 * Each figure is the best of many short tries, since other work on the machine can only lower it. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/machine.h"
#include "kernels/cpu/arena.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/threads.h"

enum {
    DEFAULT_WORKING_SET_BYTES = 270 * 1000 * 1000,
    BACKEND_RIG_US = 200 * 1000,
    PIECE_BYTES = 1 << 20,
    PEAK_ROUNDS = 20000,
    EXERCISES_PER_THREAD = 16,
    MATRIX_INPUTS = 1024
};

/* How a loop reads a piece: as several streams at once, prefetching some way ahead of each. */
struct pattern {
    size_t streams;
    size_t ahead_bytes;
};

static const struct pattern PATTERNS[] = {{1, 2048}, {1, 4096}, {1, 8192}, {2, 2048}, {4, 1024}};

struct stream_decoder {
    const char *memory;
    struct pattern pattern;
};

struct exercising {
    const struct isa *isa;
    _Atomic int64_t *operations;
};

struct one_row {
    struct backend *backend;
    struct weight *matrix;
    struct activation *in;
    struct activation *out;
};

struct loop {
    struct threads *threads;
    item_function *function;
    const void *task;
    int item_count;
};

static void *required(void *made, const struct error *error) {
    if (!made) {
        fprintf(stderr, "ceilings: %s\n", error->message);
        exit(1);
    }
    return made;
}

static double best_seconds(void (*run)(void *argument), void *argument) {
    int64_t best_us = INT64_MAX;
    int64_t end_us = clock_monotonic_us() + BACKEND_RIG_US;
    for (int tries = 0; tries < 3 || clock_monotonic_us() < end_us; tries++) {
        int64_t start_us = clock_monotonic_us();
        run(argument);
        int64_t took_us = clock_monotonic_us() - start_us;
        best_us = MIN(best_us, took_us);
    }
    return (double)MAX(best_us, 1) * 1e-6;
}

static void run_loop(void *argument) {
    const struct loop *loop = argument;
    threads_run(loop->threads, loop->function, loop->task, loop->item_count);
}

static void read_piece(const void *task, int piece, int thread) {
    (void)thread;
    const struct stream_decoder *stream_decoder = task;
    const char *start = stream_decoder->memory + (size_t)piece * PIECE_BYTES;
    size_t stream_bytes = PIECE_BYTES / stream_decoder->pattern.streams;
    size_t ahead_bytes = stream_decoder->pattern.ahead_bytes;
    for (size_t offset = 0; offset < stream_bytes; offset += LINE_BYTES) {
        for (const char *line = start + offset; line < start + PIECE_BYTES; line += stream_bytes) {
            __builtin_prefetch(line + ahead_bytes, 0, 2);
            (void)*(const volatile char *)line;
        }
    }
}

static double loop_bandwidth(struct threads *threads, const char *memory, size_t bytes) {
    double seconds = INFINITY;
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++) {
        struct stream_decoder stream_decoder = {memory, PATTERNS[i]};
        struct loop loop = {threads, read_piece, &stream_decoder, (int)(bytes / PIECE_BYTES)};
        seconds = fmin(seconds, best_seconds(run_loop, &loop));
    }
    return (double)bytes / seconds;
}

static void multiply_one_row(void *argument, struct step *step) {
    struct one_row *matmul = argument;
    matmul->backend->ops->matmul(step, matmul->out, matmul->in, matmul->matrix, NULL, EPILOGUE_STORE);
}

static void submit_one_row(void *argument) {
    struct one_row *matmul = argument;
    const int32_t zero = 0;
    const struct span span = {.row_count = 1};
    struct batch batch = {&zero, 1, &span, 1, &zero, 1};
    matmul->backend->ops->submit_forward(matmul->backend, &batch, multiply_one_row, matmul);
}

static double kernel_bandwidth(const struct isa *isa, const char *memory, size_t bytes) {
    struct error error;
    struct backend *backend = required(cpu_backend_new(&(struct cpu_settings){0, isa->name}, &error), &error);
    const struct backend_ops *ops = backend->ops;
    int outputs = (int)(bytes / sizeof(uint16_t) / MATRIX_INPUTS);
    struct tensor tensor = {memory, DTYPE_BF16, outputs, MATRIX_INPUTS, MATRIX_INPUTS};
    struct one_row matmul = {backend};
    matmul.matrix = required(ops->load_weight(backend, WEIGHT_MATRIX, &tensor, 1, &error), &error);
    ops->reserve(backend, &(struct step_limits){1, 1, 1}, &error);
    matmul.in =
        required(ops->new_activation(backend, EXTENT_ROWS, MATRIX_INPUTS, PRECISION_OPERAND, &error), &error);
    matmul.out = required(ops->new_activation(backend, EXTENT_ROWS, outputs, PRECISION_F32, &error), &error);
    double seconds = best_seconds(submit_one_row, &matmul);
    ops->destroy(backend);
    return (double)bytes / seconds;
}

static void peak_flops(const void *task, int item, int thread) {
    (void)item;
    (void)thread;
    const struct exercising *exercising = task;
    *exercising->operations = exercising->isa->peak_flops(PEAK_ROUNDS);
}

static double peak_rate(const struct isa *isa, struct threads *threads) {
    _Atomic int64_t operations = 0;
    struct exercising exercising = {isa, &operations};
    struct loop loop = {threads, peak_flops, &exercising, EXERCISES_PER_THREAD * threads_count(threads)};
    double seconds = best_seconds(run_loop, &loop);
    return (double)operations * loop.item_count / seconds;
}

int main(int argument_count, char **arguments) {
    long long wanted = argument_count > 1 ? strtoll(arguments[1], NULL, 10) : DEFAULT_WORKING_SET_BYTES;
    if (wanted <= 0 || argument_count > 3) {
        fputs("usage: ceilings [WORKING_SET_BYTES [PATH]]\n", stderr);
        return 2;
    }
    struct error error;
    const struct isa *isa = isa_find(argument_count > 2 ? arguments[2] : NULL, &error);
    required((void *)isa, &error);
    struct threads *threads = required(threads_new(machine_cores(""), &error), &error);
    struct arena arena = {0};
    size_t bytes = roundup((size_t)wanted, PIECE_BYTES);
    char *memory = required(arena_take(&arena, bytes, &error), &error);
    memset(memory, 0x3C, bytes); /* untouched pages would all be one page of zeros */

    double rate = peak_rate(isa, threads);
    double by_loops = loop_bandwidth(threads, memory, bytes);
    double by_kernel = kernel_bandwidth(isa, memory, bytes);
    rate = fmax(rate, peak_rate(isa, threads));
    printf("{\"path\": \"%s\", \"threads\": %d, \"bandwidth_gb_s\": %.1f, \"gflops\": %.1f}\n", isa->name,
           threads_count(threads), fmax(by_loops, by_kernel) * 1e-9, rate * 1e-9);
    arena_free(&arena);
    threads_free(threads);
    return 0;
}
