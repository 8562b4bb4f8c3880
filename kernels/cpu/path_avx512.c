#ifdef __x86_64__

#include "kernels/cpu/vector/avx512.h"

#include "kernels/cpu/ops/all.h"

const struct path PATH_AVX512 = PATH_NAMED("avx512");

#endif
