/* One seed's run: faults, then calm, in which every job must end and every worker be able to stop. */
#pragma once

#include "tests/simulator/world/report.h"

/* Returns only if the promise held. `left_out` is by fault. */
void run_seed(uint64_t seed, const bool left_out[FAULT_COUNT]);
