/* The part of NVIDIA's management library that the worker calls: two GPUs, of which one tells no load. */
#include <stdio.h>

enum {
    NOT_SUPPORTED = 3
};

static const unsigned LOADS[] = {97, 0};

int nvmlInit_v2(void) {
    return 0;
}

int nvmlShutdown(void) {
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 2;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const unsigned **gpu) {
    *gpu = &LOADS[index];
    return 0;
}

int nvmlDeviceGetName(const unsigned *gpu, char *name, unsigned size) {
    (void)gpu;
    snprintf(name, size, "Fake");
    return 0;
}

int nvmlDeviceGetUtilizationRates(const unsigned *gpu, unsigned compute_and_memory[2]) {
    compute_and_memory[0] = *gpu;
    compute_and_memory[1] = 5;
    return *gpu > 0 ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetTemperature(const unsigned *gpu, int sensor, unsigned *celsius) {
    (void)gpu;
    *celsius = 41;
    return sensor == 0 ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMemoryInfo(const unsigned *gpu, unsigned long long total_free_and_used[3]) {
    (void)gpu;
    total_free_and_used[0] = 80ULL << 30;
    total_free_and_used[1] = 157ULL << 29;
    total_free_and_used[2] = 3ULL << 29;
    return 0;
}
