/* All that only nvcc can compile: inline PTX, shared memory and launching. The tests' emulator has a twin of
 * each, and the layouts are those of the PTX manual's "Matrix Fragments for mma.m16n8k16". */
#pragma once

#include "kernels/fp8.h"

#ifdef __CUDACC__

#define DEVICE_FUNCTION __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define PRAGMA(words) _Pragma(#words)
#define UNROLLED_BY(count) PRAGMA(unroll(count))

template <class Layout> DEVICE_FUNCTION Layout &shared_memory() {
    extern __shared__ __align__(1024) unsigned char shared_bytes[];
    return *reinterpret_cast<Layout *>(shared_bytes);
}

DEVICE_FUNCTION uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Like __syncthreads, but warps may come to it from different places in the code. */
template <int THREADS> DEVICE_FUNCTION void named_barrier() {
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

/* Starts copying 16 aligned bytes to shared memory; or, unless `present`, zeros. `from` is valid either way.
 */
DEVICE_FUNCTION void cp_async(uint4 *to, const void *from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0)
                 : "memory");
}

/* Makes a group of the copies that this thread has started since the last. */
DEVICE_FUNCTION void cp_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all but the newest groups of this thread. Other threads see the bytes after a barrier. */
template <int NEWEST> DEVICE_FUNCTION void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(NEWEST) : "memory");
}

/* Starts bringing device memory into the L2 cache. */
DEVICE_FUNCTION void prefetch(const void *from) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

/* Loads four 8 x 8 matrices of 16-bit values. Lane l names row l % 8 of matrix l / 8, and gets columns
 * 2 (l % 4) and 2 (l % 4) + 1 of row l / 4 of each. */
DEVICE_FUNCTION void ldmatrix(uint32_t (&out)[4], const uint4 *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

DEVICE_FUNCTION void ldmatrix_trans(uint32_t (&out)[4], const uint4 *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* The same for two matrices, which the first 16 lanes name. */
DEVICE_FUNCTION void ldmatrix(uint32_t (&out)[2], const uint4 *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(out[0]), "=r"(out[1])
                 : "r"(shared_address(row))
                 : "memory");
}

DEVICE_FUNCTION void ldmatrix_trans(uint32_t (&out)[2], const uint4 *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(out[0]), "=r"(out[1])
                 : "r"(shared_address(row))
                 : "memory");
}

/* sums [16, 8] += a [16, 16] * b [16, 8]. Lane l has columns 2 (l % 4) and the next, of row l / 4 in sums 0
 * and 1, and of the row 8 below in sums 2 and 3. */
template <dtype OPERAND>
DEVICE_FUNCTION void mma_sync(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if constexpr (OPERAND == DTYPE_BF16) {
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    } else {
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    }
}

/* a * b + c, for each half of three pairs of operands. Subnormals count. */
template <dtype OPERAND> DEVICE_FUNCTION uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t pair;
    if constexpr (OPERAND == DTYPE_BF16) {
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    } else {
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    }
    return pair;
}

/* Each of the four lowest nibbles of `picks`, which are under 8, picks one of the eight bytes. */
DEVICE_FUNCTION uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t picks) {
    uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(picks));
    return bytes;
}

/* To the nearest, ties to even. */
DEVICE_FUNCTION uint32_t round_pair(dtype operand, float low, float high) {
    uint32_t pair;
    if (operand == DTYPE_BF16) {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
    return pair;
}

/* fp8_round of each, in the two low bytes. */
DEVICE_FUNCTION uint32_t round_pair_to_fp8(float low, float high) {
#if __CUDA_ARCH__ >= 890
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return fp8_round(low) | fp8_round(high) << 8;
#endif
}

/* Within 2 units in the last place; exactly 1 at 0, and 0 from -127 down. */
DEVICE_FUNCTION float fast_exp2(float power) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
    return result;
}

/* The value of the lane whose number differs by the bits of `mask`. The whole warp calls it. */
template <class Value> DEVICE_FUNCTION Value exchange(Value value, int mask) {
    return __shfl_xor_sync(0xFFFFFFFF, value, mask);
}

/* In the block. The compiler can tell that a shuffle's result is the same in every lane, so branches on it
 * need no code for divergence. The whole warp calls it. */
DEVICE_FUNCTION int warp_index() {
    return __shfl_sync(0xFFFFFFFF, threadIdx.x / 32, 0);
}

/* After a programmatic dependent launch (PDL), waits until the kernels ahead have ended and their writes can
 * be seen. After any other, that is so already. */
DEVICE_FUNCTION void pdl_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once every block has said so, a dependent launch behind this kernel may take what room there is. */
DEVICE_FUNCTION void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* A kernel with BLOCKS gets so few registers that that many of its blocks fit on an SM. */
template <class Kernel> constexpr int resident_blocks() {
    if constexpr (requires { Kernel::BLOCKS; }) {
        return Kernel::BLOCKS;
    } else {
        return 1;
    }
}
template <class Kernel> constexpr int RESIDENT_BLOCKS = resident_blocks<Kernel>();

template <class Kernel>
__global__ __launch_bounds__(Kernel::THREADS,
                             RESIDENT_BLOCKS<Kernel>) void kernel_entry(const __grid_constant__ Kernel kernel,
                                                                        bool dependent) {
    if (dependent) {
        pdl_launch_dependents();
        if constexpr (!requires { Kernel::WAITS_ITSELF; }) {
            pdl_wait();
        }
    }
    kernel.run();
}

template <class Kernel> cudaError_t kernel_allow_shared(size_t bytes) {
    return cudaFuncSetAttribute(kernel_entry<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

template <class Kernel>
cudaError_t kernel_launch(Kernel kernel, dim3 grid, size_t shared_bytes, bool dependent,
                          cudaStream_t stream) {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {grid, Kernel::THREADS, shared_bytes, stream, &early, dependent ? 1U : 0U};
    void *arguments[] = {&kernel, &dependent};
    return cudaLaunchKernelExC(&config, (const void *)kernel_entry<Kernel>, arguments);
}

#endif
