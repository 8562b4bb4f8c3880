#include "kernels/cuda/staging.cuh"

bool staging_open(gpu *gpu, staging *staging, size_t capacity) {
    staging->capacity = capacity;
    for (int turn = 0; turn < 2; turn++) {
        staging->pinned[turn] = gpu_new<char>(gpu, capacity, MEMORY_PINNED);
        gpu_check(gpu, cudaEventCreateWithFlags(&staging->sent[turn], cudaEventDisableTiming),
                  "making an event");
    }
    staging->on_device = gpu_new<char>(gpu, capacity, MEMORY_SCRATCH);
    return staging->on_device;
}

void staging_close(gpu *gpu, staging *staging) {
    for (int turn = 0; turn < 2; turn++) {
        gpu_release(gpu, staging->pinned[turn]);
        if (staging->sent[turn]) {
            cudaEventDestroy(staging->sent[turn]);
        }
    }
    gpu_release(gpu, staging->on_device);
    *staging = {};
}

void staging_begin(gpu *gpu, staging *staging) {
    staging->turn ^= 1;
    staging->used = 0;
    gpu_check(gpu, cudaEventSynchronize(staging->sent[staging->turn]), "copying from the host");
}

void staging_send(gpu *gpu, staging *staging) {
    gpu_check(gpu,
              cudaMemcpyAsync(staging->on_device, staging->pinned[staging->turn], staging->used,
                              cudaMemcpyHostToDevice, gpu->stream),
              "copying from the host");
    gpu_check(gpu, cudaEventRecord(staging->sent[staging->turn], gpu->stream), "recording an event");
}
