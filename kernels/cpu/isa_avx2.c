#ifdef __x86_64__

#include "kernels/cpu/vector/avx2.h"

#include "kernels/cpu/ops/all.h"

const struct isa ISA_AVX2 = ISA_NAMED("avx2");

#endif
