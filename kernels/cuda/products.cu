#include "kernels/cuda/products.cuh"

#include "kernels/fp8.h"

constexpr int FEWEST_LIBRARY_ROWS = 16; /* under this, cuBLASLt takes its matrix-vector kernels */
/* A router or a value head. The library is reported to change its bits with the batch for narrow outputs. */
constexpr int WIDEST_NARROW_MATRIX = 32;

/* Every row gets the same random values. */
struct fill_probe_kernel {
    static constexpr int THREADS = 64;

    uint32_t *in;
    dtype type;
    int words;

    DEVICE_FUNCTION uint32_t word_at(int index) const {
        if (type != DTYPE_FP8) {
            return round_pair(type, sampling_uniform(1, index) - 0.5F, sampling_uniform(2, index) - 0.5F);
        }
        uint32_t word = 0;
        for (int byte = 0; byte < 4; byte++) {
            word = word << 8 | fp8_round((2 * sampling_uniform(1 + byte, index) - 1) * FP8_LARGEST);
        }
        return word;
    }

    DEVICE_FUNCTION void run() const {
        for (int i = threadIdx.x; i < words; i += THREADS) {
            in[(size_t)blockIdx.x * words + i] = word_at(i);
        }
    }
};

struct compare_probe_kernel {
    static constexpr int THREADS = 128;

    int *differs;
    const uint32_t *sums;
    const uint32_t *expected;
    int columns;

    DEVICE_FUNCTION void run() const {
        for (int i = threadIdx.x; i < columns; i += THREADS) {
            if (sums[(size_t)blockIdx.x * columns + i] != expected[i]) {
                atomicAdd(differs, 1);
                return;
            }
        }
    }
};

struct probe {
    struct products *products;
    struct product *product;
    int columns; /* of the sums */
    uint32_t *in;
    float *sums;
    float *expected; /* one row */
    int *differs;
};

void products_open(products *products, gpu *gpu) {
    products->gpu = gpu;
    products->blas = blas_open(gpu);
}

void products_close(products *products) {
    blas_close(products->blas);
    host_calls_close(&products->host_calls);
    while (product *shape = products->shapes) {
        products->shapes = shape->next;
        free(shape->methods);
        free(shape);
    }
}

static bool suits_library(const gpu *gpu, const matrix_view *matrix) {
    bool is_readable = matrix->type == gpu->operand ||
                       (matrix->type == DTYPE_FP8 && gpu->multiplies_fp8 && matrix->group >= matrix->inputs);
    return is_readable && matrix->heads == 1 && matrix->rows > WIDEST_NARROW_MATRIX;
}

void products_add(products *products, weight *matrix) {
    if (!suits_library(products->gpu, &matrix->view)) {
        return;
    }
    for (product *shape = products->shapes; shape; shape = shape->next) {
        const matrix_view *other = &shape->example->view;
        if (other->type == matrix->view.type && other->rows == matrix->view.rows &&
            other->inputs == matrix->inputs) {
            matrix->product = shape;
            return;
        }
    }
    product shape = {.next = products->shapes, .example = matrix};
    products->shapes = (product *)memory_copy(&shape, sizeof shape);
    matrix->product = products->shapes;
}

const method *products_method(const weight *matrix, bucket bucket) {
    const product *shape = matrix->product;
    assert(!shape || bucket.rows <= shape->planned.rows);
    return shape && shape->methods ? &shape->methods[bucket.index] : NULL;
}

/* FP8 inputs are padded with zeros, as the matrix is: the library wants whole multiples of 16 bytes. */
static blas_shape library_shape(const matrix_view *matrix, int rows) {
    if (matrix->type == DTYPE_FP8) {
        return {matrix->type, rows, matrix->rows, matrix->row_bytes, matrix->row_bytes};
    }
    return {matrix->type, rows, matrix->rows, matrix->inputs, padded_width(matrix->inputs)};
}

static size_t input_row_bytes(const matrix_view *matrix) {
    return matrix_bytes(matrix->type, library_shape(matrix, 1).in_stride);
}

bool multiply_by_library(products *products, float *sums, const void *in, const weight *matrix, bool add,
                         const method *method, int rows) {
    for (size_t first = 0; first < (size_t)rows; first += method->rows) {
        if (!blas_multiply(products->blas, sums + first * matrix->view.rows,
                           (const char *)in + first * input_row_bytes(&matrix->view), matrix->data, add,
                           method->problem, &method->algorithm)) {
            return false;
        }
    }
    return true;
}

/* Stores the product and then adds it, so that both epilogues are tried. FP8 is only ever stored, and only by
 * the library. */
static bool run_probe(const probe *probe, const method *method, int rows) {
    gpu *gpu = probe->products->gpu;
    const weight *matrix = probe->product->example;
    bool is_fp8 = matrix->view.type == DTYPE_FP8;
    if (is_fp8 && !method->problem) {
        return false;
    }
    /* What an earlier method left must not pass for this one's work. */
    gpu_check(gpu, cudaMemsetAsync(probe->sums, 0xFF, sizeof(float) * rows * probe->columns, gpu->stream),
              "clearing");
    for (int add = 0; add < (is_fp8 ? 1 : 2); add++) {
        if (!method->problem) {
            destination out = {probe->sums, DTYPE_F32, probe->columns, add ? EPILOGUE_ADD : EPILOGUE_STORE};
            multiply_few_rows(gpu, out, probe->in, &matrix->view, rows);
        } else if (!multiply_by_library(probe->products, probe->sums, probe->in, matrix, add, method, rows)) {
            return false;
        }
    }
    return true;
}

static bool rows_are_as_expected(const probe *probe, int rows) {
    gpu *gpu = probe->products->gpu;
    gpu_check(gpu, cudaMemsetAsync(probe->differs, 0, sizeof(int), gpu->stream), "clearing");
    launch(gpu, rows,
           compare_probe_kernel{probe->differs, (const uint32_t *)probe->sums,
                                (const uint32_t *)probe->expected, probe->columns});
    int differs = 0;
    return gpu_read(gpu, &differs, probe->differs, sizeof differs) && differs == 0;
}

static bool agrees(const probe *probe, const method *method, int rows) {
    return run_probe(probe, method, rows) && rows_are_as_expected(probe, rows);
}

/* Makes its first row the expected one. */
static bool agrees_with_itself(const probe *probe, const method *method) {
    gpu *gpu = probe->products->gpu;
    if (!run_probe(probe, method, method->rows)) {
        return false;
    }
    gpu_check(gpu,
              cudaMemcpyAsync(probe->expected, probe->sums, probe->columns * sizeof(float),
                              cudaMemcpyDeviceToDevice, gpu->stream),
              "copying");
    return rows_are_as_expected(probe, method->rows);
}

/* Returns how many there are. */
static int suggest(const probe *probe, method *methods, int rows) {
    blas *blas = probe->products->blas;
    const blas_problem *problem = blas_describe(blas, library_shape(&probe->product->example->view, rows));
    blas_algorithm algorithms[BLAS_MOST_ALGORITHMS + 1];
    int count = blas_suggest(blas, algorithms, problem);
    const method *anchor = &probe->product->anchor;
    if (anchor->problem && blas_accepts(blas, problem, &anchor->algorithm)) {
        algorithms[count++] = anchor->algorithm;
    }
    for (int i = 0; i < count; i++) {
        methods[i] = {problem, algorithms[i], rows};
    }
    return count;
}

/* One that sums as our own kernel does comes first: the most other methods will agree with it. */
static bool choose_anchor(const probe *probe) {
    method methods[BLAS_MOST_ALGORITHMS + 1];
    int count = suggest(probe, methods, ROW_MULTIPLE);
    const method own = {};
    for (int attempt = 0; attempt < 2 * count; attempt++) {
        const method *anchor = &methods[attempt % count];
        if (agrees_with_itself(probe, anchor) && (attempt >= count || agrees(probe, &own, 1))) {
            probe->product->anchor = *anchor;
            return true;
        }
    }
    return false;
}

static method choose_method(const probe *probe, int rows) {
    method own = {.rows = rows};
    if (rows <= FEW_ROWS && agrees(probe, &own, rows)) {
        return own;
    }
    method methods[BLAS_MOST_ALGORITHMS + 1];
    int count = suggest(probe, methods, MAX(rows, FEWEST_LIBRARY_ROWS));
    const weight *matrix = probe->product->example;
    for (int i = 0; i < count; i++) {
        if (agrees(probe, &methods[i], rows)) {
            log_debug("%d x %d at %d rows: cuBLASLt's choice %d", matrix->outputs, matrix->inputs, rows,
                      i + 1);
            return methods[i];
        }
    }
    log_debug("%d x %d at %d rows: the fixed algorithm", matrix->outputs, matrix->inputs, rows);
    return probe->product->anchor;
}

/* One line for all of a shape's buckets that found no method of their own. */
static void log_slow_buckets(const product *shape) {
    if (!shape->methods) {
        log_info("cuBLASLt has no algorithm that gives equal rows equal bits for a %d x %d matrix, which "
                 "takes a slower product at every batch size",
                 shape->example->outputs, shape->example->inputs);
        return;
    }
    int count = 0;
    int fewest_rows = 0;
    int most_rows = 0;
    for (bucket bucket = {}; bucket.rows < shape->planned.rows;) {
        bucket = bucket_after(bucket);
        if (shape->methods[bucket.index].problem == shape->anchor.problem) {
            fewest_rows = count == 0 ? bucket.rows : fewest_rows;
            most_rows = bucket.rows;
            count++;
        }
    }
    if (count > 0) {
        log_info("to keep its bits, a %d x %d matrix takes a slower product at %d of %d batch sizes, from %d "
                 "to %d rows",
                 shape->example->outputs, shape->example->inputs, count, shape->planned.index, fewest_rows,
                 most_rows);
    }
}

static void plan_shape(products *products, product *shape, int rows) {
    gpu *gpu = products->gpu;
    size_t capacity = roundup(rows, ROW_MULTIPLE);
    const matrix_view *matrix = &shape->example->view;
    int words = input_row_bytes(matrix) / sizeof(uint32_t);
    probe probe = {products,
                   shape,
                   matrix->rows,
                   gpu_new<uint32_t>(gpu, capacity * words, MEMORY_SCRATCH),
                   gpu_new<float>(gpu, capacity * matrix->rows, MEMORY_SCRATCH),
                   gpu_new<float>(gpu, matrix->rows, MEMORY_SCRATCH),
                   gpu_new<int>(gpu, 1, MEMORY_SCRATCH)};
    launch(gpu, capacity, fill_probe_kernel{probe.in, matrix->type, words});
    if (probe.differs && choose_anchor(&probe)) {
        shape->methods = (method *)memory_grow(shape->methods, &shape->method_capacity,
                                               bucket_for(rows).index + 1, sizeof(method));
        while (shape->planned.rows < rows && gpu->failure.code == ERROR_NONE) {
            shape->planned = bucket_after(shape->planned);
            shape->methods[shape->planned.index] = choose_method(&probe, shape->planned.rows);
        }
    }
    shape->planned = bucket_for(rows);
    gpu_release(gpu, probe.in);
    gpu_release(gpu, probe.sums);
    gpu_release(gpu, probe.expected);
    gpu_release(gpu, probe.differs);
}

static void make_scratch(products *products, const weight *matrix, dtype out_type, size_t rows) {
    gpu *gpu = products->gpu;
    const matrix_view *view = &matrix->view;
    bool by_library = matrix->product && matrix->product->methods;
    bool in_fp8 = by_library && view->type == DTYPE_FP8;
    if (in_fp8 || (out_type != DTYPE_F32 && (by_library || matrix->low_ranks))) {
        scratch_grow(gpu, &products->sums, rows * view->rows * sizeof(float));
    }
    if (in_fp8) {
        scratch_grow(gpu, &products->inputs, rows * view->row_bytes);
        scratch_grow(gpu, &products->row_scales, rows * sizeof(float));
    }
    if (view->columns) {
        scratch_grow(gpu, &products->inputs, rows * padded_width(view->inputs) * sizeof(uint16_t));
    }
}

void products_plan(products *products, const weight *weights, const activation *out, int rows) {
    const error *failure = &products->gpu->failure;
    for (const weight *matrix = weights; matrix && failure->code == ERROR_NONE; matrix = matrix->next) {
        if (matrix->kind == WEIGHT_VECTOR || matrix->outputs != out->width) {
            continue;
        }
        product *shape = matrix->product;
        if (shape && shape->planned.rows < rows) {
            plan_shape(products, shape, rows);
            if (!products->quiet && failure->code == ERROR_NONE) {
                log_slow_buckets(shape);
            }
        }
        make_scratch(products, matrix, out->type, roundup(rows, ROW_MULTIPLE));
    }
}
