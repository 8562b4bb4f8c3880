#include "kernels/cuda/gemm_probe.cuh"

#include "kernels/fp8.h"

constexpr int MOST_TIMED_RUNS = 3;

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

gemm_probe gemm_probe_open(gemm_state *gemm_state, const gemm_plan *shape, int rows, bool for_bits) {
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

void gemm_probe_close(gemm_probe *probe) {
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

bool gemm_probe_expect(const gemm_probe *probe, const method *method, int rows) {
    gpu *gpu = probe->gemm_state->gpu;
    return run_for_bits(probe, method, rows) &&
           gpu_check(gpu,
                     cudaMemcpyAsync(probe->expected, probe->sums, sums_row_bytes(probe->shape),
                                     cudaMemcpyDeviceToDevice, gpu->stream),
                     "copying") &&
           rows_are_as_expected(probe, rows);
}

bool gemm_probe_agrees(const gemm_probe *probe, const method *method, int rows) {
    return run_for_bits(probe, method, rows) && rows_are_as_expected(probe, rows);
}

/* "Not ready" stays as the thread's last error, where the library would take it for its own. */
static bool has_happened(cudaEvent_t event) {
    cudaError_t status = cudaEventQuery(event);
    cudaGetLastError();
    return status != cudaErrorNotReady;
}

/* One run is enough if all of it was queued before it began. Otherwise the time includes the host's, which
 * may have been loading the kernel. */
float gemm_probe_time(const gemm_probe *probe, const method *method, int rows) {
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
