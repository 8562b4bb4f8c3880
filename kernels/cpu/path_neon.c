#ifdef __aarch64__

#include "kernels/cpu/vector/neon.h"

#include "kernels/cpu/ops/all.h"

const struct path PATH_NEON = PATH_NAMED("neon");

#endif
