/* The operations of recurrent layers, and the arithmetic that both back ends share.
 *
 * Both go token by token over f32 state, in prefill as in decode, so a row's bits do not depend on where
 * spans are cut. Their speed comes from channels, heads and the state's columns, which are independent. */
#pragma once

#include "kernels/elementwise.h"
#include "kernels/kv_layout.h"
#include "kernels/scalar_math.h"

enum {
    RECURRENT_MULTIPLE = 16, /* of the widths, head sizes and first columns below */
    MAX_HISTORY = 16,        /* the most earlier rows that a convolution reaches */
    MAX_SCAN_KEY_SIZE = 256,
    CONVOLUTION_SLICE = 256, /* the channels in a slice of a convolution's state */
    SCAN_SLICE = 16,         /* the columns of one head in a slice of a scan's state */
};

/* Tap t of a channel multiplies its input of (taps - 1 - t) * dilation positions ago. */
struct convolution_shape {
    int channels;
    int taps; /* at least 2 */
    int dilation;
};

/* A causal, depthwise convolution: out = the sum over the taps + bias, perhaps through SiLU. Inputs before
 * the sequence's start are zeros. */
struct convolution {
    struct convolution_shape shape;
    const struct activation *in;
    int first_input;
    const struct weight *weights; /* a vector [taps, channels] */
    const struct weight *bias;    /* [channels], or NULL */
    bool silu;
    struct kv_pool *pool;
    int state; /* of convolution_state_shape */
};

/* Each head has a state S [key_size, value_size]. For each row, with
 *
 *     step = softplus(steps + step_bias)        decay = exp(-step * exp(log_rates))
 */
enum scan_rule {
    /* The gated delta rule. With queries q and keys k scaled to length 1, and beta = sigmoid(strengths):
     *
     *     S *= decay;   S += k (beta (v - k S));   out = q S / sqrt(key_size) */
    SCAN_DELTA,
    /* Mamba-2, whose C, B and x are the queries, keys and values:
     *
     *     S *= decay;   S += k (step v);   out = q S + skip v */
    SCAN_MAMBA,
};

struct scan_shape {
    int heads;
    int key_heads; /* Mamba-2's groups. Each serves as many heads, which are neighbours unless `tiled` */
    int key_size;
    int value_size;
    int tiled; /* unless 0, head h has key head h % key_heads */
};

/* out is [rows, heads * value_size]. */
struct scan {
    enum scan_rule rule;
    struct scan_shape shape;
    const struct activation *in;
    int first_query; /* [key_heads, key_size] from this column of `in` */
    int first_key;
    int first_value;           /* [heads, value_size] */
    struct column_range steps; /* [heads] f32 */
    struct column_range strengths;
    const struct weight *step_bias; /* [heads] */
    const struct weight *log_rates;
    const struct weight *skip;
    struct kv_pool *pool;
    int state; /* of scan_state_shape */
};

SHARED_FUNCTION int convolution_history(const struct convolution_shape *shape) {
    return (shape->taps - 1) * shape->dilation;
}

/* A slice is [history, CONVOLUTION_SLICE]: the latest inputs, oldest first. */
static inline struct state_shape convolution_state_shape(const struct convolution_shape *shape) {
    struct state_shape state = {(shape->channels + CONVOLUTION_SLICE - 1) / CONVOLUTION_SLICE,
                                convolution_history(shape) * CONVOLUTION_SLICE};
    return state;
}

/* A back end orders a slice's elements as it likes. */
static inline struct state_shape scan_state_shape(const struct scan_shape *shape) {
    struct state_shape state = {shape->heads * (shape->value_size / SCAN_SLICE),
                                shape->key_size * SCAN_SLICE};
    return state;
}

SHARED_FUNCTION int scan_key_head(const struct scan_shape *shape, int head) {
    return shape->tiled ? head % shape->key_heads : head / (shape->heads / shape->key_heads);
}

/* One row's numbers for one head. Both rules are then, with q and k as they come:
 *
 *     change = write v - erase (k S);   S = decay S + k change;   out = read (q S) + skip v */
struct scan_gates {
    float decay;
    float write;
    float erase;
    float read;
};

/* `step` has its bias, and `rate` is exp(log_rates). */
SHARED_FUNCTION struct scan_gates scan_mamba_gates(float step, float rate) {
    float positive = math_softplus(step);
    struct scan_gates gates = {math_exp(-positive * rate), positive, 0, 1};
    return gates;
}

/* The squares are those of the query's and the key's lengths. */
SHARED_FUNCTION struct scan_gates scan_delta_gates(float step, float rate, float strength, float query_square,
                                                   float key_square, int key_size) {
    const float epsilon = 1e-6F;
    float decay = scan_mamba_gates(step, rate).decay;
    float key_scale = 1 / sqrtf(key_square + epsilon);
    float write = key_scale / (1.0F + math_exp(-strength));
    struct scan_gates gates = {decay, write, write * key_scale * decay,
                               1 / sqrtf((query_square + epsilon) * (float)key_size)};
    return gates;
}
