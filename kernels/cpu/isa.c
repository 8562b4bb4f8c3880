#include "kernels/cpu/isa.h"

#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/cpu.h"

#ifdef __x86_64__
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports knows it. */
static bool has_f16c(void) {
    unsigned unused;
    unsigned features = 0;
    return __get_cpuid(1, &unused, &unused, &features, &unused) && (features & bit_F16C);
}

static bool runs_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
}

static bool runs_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni");
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static bool runs_neon(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

static bool runs_anywhere(void) {
    return true;
}

static const struct {
    const struct isa *isa;
    bool (*runs)(void);
} FASTEST_FIRST[] = {
#ifdef __x86_64__
    {&ISA_AVX512, runs_avx512},
    {&ISA_AVX2, runs_avx2},
#elif defined(__aarch64__)
    {&ISA_NEON, runs_neon},
#endif
    {&ISA_PORTABLE, runs_anywhere},
};

static const struct isa *runnable_isa(int index) {
    for (size_t i = 0; i < COUNT_OF(FASTEST_FIRST); i++) {
        if (FASTEST_FIRST[i].runs() && index-- == 0) {
            return FASTEST_FIRST[i].isa;
        }
    }
    return NULL;
}

const char *cpu_isa_name(int index) {
    const struct isa *isa = runnable_isa(index);
    return isa ? isa->name : NULL;
}

const struct isa *isa_find(const char *name, struct error *error) {
    const struct isa *isa;
    for (int i = 0; (isa = runnable_isa(i)); i++) {
        if (!name || strcmp(name, isa->name) == 0) {
            return isa;
        }
    }
    error_set(error, ERROR_SETUP, "this processor has no CPU path named '%s'; its fastest is '%s'", name,
              cpu_isa_name(0));
    return NULL;
}
