/* The operations that do arithmetic, compiled for one instruction set (ISA). */
#pragma once

#include "kernels/backend.h"

/* UNROLLED is for loops over registers. A sanitizer would take minutes to instrument all the copies. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define ALWAYS_INLINE static inline
#define UNROLLED
#else
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 24")
#endif

/* For a hot loop that needs all the registers to itself. */
#define NEVER_INLINE static __attribute__((noinline))
/* For loops over lanes, which the compiler vectorises only if it has not unrolled them first. */
#define VECTORISED _Pragma("GCC unroll 1")

enum {
    LANES = 16,
    LINE_BYTES = 64,
    BYTE_BIAS = 128, /* added to an integer weight, to make it an unsigned byte */
    FP8_SHRINK = 256 /* an e4m3 number is this much smaller when its bits are read as an f16's */
};

/* Two neighbours along the dimension that a matmul sums over. The even one is in the low half. */
typedef uint32_t __attribute__((may_alias)) bf16_pair;

struct gemm_state;
struct gemm;

struct isa {
    const char *name;
    size_t operand_bytes; /* 2 if activations hold operands as bf16; 4 if as the equal f32 */

    struct backend_ops ops;                    /* only those of ops/ */
    const struct panel_format *const *formats; /* by dtype */

    /* Computes all the matmuls in one loop of the threads. */
    void (*multiply)(struct gemm_state *state, struct gemm *gemms, int count);

    /* What `moe` does to each row before its matmuls and after them, for a struct moe_task. */
    void (*choose_experts)(const void *task, int row);
    void (*combine_experts)(const void *task, int row);

    /* `logits` and `scratch` have room for `count` floats, rounded up to whole vectors. */
    void (*sample)(struct sample_result *result, float *logits, float *scratch, int count,
                   const struct sample_row *row);

    /* Does nothing but dot products in registers, and returns how many operations they came to. */
    int64_t (*peak_flops)(int rounds);
};

extern const struct isa ISA_AVX512;
extern const struct isa ISA_AVX2;
extern const struct isa ISA_NEON;
extern const struct isa ISA_PORTABLE;

/* The ISA of that name, or for NULL the fastest, if this processor runs it. */
const struct isa *isa_find(const char *name, struct error *error);

/* Asking for memory before it is needed. All of this is always inlined, because gcc drops a call to a
 * function that only prefetches. */

ALWAYS_INLINE void prefetch_line(const void *line) {
    __builtin_prefetch(line);
}

ALWAYS_INLINE void prefetch_span(const void *start, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset += LINE_BYTES) {
        prefetch_line((const char *)start + offset);
    }
}

ALWAYS_INLINE void prefetch_for_writing(const void *start, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset += LINE_BYTES) {
        __builtin_prefetch((const char *)start + offset, 1);
    }
}
