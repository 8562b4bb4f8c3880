#ifdef __aarch64__

#include "kernels/cpu/vector/neon.h"

#include "kernels/cpu/ops/all.h"

const struct isa ISA_NEON = ISA_NAMED("neon");

#endif
