#include "kernels/cuda/products.cuh"

constexpr int FEWEST_LIBRARY_ROWS = 16; /* under this, cuBLASLt takes its matrix-vector kernels */

/* Every row gets the same random values. */
struct fill_probe_kernel {
    static constexpr int THREADS = 64;

    uint32_t *in;
    dtype operand;
    int pairs;

    DEVICE_FUNCTION void run() const {
        for (int i = threadIdx.x; i < pairs; i += THREADS) {
            in[(size_t)blockIdx.x * pairs + i] =
                round_pair(operand, sampling_uniform(1, i) - 0.5F, sampling_uniform(2, i) - 0.5F);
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
    while (product *shape = products->shapes) {
        products->shapes = shape->next;
        free(shape->methods);
        free(shape);
    }
}

void products_add(products *products, weight *matrix) {
    for (product *shape = products->shapes; shape; shape = shape->next) {
        const weight *other = shape->example;
        if (other->kind == matrix->kind && other->outputs == matrix->outputs &&
            other->inputs == matrix->inputs) {
            matrix->product = shape;
            return;
        }
    }
    int halves = matrix->kind == WEIGHT_GATED ? 2 : 1;
    product shape = {
        .next = products->shapes, .example = matrix, .columns = halves * padded_width(matrix->outputs)};
    products->shapes = (product *)memory_copy(&shape, sizeof shape);
    matrix->product = products->shapes;
}

bool multiply_by_library(products *products, float *sums, const void *in, const weight *matrix, bool add,
                         const method *method, int rows) {
    for (size_t first = 0; first < (size_t)rows; first += method->rows) {
        if (!blas_multiply(products->blas, sums + first * matrix->product->columns,
                           (const uint16_t *)in + first * padded_width(matrix->inputs), matrix->data, add,
                           method->problem, &method->algorithm)) {
            return false;
        }
    }
    return true;
}

/* Stores the product and then adds it, so that both epilogues are tried. */
static bool run_probe(const probe *probe, const method *method, int rows) {
    gpu *gpu = probe->products->gpu;
    weight plain = *probe->product->example;
    plain.kind = WEIGHT_MATRIX;
    plain.outputs = probe->product->columns;
    /* What an earlier method left must not pass for this one's work. */
    gpu_check(gpu, cudaMemsetAsync(probe->sums, 0xFF, sizeof(float) * rows * plain.outputs, gpu->stream),
              "clearing");
    for (int add = 0; add < 2; add++) {
        if (!method->problem) {
            multiply_few_rows(gpu, probe->sums, probe->in, &plain, NULL, add ? EPILOGUE_ADD : EPILOGUE_STORE,
                              rows);
        } else if (!multiply_by_library(probe->products, probe->sums, probe->in, &plain, add, method, rows)) {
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
                                (const uint32_t *)probe->expected, probe->product->columns});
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
              cudaMemcpyAsync(probe->expected, probe->sums, probe->product->columns * sizeof(float),
                              cudaMemcpyDeviceToDevice, gpu->stream),
              "copying");
    return rows_are_as_expected(probe, method->rows);
}

/* Returns how many there are. */
static int suggest(const probe *probe, method *methods, int rows) {
    blas *blas = probe->products->blas;
    int inputs = probe->product->example->inputs;
    const blas_problem *problem =
        blas_describe(blas, {rows, probe->product->columns, inputs, padded_width(inputs)});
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
    gpu *gpu = probe->products->gpu;
    const weight *matrix = probe->product->example;
    return gpu->failure.code == ERROR_NONE &&
           error_set(
               &gpu->failure, ERROR_SETUP,
               "cuBLASLt has no algorithm on GPU %d that gives equal rows equal bits for a %d x %d matrix, "
               "so streams could not resume exactly: use another GPU, or --device cpu",
               gpu->index, matrix->outputs, matrix->inputs);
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
    int pairs = padded_width(shape->example->inputs) / 2;
    probe probe = {products,
                   shape,
                   gpu_new<uint32_t>(gpu, capacity * pairs, MEMORY_SCRATCH),
                   gpu_new<float>(gpu, capacity * shape->columns, MEMORY_SCRATCH),
                   gpu_new<float>(gpu, shape->columns, MEMORY_SCRATCH),
                   gpu_new<int>(gpu, 1, MEMORY_SCRATCH)};
    launch(gpu, capacity, fill_probe_kernel{probe.in, gpu->operand, pairs});
    if (probe.differs && choose_anchor(&probe)) {
        shape->methods = (method *)memory_grow(shape->methods, &shape->method_capacity,
                                               bucket_for(rows).index + 1, sizeof(method));
        while (shape->planned.rows < rows && gpu->failure.code == ERROR_NONE) {
            shape->planned = bucket_after(shape->planned);
            shape->methods[shape->planned.index] = choose_method(&probe, shape->planned.rows);
        }
    }
    gpu_release(gpu, probe.in);
    gpu_release(gpu, probe.sums);
    gpu_release(gpu, probe.expected);
    gpu_release(gpu, probe.differs);
}

void products_plan(products *products, int width, int rows) {
    for (product *shape = products->shapes; shape; shape = shape->next) {
        if (shape->example->outputs != width || shape->planned.rows >= rows) {
            continue;
        }
        plan_shape(products, shape, rows);
        if (!products->quiet && products->gpu->failure.code == ERROR_NONE) {
            log_slow_buckets(shape);
        }
        size_t sums = (size_t)roundup(rows, ROW_MULTIPLE) * shape->columns;
        if (shape->example->kind == WEIGHT_GATED && sums > products->gated_capacity) {
            gpu_release(products->gpu, products->gated_sums);
            products->gated_sums = gpu_new<float>(products->gpu, sums, MEMORY_SCRATCH);
            products->gated_capacity = sums;
        }
    }
}
