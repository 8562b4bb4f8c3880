/* The operations, written once over whichever vector layer was included before this. */
#pragma once

#include "kernels/cpu/ops/attend.h"
#include "kernels/cpu/ops/exercise.h"
#include "kernels/cpu/ops/matmul.h"
#include "kernels/cpu/ops/rms_norm.h"
#include "kernels/cpu/ops/rotate_and_store.h"
#include "kernels/cpu/ops/sample.h"

#define PATH_NAMED(text)                                                                                     \
    {                                                                                                        \
        .name = (text), .operand_bytes = sizeof(operand), .ops.rms_norm = rms_norm, .ops.matmul = matmul,    \
        .ops.rotate_and_store = rotate_and_store, .ops.attend = attend, .sample = sample,                    \
        .exercise = exercise,                                                                                \
    }
