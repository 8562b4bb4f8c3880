#pragma once

#include "kernels/cpu/cpu.h"
#include "tests/support/backend_checks.h"

/* The CPU back end, as a subject of checks. It borrows `settings`. */
struct subject cpu_subject(const struct cpu_settings *settings);
