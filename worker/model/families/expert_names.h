/* What checkpoints call the parts of an MoE layer, which also says which parts it has. */
#pragma once

#include <stdbool.h>

/* Modules within a layer, unless they are said to be tensors. A layer lacks those that are NULL. */
struct expert_names {
    const char *router;
    const char *choice_bias;   /* a tensor */
    const char *token_experts; /* a tensor: each token's experts, in the layers that route by token */

    const char *experts; /* with an expert's number, this precedes the next two */
    const char *up[2];   /* gate and up; or one that is both, or up alone */
    const char *down;
    bool interleaves; /* in one that is both, the gate's rows and up's take turns */
    bool has_biases;  /* the router, and every expert's matrices */

    const char *shared_up[2];
    const char *shared_down;
    const char *shared_gate; /* one output, whose sigmoid multiplies the shared experts' result */

    const char *to_latent; /* before and after the routed experts, in a model with a latent size */
    const char *from_latent;

    /* Gemma 4's experts are a branch beside the dense MLP, and each of the two has its own norms. */
    const char *router_scale;  /* a tensor: the scale of the router's norm */
    const char *expert_scales; /* a tensor */
    const char *norm_before;
    const char *norm_after;
    const char *shared_norm_after;

    const struct expert_names *alternative; /* as transformers holds them, and saves them when asked to */
};

extern const struct expert_names QWEN3_EXPERTS, QWEN3_NEXT_EXPERTS, MIXTRAL_EXPERTS, MINIMAX_EXPERTS;
extern const struct expert_names DEEPSEEK_V3_EXPERTS, DEEPSEEK_V4_EXPERTS, GPT_OSS_EXPERTS, GEMMA4_EXPERTS;
extern const struct expert_names NEMOTRON_H_EXPERTS, GRANITE_EXPERTS, LFM2_EXPERTS;
