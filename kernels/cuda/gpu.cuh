/* One GPU: its stream, its memory, and its first failure. */
#pragma once

#include <assert.h>
#include <cuda_runtime_api.h>

#include "kernels/sampling.h"
#include "kernels/weight_format.h"

extern "C" {
#include "base/log.h"
#include "base/memory.h"
#include "kernels/cuda/cuda.h"
}

#include "kernels/cuda/primitives.cuh"

struct gpu {
    int index;
    char model[64];
    int sm_count;
    int capability;      /* ten times major, plus minor */
    size_t shared_bytes; /* the most that a block may have */
    size_t cache_bytes;  /* L2 */
    bool dependent_launch;
    bool wgmma;
    dtype operand;
    cudaStream_t stream; /* everything runs on this one, in order */
    size_t total_bytes;
    size_t allowed_bytes;
    size_t taken_bytes;
    size_t weight_bytes;
    struct allocation *allocations;
    char *slab; /* what is left of the allocation that small weights are being cut from */
    size_t slab_bytes;
    bool in_pass;  /* no kernel writes weights, so a dependent launch may read them early */
    bool dry_run;  /* a pass is being issued only for it to allocate, and nothing is launched */
    error failure; /* unless ERROR_NONE, nothing more can run */
};

bool gpu_open(gpu *gpu, const cuda_settings *settings, char *name, size_t name_size);
void gpu_close(gpu *gpu);

/* The runtime's current device is a thread's own, so each way into the back end starts with this. False
 * after a failure. */
bool gpu_enter(gpu *gpu);

/* Keeps the first failure. Returns whether there has been none. */
bool gpu_check(gpu *gpu, cudaError_t status, const char *doing);

/* The same answer, with the failure copied to `error`. */
bool gpu_report(const gpu *gpu, error *error);

enum memory_use {
    MEMORY_WEIGHTS,
    MEMORY_SCRATCH,
    MEMORY_POOL,
    MEMORY_PINNED, /* on the host */
};

/* NULL is a failure of the GPU. Memory lasts until gpu_close, or but for weights until gpu_release, which
 * takes NULL. */
void *gpu_take(gpu *gpu, size_t bytes, memory_use use);
void gpu_release(gpu *gpu, void *memory);

template <class Item> Item *gpu_new(gpu *gpu, size_t count, memory_use use) {
    return (Item *)gpu_take(gpu, count * sizeof(Item), use);
}

/* For weights. */
void *gpu_take_zeros(gpu *gpu, size_t bytes);

/* Memory with several users, as large as the greediest needs. A zeroed one is empty. */
struct scratch {
    void *data;
    size_t bytes;
};

/* It may move, and lose what it held. */
void scratch_grow(gpu *gpu, scratch *scratch, size_t bytes, memory_use use = MEMORY_SCRATCH);

/* What is kept from the KV pool, for graphs, loaded kernels and attention's partial sums. */
size_t gpu_margin_bytes(const gpu *gpu);
/* What the allowed share leaves for the KV pool. */
size_t gpu_spare_bytes(gpu *gpu);

/* Both wait for all that has been submitted. */
void gpu_finish(gpu *gpu);
bool gpu_read(gpu *gpu, void *to, const void *from, size_t bytes);

/* A kernel is a struct of its arguments, with THREADS, run(), and a type `shared` if it has shared memory;
 * `extra_shared_bytes` follow that. One with WAITS_ITSELF calls pdl_wait in every thread, and
 * touches nothing but weights before. */
template <class Kernel>
void launch(gpu *gpu, dim3 grid, const Kernel &kernel, size_t extra_shared_bytes = 0) {
    constexpr size_t UNASKED_SHARED_BYTES = 48 << 10;
    size_t shared_bytes = 0;
    if constexpr (requires { sizeof(typename Kernel::shared); }) {
        shared_bytes = sizeof(typename Kernel::shared) + extra_shared_bytes;
    }
    if (grid.x == 0 || gpu->dry_run || gpu->failure.code != ERROR_NONE) {
        return;
    }
    if (shared_bytes > UNASKED_SHARED_BYTES) {
        /* The limit is the kernel's, not the launch's, and graphs may hold larger launches of it. */
        gpu_check(gpu, kernel_allow_shared<Kernel>(gpu->shared_bytes), "asking for shared memory");
    }
    bool dependent = gpu->dependent_launch && gpu->in_pass;
    gpu_check(gpu, kernel_launch(kernel, grid, shared_bytes, dependent, gpu->stream), "launching a kernel");
}

/* Calls action<OPERAND>() with the GPU's operand type. */
template <class Action> void with_operand(const gpu *gpu, Action action) {
    if (gpu->operand == DTYPE_BF16) {
        action.template operator()<DTYPE_BF16>();
    } else {
        action.template operator()<DTYPE_F16>();
    }
}
