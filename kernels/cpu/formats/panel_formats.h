/* How the CPU back end holds each format of kernels/weight_format.h. */
#pragma once

#include "kernels/cpu/formats/panel_bf16.h"
#include "kernels/cpu/formats/panel_blocks.h"
#include "kernels/cpu/formats/panel_fp8.h"
#include "kernels/cpu/formats/panel_int.h"

static const struct panel_format *const PANEL_FORMATS[] = {
    [DTYPE_F32] = &PANEL_BF16,    [DTYPE_F16] = &PANEL_BF16,      [DTYPE_BF16] = &PANEL_BF16,
    [DTYPE_I8] = &PANEL_INT8,     [DTYPE_FP8] = &PANEL_FP8,       [DTYPE_U4] = &PANEL_INT4,
    [DTYPE_Q4_0] = &PANEL_Q4_0,   [DTYPE_Q4_1] = &PANEL_Q4_1,     [DTYPE_Q5_0] = &PANEL_Q5_0,
    [DTYPE_Q5_1] = &PANEL_Q5_1,   [DTYPE_Q8_0] = &PANEL_Q8_0,     [DTYPE_Q2_K] = &PANEL_Q2_K,
    [DTYPE_Q3_K] = &PANEL_Q3_K,   [DTYPE_Q4_K] = &PANEL_Q4_K,     [DTYPE_Q5_K] = &PANEL_Q5_K,
    [DTYPE_Q6_K] = &PANEL_Q6_K,   [DTYPE_IQ4_NL] = &PANEL_IQ4_NL, [DTYPE_IQ4_XS] = &PANEL_IQ4_XS,
    [DTYPE_MXFP4] = &PANEL_MXFP4, [DTYPE_NVFP4] = &PANEL_NVFP4,
};
_Static_assert(COUNT_OF(PANEL_FORMATS) == COUNT_OF(WEIGHT_FORMATS), "every format has its kernels");
