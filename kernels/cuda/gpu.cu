#include "kernels/cuda/gpu.cuh"

#include <stdio.h>

constexpr int MIB = 1 << 20;
constexpr int OLDEST_CAPABILITY = 8;
/* 1 part in this is left for graphs, loaded kernels and attention's partial sums. */
constexpr int MARGIN_SHARE = 128;

/* Later GPUs run the PTX for 8.0, which has neither wgmma nor an instruction to wait for a launch with. */
constexpr int HOPPER = 90;

/* An allocation is slow, and a large one is rounded up to 2 MiB, so a model of many matrices cuts them from
 * slabs. A slab is a small share of the weights so far, and holds several, so that little is left over. */
constexpr size_t LARGEST_SLAB_BYTES = 512 * MIB;
constexpr int SLAB_SHARE = 64;
constexpr int FEWEST_IN_SLAB = 16;
constexpr int ALIGNMENT = 256;

struct allocation {
    allocation *next;
    void *memory;
    size_t bytes;
    memory_use use;
};

static bool is_recent(int index, error *error) {
    int major = 0;
    cudaError_t status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index);
    if (status != cudaSuccess) {
        return error_set(error, ERROR_SETUP, "GPU %d cannot be used: %s", index, cudaGetErrorString(status));
    }
    return major >= OLDEST_CAPABILITY ||
           error_set(error, ERROR_SETUP, "GPU %d has compute capability %d.x, and %d.0 or later is needed",
                     index, major, OLDEST_CAPABILITY);
}

/* The runtime has one status for no driver and for an old one. CUDA 12.4 is version 12040. */
static void explain_driver(error *reason) {
    int version = 0;
    if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
        error_set(reason, ERROR_SETUP, "there is no NVIDIA driver");
        return;
    }
    error_set(reason, ERROR_SETUP,
              "the NVIDIA driver is for CUDA %d.%d and this build needs %d (update the driver, or build "
              "with an older toolkit)",
              version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
}

int cuda_count_devices(error *reason) {
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver) {
        explain_driver(reason);
        return 0;
    }
    if (status != cudaSuccess || count == 0) {
        error_set(reason, ERROR_SETUP, "CUDA finds no GPU (%s)", cudaGetErrorString(status));
        return 0;
    }
    for (int index = 0; index < count; index++) {
        if (is_recent(index, reason)) {
            return count;
        }
    }
    return 0;
}

bool gpu_check(gpu *gpu, cudaError_t status, const char *doing) {
    if (gpu->failure.code != ERROR_NONE) {
        return false;
    }
    /* The driver takes memory of its own for a context, a kernel or a graph, and does not say how much. */
    if (status == cudaErrorMemoryAllocation) {
        return error_set(&gpu->failure, ERROR_SETUP,
                         "GPU %d ran out of memory while %s, with %zu MiB taken so far: lower "
                         "--gpu-memory-utilization or --kv-cache-mib, or stop other programs on the GPU",
                         gpu->index, doing, gpu->taken_bytes / MIB);
    }
    return status == cudaSuccess || error_set(&gpu->failure, ERROR_INTERNAL, "GPU %d failed while %s: %s",
                                              gpu->index, doing, cudaGetErrorString(status));
}

bool gpu_report(const gpu *gpu, error *error) {
    if (gpu->failure.code != ERROR_NONE) {
        *error = gpu->failure;
    }
    return gpu->failure.code == ERROR_NONE;
}

bool gpu_enter(gpu *gpu) {
    return gpu_check(gpu, cudaSetDevice(gpu->index), "being selected");
}

static size_t free_bytes(gpu *gpu) {
    size_t bytes = 0;
    gpu_check(gpu, cudaMemGetInfo(&bytes, &gpu->total_bytes), "reporting its memory");
    return bytes;
}

static bool run_out(gpu *gpu, size_t bytes, memory_use use) {
    static const char *const ADVICE[][2] = {
        {"the weights", "raise --gpu-memory-utilization, or use a smaller model or a larger GPU"},
        {"a step's scratch memory", "lower --max-num-batched-tokens, --max-num-seqs or --max-model-len, or "
                                    "raise --gpu-memory-utilization"},
        {"the KV cache", "lower --kv-cache-mib or --gpu-memory-utilization"},
    };
    size_t unused = free_bytes(gpu);
    return error_set(&gpu->failure, ERROR_SETUP,
                     "GPU %d is out of memory: %zu MiB are needed for %s, on top of %zu MiB taken so far. It "
                     "has %zu MiB, of which %zu are free and --gpu-memory-utilization allows %zu: %s",
                     gpu->index, howmany(bytes, MIB), ADVICE[use][0], gpu->taken_bytes / MIB,
                     gpu->total_bytes / MIB, unused / MIB, gpu->allowed_bytes / MIB, ADVICE[use][1]);
}

size_t gpu_margin_bytes(const gpu *gpu) {
    return gpu->total_bytes / MARGIN_SHARE;
}

size_t gpu_spare_bytes(gpu *gpu) {
    size_t unused = free_bytes(gpu);
    size_t allowed = gpu->allowed_bytes - MIN(gpu->allowed_bytes, gpu->taken_bytes);
    size_t room = MIN(allowed, unused);
    return room - MIN(room, gpu_margin_bytes(gpu));
}

bool gpu_open(gpu *gpu, const cuda_settings *settings, char *name, size_t name_size) {
    gpu->index = settings->index;
    gpu->operand = settings->operand;
    cudaDeviceProp properties;
    if (!is_recent(gpu->index, &gpu->failure) || !gpu_enter(gpu) ||
        !gpu_check(gpu, cudaGetDeviceProperties(&properties, gpu->index), "describing itself") ||
        !gpu_check(gpu, cudaStreamCreateWithFlags(&gpu->stream, cudaStreamNonBlocking), "making a stream")) {
        return false;
    }
    snprintf(gpu->model, sizeof gpu->model, "%.63s", properties.name);
    gpu->sm_count = properties.multiProcessorCount;
    gpu->capability = 10 * properties.major + properties.minor;
    gpu->shared_bytes = properties.sharedMemPerBlockOptin;
    gpu->cache_bytes = properties.l2CacheSize;
    gpu->dependent_launch = settings->dependent_launch && gpu->capability == HOPPER;
    gpu->wgmma = settings->wgmma && gpu->capability == HOPPER;
    gpu->allowed_bytes = (size_t)(settings->memory_share * (double)properties.totalGlobalMem);
    snprintf(name, name_size, "%.64s, %zu MiB, %s", properties.name, properties.totalGlobalMem / MIB,
             gpu->operand == DTYPE_BF16 ? "bfloat16" : "float16");
    return settings->weight_bytes <= gpu_spare_bytes(gpu) ||
           run_out(gpu, settings->weight_bytes, MEMORY_WEIGHTS);
}

void gpu_close(gpu *gpu) {
    while (gpu->allocations) {
        gpu_release(gpu, gpu->allocations->memory);
    }
    if (gpu->stream) {
        cudaStreamDestroy(gpu->stream);
    }
}

static cudaError_t allocate(gpu *gpu, void **memory, size_t bytes, memory_use use) {
    if (use == MEMORY_PINNED) {
        return cudaMallocHost(memory, bytes);
    }
    /* --kv-cache-mib may ask for more than the share. */
    bool allowed = use == MEMORY_POOL || bytes <= gpu_spare_bytes(gpu);
    return allowed ? cudaMalloc(memory, bytes) : cudaErrorMemoryAllocation;
}

static void *take_allocation(gpu *gpu, size_t bytes, memory_use use) {
    void *memory = NULL;
    cudaError_t status = allocate(gpu, &memory, bytes, use);
    if (status == cudaErrorMemoryAllocation && use == MEMORY_PINNED) {
        error_set(
            &gpu->failure, ERROR_SETUP,
            "%zu MiB of host memory could not be pinned: lower --swap-space or --max-num-batched-tokens",
            howmany(bytes, MIB));
    } else if (status == cudaErrorMemoryAllocation) {
        run_out(gpu, bytes, use);
    }
    if (!gpu_check(gpu, status, "allocating memory")) {
        return NULL;
    }
    allocation taken = {gpu->allocations, memory, use == MEMORY_PINNED ? 0 : bytes, use};
    gpu->allocations = (allocation *)memory_copy(&taken, sizeof taken);
    gpu->taken_bytes += taken.bytes;
    return memory;
}

static void *take_for_weights(gpu *gpu, size_t wanted) {
    size_t bytes = roundup(wanted, ALIGNMENT);
    if (bytes > gpu->slab_bytes) {
        size_t slab_bytes =
            MIN(MIN(gpu->weight_bytes / SLAB_SHARE, LARGEST_SLAB_BYTES), gpu_spare_bytes(gpu));
        if (bytes * FEWEST_IN_SLAB > slab_bytes) {
            return take_allocation(gpu, wanted, MEMORY_WEIGHTS);
        }
        gpu->slab = (char *)take_allocation(gpu, slab_bytes, MEMORY_WEIGHTS);
        if (!gpu->slab) {
            return NULL;
        }
        gpu->slab_bytes = slab_bytes;
    }
    gpu->slab += bytes;
    gpu->slab_bytes -= bytes;
    return gpu->slab - bytes;
}

void *gpu_take(gpu *gpu, size_t bytes, memory_use use) {
    if (gpu->failure.code != ERROR_NONE) {
        return NULL;
    }
    if (use != MEMORY_WEIGHTS) {
        return take_allocation(gpu, bytes, use);
    }
    gpu->weight_bytes += bytes;
    return take_for_weights(gpu, bytes);
}

void *gpu_take_zeros(gpu *gpu, size_t bytes) {
    void *memory = gpu_take(gpu, bytes, MEMORY_WEIGHTS);
    return memory && gpu_check(gpu, cudaMemsetAsync(memory, 0, bytes, gpu->stream), "clearing") ? memory
                                                                                                : NULL;
}

void scratch_grow(gpu *gpu, scratch *scratch, size_t bytes, memory_use use) {
    if (bytes > scratch->bytes) {
        gpu_release(gpu, scratch->data);
        *scratch = {gpu_take(gpu, bytes, use), bytes};
    }
}

void gpu_release(gpu *gpu, void *memory) {
    if (!memory) {
        return;
    }
    allocation **link = &gpu->allocations;
    while ((*link)->memory != memory) {
        link = &(*link)->next;
    }
    allocation *released = *link;
    *link = released->next;
    gpu->taken_bytes -= released->bytes;
    gpu_finish(gpu);
    gpu_check(gpu, released->use == MEMORY_PINNED ? cudaFreeHost(memory) : cudaFree(memory),
              "freeing memory");
    free(released);
}

void gpu_finish(gpu *gpu) {
    gpu_check(gpu, cudaStreamSynchronize(gpu->stream), "finishing its work");
}

bool gpu_read(gpu *gpu, void *to, const void *from, size_t bytes) {
    gpu_finish(gpu);
    return gpu_check(gpu, cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToHost), "copying to the host");
}
