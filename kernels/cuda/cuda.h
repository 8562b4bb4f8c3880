/* The CUDA back end, for compute capability 8.0 and later. A build without nvcc has these calls too, and
 * finds no GPU. */
#pragma once

#include "kernels/backend.h"

struct cuda_settings {
    int index;
    enum dtype operand;
    double memory_share; /* of the GPU's memory, for weights, scratch and the KV pool together */
    size_t weight_bytes; /* that will be loaded: a model that cannot fit is refused before it is read */
    bool eager;          /* no graphs */
    /* On compute capability 9.x, each kernel of a pass may start before the one ahead of it has ended. */
    bool dependent_launch;
    bool wgmma; /* on compute capability 9.0, attention of many queries uses it */
    bool quiet; /* it does not log which matmuls are slow */
};

/* How many GPUs there are. With none, or none that is recent enough, it returns 0 and says why. */
int cuda_count_devices(struct error *reason);

/* Its weights are loaded before `reserve`, and it has at most one KV pool. The first step of a pass records
 * that pass's graphs. */
struct backend *cuda_backend_new(const struct cuda_settings *settings, struct error *error);
