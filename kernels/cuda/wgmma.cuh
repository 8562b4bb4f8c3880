/* Hopper's asynchronous tensor-core instructions, which four warps, a warpgroup, issue together. Like
 * primitives.cuh, only nvcc can compile this, and the emulator has twins. For other GPUs it compiles to
 * nothing, so a kernel that uses it is launched only if the GPU's `wgmma` is set. */
#pragma once

#include "kernels/cuda/gpu.cuh"

constexpr int WARPGROUP = 128;

/* Names a matrix in a `tile` whose panels are 128 bytes wide and start at multiples of 1,024. `first` is its
 * first chunk, in a row that is a multiple of 8. */
DEVICE_FUNCTION uint64_t wgmma_descriptor(const uint4 *first, int panel_bytes) {
    constexpr uint64_t EIGHT_ROWS_APART = uint64_t{1024 / 16} << 32;
    constexpr uint64_t SWIZZLE_128_BYTES = uint64_t{1} << 62;
    return (shared_address(first) / 16 + (panel_bytes / 16 << 16)) | EIGHT_ROWS_APART | SWIZZLE_128_BYTES;
}

#ifdef __CUDACC__

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define HOPPER_ASM(...)
#endif

/* Lets wgmma read what this thread has stored or copied to shared memory, once a barrier has passed. */
DEVICE_FUNCTION void wgmma_publish() {
    HOPPER_ASM("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Comes between other uses of some registers and the MMAs that take them. */
DEVICE_FUNCTION void wgmma_begin() {
    HOPPER_ASM("wgmma.fence.sync.aligned;" ::: "memory");
}

/* Makes a group of the MMAs that have been started since the last. */
DEVICE_FUNCTION void wgmma_commit() {
    HOPPER_ASM("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits for all but the newest groups. Until then an MMA's registers and tiles are the tensor cores'. */
template <int NEWEST> DEVICE_FUNCTION void wgmma_wait() {
    HOPPER_ASM("wgmma.wait_group.sync.aligned %0;" ::"n"(NEWEST) : "memory");
}

/* Keeps the compiler from moving work on these sums across wgmma_begin or wgmma_wait. */
template <int GROUPS> DEVICE_FUNCTION void wgmma_pin(float (&sums)[GROUPS][4]) {
    UNROLLED
    for (int i = 0; i < 4 * GROUPS; i++) {
        asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
    }
}

#define SUMS_4(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 1), SUMS_4(i + 2), SUMS_4(i + 3)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 4)
#define PLACES_TO_31                                                                                         \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, "   \
    "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PLACES_TO_63                                                                                         \
    PLACES_TO_31 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, "   \
                 "%49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FACTORS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"((int)ADDS), "n"((int)TRANSPOSED)
#define WGMMA_64(type)                                                                                       \
    HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {" PLACES_TO_31 "}, "           \
               "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;"                                                  \
               : SUMS_32(0)                                                                                  \
               : FACTORS)
#define WGMMA_128(type)                                                                                      \
    HOPPER_ASM("wgmma.mma_async.sync.aligned.m64n128k16.f32." type "." type " {" PLACES_TO_63 "}, "          \
               "{%64, %65, %66, %67}, %68, %69, 1, 1, %70;"                                                  \
               : SUMS_32(0), SUMS_32(8)                                                                      \
               : FACTORS)

/* Starts what mma_sync does, to the same bits, for GROUPS runs of 8 columns, and in each of the four
 * warps with that warp's own `a`. A row of `b` is a column of the sums, or if TRANSPOSED, one of their terms.
 * Unless ADDS, the sums start from zero. */
template <dtype OPERAND, bool ADDS, bool TRANSPOSED, int GROUPS>
DEVICE_FUNCTION void wgmma_start(float (&sums)[GROUPS][4], const uint32_t (&a)[4], uint64_t b) {
    static_assert(GROUPS == 8 || GROUPS == 16);
    if constexpr (GROUPS == 8 && OPERAND == DTYPE_BF16) {
        WGMMA_64("bf16");
    } else if constexpr (GROUPS == 8) {
        WGMMA_64("f16");
    } else if constexpr (OPERAND == DTYPE_BF16) {
        WGMMA_128("bf16");
    } else {
        WGMMA_128("f16");
    }
}

#endif
