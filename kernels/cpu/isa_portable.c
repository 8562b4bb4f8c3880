#include "kernels/cpu/vector/portable.h"

#include "kernels/cpu/ops/all.h"

const struct isa ISA_PORTABLE = ISA_NAMED("portable");
