/* The operations, written once over whichever vector layer was included before this. */
#pragma once

#include "kernels/cpu/ops/choose_entries.h"
#include "kernels/cpu/ops/convolve.h"
#include "kernels/cpu/ops/elementwise.h"
#include "kernels/cpu/ops/matmul.h"
#include "kernels/cpu/ops/microkernel.h"
#include "kernels/cpu/ops/moe_rows.h"
#include "kernels/cpu/ops/norm.h"
#include "kernels/cpu/ops/paged_attention.h"
#include "kernels/cpu/ops/sample.h"
#include "kernels/cpu/ops/scan.h"
#include "kernels/cpu/ops/sparse_attention.h"
#include "kernels/cpu/ops/store_kv.h"
#include "kernels/cpu/ops/streams.h"

#define ISA_NAMED(text)                                                                                      \
    {                                                                                                        \
        .name = (text), .operand_bytes = sizeof(operand), .ops.norm = normalise, .multiply = multiply,       \
        .choose_experts = choose_experts, .combine_experts = combine_experts,                                \
        .ops.rope_store_kv = rope_store_kv, .ops.mla_store_kv = mla_store_kv, .ops.attend = attend,          \
        .ops.compress = compress, .ops.rope_heads = rope_heads, .ops.choose_entries = choose_entries,        \
        .ops.attend_sparse = attend_sparse, .ops.elementwise = elementwise,                                  \
        .ops.weigh_streams = weigh_streams, .ops.mix_streams = mix_streams,                                  \
        .ops.match_streams = match_streams, .formats = PANEL_FORMATS, .sample = sample,                      \
        .peak_flops = peak_flops, .ops.convolve = convolve, .ops.scan = scan_spans,                          \
    }
