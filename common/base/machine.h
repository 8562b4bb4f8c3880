/* What this process may use of the machine. `root` is where /proc and /sys are: "" but in tests. */
#pragma once

#include <stddef.h>

/* The processors that it may run on, or its control groups' quota if that is less. At least 1. */
int machine_cores(const char *root);

/* The machine's memory, or its control groups' limit if that is less. */
size_t machine_memory_bytes(const char *root);

/* The processor's name, as its maker gives it. */
void machine_processor_name(char *out, size_t size, const char *root);
