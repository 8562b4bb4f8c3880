/* What a matmul does with its sums, for C and for CUDA C++. */
#pragma once

#include <stdbool.h>

#include "kernels/scalar_math.h"

enum epilogue {
    EPILOGUE_STORE,     /* f32 or operand out = sums */
    EPILOGUE_ADD,       /* f32 out += sums */
    EPILOGUE_SILU_GATE, /* operand out = silu(gate sums) * up sums: SwiGLU */
    EPILOGUE_GELU_GATE, /* operand out = gelu(gate sums) * up sums: GeGLU, in the form with tanh */
    EPILOGUE_GELU,      /* operand out = gelu(sums) */
    EPILOGUE_RELU,      /* operand out = max(sums, 0) */
    EPILOGUE_RELU2,     /* operand out = max(sums, 0)^2 */
};

SHARED_FUNCTION bool epilogue_is_gated(enum epilogue epilogue) {
    return epilogue == EPILOGUE_SILU_GATE || epilogue == EPILOGUE_GELU_GATE;
}

/* A clamped SwiGLU. With g = min(gate, limit) and u = up clamped to within the limit of zero, it gives
 * g * sigmoid(alpha * g) * (u + up_offset). That is plain SwiGLU of alpha * g and (u + up_offset) / alpha. */
struct gate_clamp {
    float limit; /* 0 for a plain SwiGLU */
    float alpha;
    float up_offset;
};
