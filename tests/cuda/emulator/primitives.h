/* What nvcc and kernels/cuda/primitives.cuh would provide. The compiler reads this before each .cu file. */
#pragma once

#include <cuda_runtime_api.h>
#include <math.h>

#include "kernels/fp8.h"

extern "C" {
#include "kernels/backend.h"
#include "tests/cuda/emulator/emulator.h"
}

#define DEVICE_FUNCTION inline
#define UNROLLED
#define UNROLLED_BY(count)

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 gridDim;

namespace emulator {

struct kernel {
    void (*run)(const void *arguments);
    const void *arguments;
    size_t argument_bytes;
    int threads;
    bool must_wait; /* each thread calls pdl_wait */
};

cudaError_t allow_shared(void (*run)(const void *), size_t bytes);
cudaError_t launch(const kernel &kernel, dim3 grid, size_t shared_bytes, cudaStream_t stream);

template <class Kernel> void run_kernel(const void *arguments) {
    static_cast<const Kernel *>(arguments)->run();
}

void *shared_memory(size_t bytes);
void cp_async_wait(int newest);
void ldmatrix(uint32_t *out, int count, const uint4 *row, bool transposed);
uint64_t exchange(uint64_t bits, int mask);
void mma_sync(dtype operand, float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
uint32_t fma_pairs(dtype operand, uint32_t a, uint32_t b, uint32_t c);

struct wgmma_operands {
    dtype operand;
    bool adds;
    bool transposed;
    int groups;
    float (*sums)[4];
    uint32_t a[4];
    uint64_t b;
};

void wgmma_start(const wgmma_operands &operands);
void wgmma_wait(int newest);

} // namespace emulator

void __syncthreads(int line = __builtin_LINE());
void cp_async(uint4 *to, const void *from, bool present);
void cp_async_commit();
void prefetch(const void *from);
void pdl_wait();
uint32_t round_pair(dtype operand, float low, float high);
float fast_exp2(float power);
uint32_t shared_address(const void *pointer);
void wgmma_begin();
void wgmma_commit();

inline uint32_t round_pair_to_fp8(float low, float high) {
    return fp8_round(low) | fp8_round(high) << 8;
}

inline void wgmma_publish() {
}

template <int GROUPS> void wgmma_pin(float (&)[GROUPS][4]) {
}

template <dtype OPERAND, bool ADDS, bool TRANSPOSED, int GROUPS>
void wgmma_start(float (&sums)[GROUPS][4], const uint32_t (&a)[4], uint64_t b) {
    emulator::wgmma_start({OPERAND, ADDS, TRANSPOSED, GROUPS, sums, {a[0], a[1], a[2], a[3]}, b});
}

template <int NEWEST> void wgmma_wait() {
    emulator::wgmma_wait(NEWEST);
}

template <int THREADS> void named_barrier() {
    __syncthreads(0);
}

inline int warp_index() {
    return threadIdx.x / 32;
}

template <class Layout> Layout &shared_memory() {
    return *static_cast<Layout *>(emulator::shared_memory(sizeof(Layout)));
}

template <int NEWEST> void cp_async_wait() {
    emulator::cp_async_wait(NEWEST);
}

template <int COUNT> void ldmatrix(uint32_t (&out)[COUNT], const uint4 *row) {
    emulator::ldmatrix(out, COUNT, row, false);
}

template <int COUNT> void ldmatrix_trans(uint32_t (&out)[COUNT], const uint4 *row) {
    emulator::ldmatrix(out, COUNT, row, true);
}

template <dtype OPERAND> void mma_sync(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    emulator::mma_sync(OPERAND, sums, a, b0, b1);
}

template <dtype OPERAND> uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
    return emulator::fma_pairs(OPERAND, a, b, c);
}

inline uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t picks) {
    if (picks & 0x8888) {
        __builtin_trap();
    }
    uint64_t both = (uint64_t)high << 32 | low;
    uint32_t bytes = 0;
    for (int i = 0; i < 4; i++) {
        bytes |= (uint32_t)(both >> (picks >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
    }
    return bytes;
}

template <class Value> Value exchange(Value value, int mask) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = emulator::exchange(bits, mask);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <class Integer> Integer atomicAdd(Integer *place, Integer value) {
    Integer before = *place;
    *place += value;
    return before;
}

template <class Kernel> cudaError_t kernel_allow_shared(size_t bytes) {
    return emulator::allow_shared(emulator::run_kernel<Kernel>, bytes);
}

template <class Kernel>
cudaError_t kernel_launch(Kernel kernel, dim3 grid, size_t shared_bytes, bool dependent,
                          cudaStream_t stream) {
    constexpr bool WAITS_ITSELF = requires {
        Kernel::WAITS_ITSELF;
    };
    emulated.dependent_launches += dependent;
    return emulator::launch(
        {emulator::run_kernel<Kernel>, &kernel, sizeof kernel, Kernel::THREADS, WAITS_ITSELF}, grid,
        shared_bytes, stream);
}
