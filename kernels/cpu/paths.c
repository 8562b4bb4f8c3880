#include "kernels/cpu/path.h"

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
    const struct path *path;
    bool (*runs)(void);
} FASTEST_FIRST[] = {
#ifdef __x86_64__
    {&PATH_AVX512, runs_avx512},
    {&PATH_AVX2, runs_avx2},
#elif defined(__aarch64__)
    {&PATH_NEON, runs_neon},
#endif
    {&PATH_PORTABLE, runs_anywhere},
};

static const struct path *runnable_path(int index) {
    for (size_t i = 0; i < COUNT_OF(FASTEST_FIRST); i++) {
        if (FASTEST_FIRST[i].runs() && index-- == 0) {
            return FASTEST_FIRST[i].path;
        }
    }
    return NULL;
}

const char *cpu_path_name(int index) {
    const struct path *path = runnable_path(index);
    return path ? path->name : NULL;
}

const struct path *path_find(const char *name, struct error *error) {
    const struct path *path;
    for (int i = 0; (path = runnable_path(i)); i++) {
        if (!name || strcmp(name, path->name) == 0) {
            return path;
        }
    }
    error_set(error, ERROR_SETUP, "this processor has no CPU path named '%s'; its fastest is '%s'", name,
              cpu_path_name(0));
    return NULL;
}
