/* An MoE layer's routed experts, as a back end is given them. */
#pragma once

#include "kernels/epilogue.h"
#include "kernels/gating.h"

struct weight;

/* All have one shape. The first matrices are of one type, and so are the second. No adapter applies. */
struct expert_weights {
    struct gating gating;
    const struct weight *choice_bias; /* [gating.experts], or NULL */
    struct weight *const *up;         /* [gating.experts] gated, if the activation is */
    struct weight *const *down;       /* [gating.experts] */
    enum epilogue activation;
    struct gate_clamp clamp;         /* only with EPILOGUE_SILU_GATE */
    struct weight *const *up_biases; /* [gating.experts], or NULL. The gate's comes first, if there is one */
    struct weight *const *down_biases; /* likewise */
    const struct weight *scales;       /* [gating.experts] factors of the routing weights, or NULL */
};
