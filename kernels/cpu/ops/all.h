/* The operations, written once over whichever vector layer was included before this. */
#pragma once

#include "kernels/cpu/ops/attend.h"
#include "kernels/cpu/ops/exercise.h"
#include "kernels/cpu/ops/matmul.h"
#include "kernels/cpu/ops/norm.h"
#include "kernels/cpu/ops/rotate_and_store.h"
#include "kernels/cpu/ops/sample.h"
#include "kernels/cpu/ops/store_latent.h"

#define PATH_NAMED(text)                                                                                     \
    {                                                                                                        \
        .name = (text), .operand_bytes = sizeof(operand), .ops.norm = normalise, .multiply = multiply,       \
        .ops.rotate_and_store = rotate_and_store, .ops.store_latent = store_latent, .ops.attend = attend,    \
        .sample = sample, .exercise = exercise,                                                              \
    }
