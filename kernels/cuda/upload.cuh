/* Streams tensors to the device a piece at a time, and converts them there. */
#pragma once

#include "kernels/cuda/layout.cuh"
#include "kernels/cuda/staging.cuh"

/* `stride` is in elements of `type`. The tensor is needed only during the call. */
void upload_tensor(gpu *gpu, staging *staging, void *to, dtype type, size_t stride, const tensor *from);

/* Fills all of `weight` but its links. */
void upload_weight(gpu *gpu, staging *staging, weight *weight, weight_kind kind, const tensor *parts,
                   int part_count);
