#include "kernels/cpu/vector/portable.h"

#include "kernels/cpu/ops/all.h"

const struct path PATH_PORTABLE = PATH_NAMED("portable");
