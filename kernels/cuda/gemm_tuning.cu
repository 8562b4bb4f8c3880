/* Autotuning: chooses each bucket's method at start, as gemm.cuh describes. */
#include <stdio.h>

#include "kernels/cuda/gemm.cuh"
#include "kernels/fp8.h"

constexpr int MOST_TIMED_RUNS = 3;

/* Tries methods of multiplying one shape, for their bits and their time. */
struct gemm_probe {
    struct gemm_state *gemm_state;
    const gemm_plan *shape;
    matrix_view matrix; /* what bits are compared on, of the library's type */
    void *own_matrix;   /* its memory, unless it is the shape's example */
    void *in;           /* equal rows */
    void *sums;
    void *expected; /* one row */
    int *differs;
    uint4 *filler; /* larger than the L2 cache */
    cudaEvent_t events[2];
};

/* Rounding to 16 bits would hide most differences in the order of a sum. So the second half of an input row
 * is minus its first, and every other row of the matrix repeats itself: those sums are all rounding error. A
 * block fills a row. */
struct fill_probe_kernel {
    static constexpr int THREADS = 128;

    uint32_t *out;
    dtype type;
    int words; /* that count, in a row */
    int stride;
    bool is_matrix;

    /* Of many sizes, up to 4, so that sums lose bits. */
    static DEVICE_FUNCTION float random_value(uint32_t seed, int index) {
        uint32_t bits = sampling_mix_32(sampling_mix_32(seed) + index);
        return ((float)(bits >> 8) * 0x1p-24F - 0.5F) * (float)(1 << bits % 8) / 16;
    }

    DEVICE_FUNCTION uint32_t word_at(uint32_t seed, int index, float sign) const {
        if (type != DTYPE_FP8) {
            return round_pair(type, sign * random_value(seed, 2 * index),
                              sign * random_value(seed, 2 * index + 1));
        }
        uint32_t word = 0;
        for (int byte = 0; byte < 4; byte++) {
            word = word << 8 | fp8_round(sign * random_value(seed, 4 * index + byte) * (FP8_LARGEST / 4));
        }
        return word;
    }

    DEVICE_FUNCTION void run() const {
        uint32_t seed = is_matrix ? blockIdx.x + 1 : 0;
        bool repeats = seed % 2 == 0;
        for (int i = threadIdx.x; i < words; i += THREADS) {
            bool is_repeat = repeats && i >= words / 2;
            out[(size_t)blockIdx.x * stride + i] =
                word_at(seed, is_repeat ? i - words / 2 : i, is_repeat && !is_matrix ? -1 : 1);
        }
    }
};

struct compare_probe_kernel {
    static constexpr int THREADS = 128;

    int *differs;
    const uint32_t *sums;
    const uint32_t *expected;
    int words;

    DEVICE_FUNCTION void run() const {
        for (int i = threadIdx.x; i < words; i += THREADS) {
            if (sums[(size_t)blockIdx.x * words + i] != expected[i]) {
                atomicAdd(differs, 1);
                return;
            }
        }
    }
};

/* Reads zeros, to push the weights out of the cache, as the other layers would. It also keeps the GPU busy
 * while the host queues what is to be timed. */
struct evict_kernel {
    static constexpr int THREADS = 128;

    uint4 *filler;

    DEVICE_FUNCTION void run() const {
        uint4 read = filler[(size_t)blockIdx.x * THREADS + threadIdx.x];
        if (read.x | read.y | read.z | read.w) {
            *filler = read; /* never, but the compiler must keep the load */
        }
    }
};

static int evicting_blocks(const gpu *gpu) {
    return howmany(2 * gpu->cache_bytes, evict_kernel::THREADS * sizeof(uint4));
}

static size_t sums_row_bytes(const gemm_plan *shape) {
    return dtype_bytes(shape->sums_type, shape->example->view.rows);
}

static void clear(gpu *gpu, void *memory, int byte, size_t bytes) {
    gpu_check(gpu, cudaMemsetAsync(memory, byte, bytes, gpu->stream), "clearing");
}

static void *new_random_rows(gpu *gpu, dtype type, int rows, int columns, int stride, bool is_matrix) {
    int word_columns = sizeof(uint32_t) / dtype_bytes(type, 1);
    uint32_t *made = gpu_new<uint32_t>(gpu, (size_t)rows * stride / word_columns, MEMORY_SCRATCH);
    launch(gpu, rows,
           fill_probe_kernel{made, type, columns / word_columns, stride / word_columns, is_matrix});
    return made;
}

/* For batches of up to `rows` rows. Only times can be asked of a probe that is not `for_bits`. It is to be
 * used only if the GPU has not failed, and closed either way. */
static gemm_probe probe_open(gemm_state *gemm_state, const gemm_plan *shape, int rows, bool for_bits) {
    gpu *gpu = gemm_state->gpu;
    blas_shape sizes = gemm_library_shape(shape, roundup(rows, ROW_MULTIPLE));
    gemm_probe probe = {gemm_state, shape, shape->example->view};
    /* A layer's own weights may hide the order of a sum: some checkpoints have layers of zeros. Only a head
     * too large to copy is probed as it is, and its sums are f32. */
    if (for_bits && (shape->sums_type != DTYPE_F32 || gemm_can_copy(gemm_state, shape))) {
        probe.own_matrix = new_random_rows(gpu, sizes.type, sizes.outputs, sizes.inputs, sizes.inputs, true);
        probe.matrix = {.data = (const uint8_t *)probe.own_matrix,
                        .type = sizes.type,
                        .heads = 1,
                        .rows = sizes.outputs,
                        .inputs = sizes.inputs,
                        .row_bytes = (int)dtype_bytes(sizes.type, sizes.inputs)};
    }
    /* Twice the rows of FP8 have room for operands, which our kernels take if there is no reference. */
    int in_rows = sizes.rows * sizeof(uint16_t) / dtype_bytes(sizes.type, 1);
    probe.in = new_random_rows(gpu, sizes.type, in_rows, sizes.inputs, sizes.in_stride, false);
    probe.sums = gpu_take(gpu, sizes.rows * sums_row_bytes(shape), MEMORY_SCRATCH);
    probe.expected = gpu_take(gpu, sums_row_bytes(shape), MEMORY_SCRATCH);
    probe.differs = gpu_new<int>(gpu, 1, MEMORY_SCRATCH);
    size_t filler_chunks = (size_t)evicting_blocks(gpu) * evict_kernel::THREADS;
    probe.filler = gpu_new<uint4>(gpu, filler_chunks, MEMORY_SCRATCH);
    if (probe.filler) {
        clear(gpu, probe.filler, 0, filler_chunks * sizeof(uint4));
    }
    for (cudaEvent_t &event : probe.events) {
        gpu_check(gpu, cudaEventCreateWithFlags(&event, cudaEventDefault), "making an event");
    }
    return probe;
}

static void probe_close(gemm_probe *probe) {
    void *taken[] = {probe->own_matrix, probe->in,      probe->sums,
                     probe->expected,   probe->differs, probe->filler};
    for (void *memory : taken) {
        gpu_release(probe->gemm_state->gpu, memory);
    }
    for (cudaEvent_t event : probe->events) {
        if (event) {
            cudaEventDestroy(event);
        }
    }
}

static bool multiply(const gemm_probe *probe, const method *method, const matrix_view *matrix, int rows,
                     epilogue epilogue) {
    destination out = {probe->sums, probe->shape->sums_type, matrix->rows, epilogue};
    return gemm_multiply(probe->gemm_state, method, out, probe->in, matrix, rows);
}

/* Stores the matmul and then, if it is of a kind that may be added, adds it too. */
static bool run_for_bits(const gemm_probe *probe, const method *method, int rows) {
    const gemm_plan *shape = probe->shape;
    /* What an earlier method left must not pass for this one's work. */
    clear(probe->gemm_state->gpu, probe->sums, 0xFF, rows * sums_row_bytes(shape));
    bool may_add = shape->sums_type == DTYPE_F32 && shape->library_type != DTYPE_FP8;
    return multiply(probe, method, &probe->matrix, rows, EPILOGUE_STORE) &&
           (!may_add || multiply(probe, method, &probe->matrix, rows, EPILOGUE_ADD));
}

static bool rows_are_as_expected(const gemm_probe *probe, int rows) {
    gpu *gpu = probe->gemm_state->gpu;
    clear(gpu, probe->differs, 0, sizeof(int));
    launch(gpu, rows,
           compare_probe_kernel{probe->differs, (const uint32_t *)probe->sums,
                                (const uint32_t *)probe->expected,
                                (int)(sums_row_bytes(probe->shape) / sizeof(uint32_t))});
    int differs = 0;
    return gpu_read(gpu, &differs, probe->differs, sizeof differs) && differs == 0;
}

/* Makes the first row from this method the expected one, and says whether its other rows are the same. */
static bool probe_expect(const gemm_probe *probe, const method *method, int rows) {
    gpu *gpu = probe->gemm_state->gpu;
    return run_for_bits(probe, method, rows) &&
           gpu_check(gpu,
                     cudaMemcpyAsync(probe->expected, probe->sums, sums_row_bytes(probe->shape),
                                     cudaMemcpyDeviceToDevice, gpu->stream),
                     "copying") &&
           rows_are_as_expected(probe, rows);
}

/* Whether every row is as expected. False too if the library refuses the method. */
static bool probe_agrees(const gemm_probe *probe, const method *method, int rows) {
    return run_for_bits(probe, method, rows) && rows_are_as_expected(probe, rows);
}

/* "Not ready" stays as the thread's last error, where the library would take it for its own. */
static bool has_happened(cudaEvent_t event) {
    cudaError_t status = cudaEventQuery(event);
    cudaGetLastError();
    return status != cudaErrorNotReady;
}

/* In microseconds, for the shape's example, from a cold cache. Infinite if the library refuses the method.
 * One run is enough if all of it was queued before it began. Otherwise the time includes the host's, which
 * may have been loading the kernel. */
static float probe_time(const gemm_probe *probe, const method *method, int rows) {
    gpu *gpu = probe->gemm_state->gpu;
    const auto &[start, end] = probe->events;
    float best_ms = INFINITY;
    bool host_was_late = true;
    for (int run = 0; host_was_late && run < MOST_TIMED_RUNS; run++) {
        launch(gpu, evicting_blocks(gpu), evict_kernel{probe->filler});
        bool queued = gpu_check(gpu, cudaEventRecord(start, gpu->stream), "recording an event") &&
                      multiply(probe, method, &probe->shape->example->view, rows, EPILOGUE_STORE) &&
                      gpu_check(gpu, cudaEventRecord(end, gpu->stream), "recording an event");
        host_was_late = has_happened(start);
        float ms = 0;
        if (!queued || !gpu_check(gpu, cudaEventSynchronize(end), "timing a product") ||
            !gpu_check(gpu, cudaEventElapsedTime(&ms, start, end), "timing a product")) {
            return INFINITY;
        }
        best_ms = MIN(best_ms, ms);
    }
    return 1000 * best_ms;
}

constexpr int FEWEST_LIBRARY_ROWS = 16; /* under this, cuBLASLt takes its matrix-vector kernels */
/* A router or a value head. The library is reported to change its bits with the batch for narrow outputs. */
constexpr int WIDEST_NARROW_MATRIX = 32;
constexpr float SLOW_RATIO = 1.15F; /* to the fastest method, whatever its bits */
constexpr int MOST_ROWS_IN_SMALL_TILES = 512;

/* Timing every suggestion in each of the many large buckets would add seconds to a start. So past this many
 * rows only its multiples do. The others try the first few, and the previous bucket's winner, and go on only
 * if the result is slow. */
constexpr int FULL_SEARCH_ROWS = 1024;
constexpr int FEW_SUGGESTIONS = 3;

struct candidate {
    struct method method;
    char name[64];
    float time_us;
    bool is_slow;
};

struct candidates {
    candidate items[BLAS_MOST_ALGORITHMS + 4]; /* with two earlier algorithms, and two sizes of tile */
    int count;
};

struct tuning {
    struct gemm_state *gemm_state;
    gemm_plan *shape;
    gemm_probe probe;
    char name[64];
    method reference; /* its problem is NULL if there is none */
    bool own_kernels_agree;
    int slow_buckets;
    int fewest_slow_rows;
    int most_slow_rows;
};

static bool needs_dequantizing(const gemm_plan *shape) {
    return shape->example->view.type != shape->library_type;
}

static void add(candidates *list, method method, const char *format, int number) {
    candidate *added = &list->items[list->count++];
    added->method = method;
    snprintf(added->name, sizeof added->name, format, number);
}

/* Unless the list has it already. */
static void add_earlier(const tuning *tuning, candidates *list, method wanted, const method *earlier,
                        const char *format) {
    wanted.algorithm = earlier->algorithm;
    for (int i = 0; i < list->count; i++) {
        if (memcmp(&list->items[i].method.algorithm, &wanted.algorithm, sizeof wanted.algorithm) == 0) {
            return;
        }
    }
    if (earlier->problem && blas_accepts(tuning->gemm_state->blas, wanted.problem, &wanted.algorithm)) {
        add(list, wanted, format, earlier->rows);
    }
}

static void add_library(const tuning *tuning, candidates *list, int rows, const method *previous,
                        bool is_full) {
    blas *blas = tuning->gemm_state->blas;
    method wanted = {METHOD_LIBRARY, rows, blas_describe(blas, gemm_library_shape(tuning->shape, rows))};
    blas_algorithm algorithms[BLAS_MOST_ALGORITHMS];
    int count =
        blas_suggest(blas, algorithms, is_full ? BLAS_MOST_ALGORITHMS : FEW_SUGGESTIONS, wanted.problem);
    for (int i = 0; i < count; i++) {
        wanted.algorithm = algorithms[i];
        add(list, wanted, "cuBLASLt algorithm %d", i + 1);
    }
    add_earlier(tuning, list, wanted, previous, "cuBLASLt's best for %d rows");
    if (is_full) {
        add_earlier(tuning, list, wanted, &tuning->reference, "cuBLASLt's anchor for %d rows");
    }
}

/* The first suggestion that passes. */
template <class Test> static bool find_reference(tuning *tuning, const candidates *list, Test passes) {
    for (int i = 0; i < list->count; i++) {
        if (passes(&tuning->probe, &list->items[i].method, ROW_MULTIPLE)) {
            tuning->reference = list->items[i].method;
            return true;
        }
    }
    return false;
}

/* Dequantizing pays only for many rows, so a quantized matrix must have our kernels' bits. Those take no FP8
 * inputs. */
static void choose_reference(tuning *tuning) {
    const method own = {METHOD_GEMV};
    candidates list = {};
    add_library(tuning, &list, ROW_MULTIPLE, &own, true);
    if (tuning->shape->library_type != DTYPE_FP8 && probe_expect(&tuning->probe, &own, 1) &&
        find_reference(tuning, &list, probe_agrees)) {
        return;
    }
    if (!needs_dequantizing(tuning->shape) && find_reference(tuning, &list, probe_expect)) {
        tuning->own_kernels_agree = false;
    }
}

/* At few rows ours is taken untried, since it also does the norm and the epilogue. The tiles are tried only
 * until the library has overtaken them. */
static candidates list_candidates(const tuning *tuning, int rows, const method *previous, bool is_full) {
    candidates list = {};
    if (tuning->own_kernels_agree && rows <= GEMV_ROWS) {
        add(&list, {METHOD_GEMV}, "our kernel for up to %d rows", GEMV_ROWS);
        return list;
    }
    if (tuning->reference.problem) {
        add_library(tuning, &list, MAX(rows, FEWEST_LIBRARY_ROWS), previous, is_full);
    }
    if (!tuning->reference.problem ||
        (needs_dequantizing(tuning->shape) && previous->kind != METHOD_LIBRARY)) {
        if (rows <= MOST_ROWS_IN_SMALL_TILES) {
            add(&list, {METHOD_TILES, SOME_TILE_ROWS}, "our tiles of %d rows", SOME_TILE_ROWS);
        }
        if (rows > 2 * SOME_TILE_ROWS) {
            add(&list, {METHOD_TILES, MANY_TILE_ROWS}, "our tiles of %d rows", MANY_TILE_ROWS);
        }
    }
    return list;
}

static int compare_times(const void *left, const void *right) {
    float left_us = ((const candidate *)left)->time_us;
    float right_us = ((const candidate *)right)->time_us;
    return (left_us > right_us) - (left_us < right_us);
}

static candidate choose_method(const tuning *tuning, int rows, const method *previous, bool is_full) {
    const gemm_probe *probe = &tuning->probe;
    candidates list = list_candidates(tuning, rows, previous, is_full);
    for (int i = 0; i < list.count; i++) {
        list.items[i].time_us = probe_time(probe, &list.items[i].method, rows);
    }
    qsort(list.items, list.count, sizeof *list.items, compare_times);
    for (int i = 0; i < list.count; i++) {
        candidate *next = &list.items[i];
        if (next->method.kind != METHOD_LIBRARY ||
            (next->time_us < INFINITY && probe_agrees(probe, &next->method, rows))) {
            next->is_slow = next->time_us > SLOW_RATIO * list.items[0].time_us;
            return *next;
        }
    }
    return {tuning->reference, "cuBLASLt's anchor as a fallback", probe_time(probe, &tuning->reference, rows),
            true};
}

static void log_fallbacks(const tuning *tuning, bucket before, bool fits) {
    if (!fits) {
        log_info("a %s matrix is too large to dequantize for cuBLASLt, and takes a slower product in large "
                 "batches",
                 tuning->name);
    } else if (!tuning->reference.problem) {
        log_info("no algorithm of cuBLASLt keeps the bits of a %s matrix, which takes a slower product in "
                 "large batches",
                 tuning->name);
    } else if (tuning->slow_buckets > 0) {
        log_info(
            "to keep its bits, a %s matrix takes a slower product at %d of %d batch sizes, from %d to %d "
            "rows",
            tuning->name, tuning->slow_buckets, tuning->shape->planned.index - before.index,
            tuning->fewest_slow_rows, tuning->most_slow_rows);
    }
    if (!tuning->own_kernels_agree && tuning->shape->library_type != DTYPE_FP8) {
        log_info("cuBLASLt does not sum a %s matrix as our kernels do, so it takes a slower product at up to "
                 "%d rows",
                 tuning->name, GEMV_ROWS);
    }
}

static void plan_buckets(tuning *tuning, int rows) {
    gemm_plan *shape = tuning->shape;
    const error *failure = &tuning->gemm_state->gpu->failure;
    shape->methods = (method *)memory_grow(shape->methods, &shape->method_capacity,
                                           bucket_for(rows).index + 1, sizeof(method));
    shape->methods[0] = {};
    while (shape->planned.rows < rows && failure->code == ERROR_NONE) {
        bucket next = bucket_after(shape->planned);
        const method *previous = &shape->methods[shape->planned.index];
        bool is_full = next.rows <= FULL_SEARCH_ROWS || next.rows % FULL_SEARCH_ROWS == 0;
        candidate chosen = choose_method(tuning, next.rows, previous, is_full);
        if (chosen.is_slow && !is_full) {
            chosen = choose_method(tuning, next.rows, previous, true);
        }
        if (chosen.is_slow) {
            tuning->fewest_slow_rows = tuning->slow_buckets++ == 0 ? next.rows : tuning->fewest_slow_rows;
            tuning->most_slow_rows = next.rows;
        }
        shape->methods[next.index] = chosen.method;
        shape->planned = next;
        if (!tuning->gemm_state->quiet) {
            log_debug("matmul %s to %s, %d rows: %s%s, %.1f us", tuning->name,
                      WEIGHT_FORMATS[shape->sums_type].name, next.rows, chosen.name,
                      chosen.is_slow ? " (slow, to keep its bits)" : "", chosen.time_us);
        }
    }
}

void gemm_tune(gemm_state *gemm_state, gemm_plan *shape, int rows) {
    gpu *gpu = gemm_state->gpu;
    const matrix_view *matrix = &shape->example->view;
    bool is_wide = matrix->rows > WIDEST_NARROW_MATRIX;
    bool fits = !needs_dequantizing(shape) || gemm_can_copy(gemm_state, shape);
    tuning tuning = {gemm_state, shape, probe_open(gemm_state, shape, rows, is_wide && fits)};
    tuning.own_kernels_agree = true;
    snprintf(tuning.name, sizeof tuning.name, "%d x %d %s", matrix->rows, matrix->inputs,
             WEIGHT_FORMATS[matrix->type].name);
    if (is_wide && fits && gpu->failure.code == ERROR_NONE) {
        choose_reference(&tuning);
    }
    /* Lasting memory is taken only if a bucket turns out to need it. */
    scratch kept = gemm_state->dequantized;
    gemm_state->dequantized = {};
    if (tuning.reference.problem && needs_dequantizing(shape)) {
        scratch_grow(gpu, &gemm_state->dequantized, gemm_copy_bytes(shape));
    }
    bucket before = shape->planned;
    plan_buckets(&tuning, rows);
    gpu_release(gpu, gemm_state->dequantized.data);
    gemm_state->dequantized = kept;
    if (is_wide && !gemm_state->quiet && gpu->failure.code == ERROR_NONE) {
        log_fallbacks(&tuning, before, fits);
    }
    probe_close(&tuning.probe);
}
