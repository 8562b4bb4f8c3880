/* The CPU back end. Its operands are bf16, and every ISA gives the same bits. */
#pragma once

#include "kernels/backend.h"

struct cpu_settings {
    int threads;     /* 0: one for each core that the process may use */
    const char *isa; /* as cpu_isa_name gives it; NULL takes the fastest that the processor runs */
};

/* The names of the ISAs that this processor runs, fastest first; NULL past the last. */
const char *cpu_isa_name(int index);

struct backend *cpu_backend_new(const struct cpu_settings *settings, struct error *error);
