/* How the CPU back end holds each format of kernels/weight_format.h. */
#pragma once

#include "kernels/cpu/formats/panel_bf16.h"
#include "kernels/cpu/formats/panel_fp8.h"
#include "kernels/cpu/formats/panel_int.h"

static const struct panel_format *const PANEL_FORMATS[] = {
    [DTYPE_F32] = &PANEL_BF16, [DTYPE_F16] = &PANEL_BF16, [DTYPE_BF16] = &PANEL_BF16,
    [DTYPE_I8] = &PANEL_INT8,  [DTYPE_FP8] = &PANEL_FP8,  [DTYPE_U4] = &PANEL_INT4,
};
_Static_assert(COUNT_OF(PANEL_FORMATS) == DTYPE_Q4_0, "every format has its kernels");
