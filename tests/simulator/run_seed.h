/* One seed's run: a period with faults, then one without, in which every job must end and every worker must
 * be able to stop. */
#pragma once

#include "tests/simulator/world/report.h"

/* Returns only if every invariant held. `left_out` is indexed by fault. */
void run_seed(uint64_t seed, const bool left_out[FAULT_COUNT]);
