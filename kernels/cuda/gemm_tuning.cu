/* Autotuning: chooses each bucket's method at start, as gemm.cuh describes. */
#include <stdio.h>

#include "kernels/cuda/gemm_probe.cuh"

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
    if (tuning->shape->library_type != DTYPE_FP8 && gemm_probe_expect(&tuning->probe, &own, 1) &&
        find_reference(tuning, &list, gemm_probe_agrees)) {
        return;
    }
    if (!needs_dequantizing(tuning->shape) && find_reference(tuning, &list, gemm_probe_expect)) {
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
        list.items[i].time_us = gemm_probe_time(probe, &list.items[i].method, rows);
    }
    qsort(list.items, list.count, sizeof *list.items, compare_times);
    for (int i = 0; i < list.count; i++) {
        candidate *next = &list.items[i];
        if (next->method.kind != METHOD_LIBRARY ||
            (next->time_us < INFINITY && gemm_probe_agrees(probe, &next->method, rows))) {
            next->is_slow = next->time_us > SLOW_RATIO * list.items[0].time_us;
            return *next;
        }
    }
    return {tuning->reference, "cuBLASLt's anchor as a fallback",
            gemm_probe_time(probe, &tuning->reference, rows), true};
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
    tuning tuning = {gemm_state, shape, gemm_probe_open(gemm_state, shape, rows, is_wide && fits)};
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
    gemm_probe_close(&tuning.probe);
}
