/* From one query's scores over a split to the weights of its values. */
#pragma once

#include "kernels/cpu/vector/vec_math.h"

/* Leaves room, above and below, for the weights to be multiplied by values and summed in f32. */
static const float MODERATE_SUM = 0x1p60F;

/* Heads; or positions, or pairs of them, counted from a split's `first_position`. */
struct range {
    int first;
    int end;
};

/* The weights and their mass, by lane, are in units of 2^top. */
struct softmax_stats {
    vec exp_sum;
    float max_score;
};

/* Masks what is unseen in the first and last vectors of scores. */
ALWAYS_INLINE void mask_unseen(float *scores, struct range seen) {
    int first = seen.first & -LANES;
    int last = seen.end & -LANES;
    if (seen.first > first) {
        vec_store(scores + first,
                  vec_select(first_lanes(seen.first - first), vec_all(-INFINITY), vec_load(scores + first)));
    }
    if (seen.end > last) {
        vec_store(scores + last,
                  vec_select(first_lanes(seen.end - last), vec_load(scores + last), vec_all(-INFINITY)));
    }
}

ALWAYS_INLINE float find_max_score(const float *scores, struct range seen) {
    vec max_score = vec_all(-INFINITY);
    for (int i = seen.first & -LANES; i < seen.end; i += LANES) {
        max_score = vec_max(max_score, vec_load(scores + i));
    }
    return vec_largest(max_score);
}

ALWAYS_INLINE struct softmax_stats softmax_from_max(operand *weights, const float *scores, struct range seen,
                                                    float scale, float max_score) {
    vec exp_sum = vec_all(0);
    for (int i = seen.first & -LANES; i < seen.end; i += LANES) {
        vec weight = vec_rough_exp2(vec_fma(vec_load(scores + i), vec_all(scale), vec_all(-max_score)));
        exp_sum = vec_add(exp_sum, weight);
        vec_store_operands(weights + i, weight);
    }
    return (struct softmax_stats){exp_sum, max_score};
}

ALWAYS_INLINE bool is_moderate(vec exp_sum) {
    return vec_less(exp_sum, vec_all(MODERATE_SUM)) == ALL_LANES &&
           vec_less(vec_all(1 / MODERATE_SUM), exp_sum) != 0;
}

/* bf16 has the range of f32, so most weights are as precise in units of 1 as in those of the top score, which
 * takes a pass of its own to find. `scale` turns a score into a power of two. */
ALWAYS_INLINE struct softmax_stats softmax(operand *weights, float *scores, struct range seen, float scale) {
    mask_unseen(scores, seen);
    struct softmax_stats plain = softmax_from_max(weights, scores, seen, scale, 0);
    if (is_moderate(plain.exp_sum)) {
        return plain;
    }
    return softmax_from_max(weights, scores, seen, scale, find_max_score(scores, seen) * scale);
}
