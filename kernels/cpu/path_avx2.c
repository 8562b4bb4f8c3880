#ifdef __x86_64__

#include "kernels/cpu/vector/avx2.h"

#include "kernels/cpu/ops/all.h"

const struct path PATH_AVX2 = PATH_NAMED("avx2");

#endif
