/* The bf16 instructions treat denormals as zero, so every thread that computes must do so throughout. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)

#include <xmmintrin.h>

static inline void float_mode_restore(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}

/* Rounds to nearest, flushes denormals and traps nothing. Returns the mode that the thread had. */
static inline uint64_t float_mode_enter(void) {
    const unsigned denormals_are_zero = 0x40;
    uint64_t before = _mm_getcsr();
    float_mode_restore(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | denormals_are_zero);
    return before;
}

#elif defined(__aarch64__)

static inline void float_mode_restore(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

/* Arm flushes before it rounds and x86 after, so a result that rounds up to FLT_MIN is zero only here. */
static inline uint64_t float_mode_enter(void) {
    const uint64_t flush_to_zero = 1 << 24;
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr" : "=r"(before));
    float_mode_restore(flush_to_zero);
    return before;
}

#else
#error "The CPU back end needs x86-64 or AArch64."
#endif
