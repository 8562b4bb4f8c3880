#ifdef __x86_64__

#include "kernels/cpu/vector/avx512.h"

#include "kernels/cpu/ops/all.h"

const struct isa ISA_AVX512 = ISA_NAMED("avx512");

#endif
