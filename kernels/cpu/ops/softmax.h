/* From one query's scores over a split to the weights of its values. */
#pragma once

#include "kernels/cpu/vector/functions.h"

/* Leaves room, above and below, for the weights to be multiplied by values and summed in f32. */
static const float MODERATE_MASS = 0x1p60F;

/* Heads; or positions, or pairs of them, counted from a split's `first_position`. */
struct stretch {
    int first;
    int end;
};

/* The weights and their mass, by lane, are in units of 2^top. */
struct weighing {
    vec mass;
    float top;
};

/* Masks what is unseen in the first and last vectors of scores. */
ALWAYS_INLINE void mask_unseen(float *scores, struct stretch seen) {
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

ALWAYS_INLINE float top_score(const float *scores, struct stretch seen) {
    vec top = vec_all(-INFINITY);
    for (int i = seen.first & -LANES; i < seen.end; i += LANES) {
        top = vec_max(top, vec_load(scores + i));
    }
    return vec_largest(top);
}

ALWAYS_INLINE struct weighing weigh_in_units(operand *weights, const float *scores, struct stretch seen,
                                             float scale, float top) {
    vec mass = vec_all(0);
    for (int i = seen.first & -LANES; i < seen.end; i += LANES) {
        vec weight = vec_rough_exp2(vec_fma(vec_load(scores + i), vec_all(scale), vec_all(-top)));
        mass = vec_add(mass, weight);
        vec_store_operands(weights + i, weight);
    }
    return (struct weighing){mass, top};
}

ALWAYS_INLINE bool is_moderate(vec mass) {
    return vec_less(mass, vec_all(MODERATE_MASS)) == ALL_LANES &&
           vec_less(vec_all(1 / MODERATE_MASS), mass) != 0;
}

/* bf16 has the range of f32, so most weights are as precise in units of 1 as in those of the top score, which
 * takes a pass of its own to find. `scale` turns a score into a power of two. */
ALWAYS_INLINE struct weighing weigh(operand *weights, float *scores, struct stretch seen, float scale) {
    mask_unseen(scores, seen);
    struct weighing plain = weigh_in_units(weights, scores, seen, scale, 0);
    if (is_moderate(plain.mass)) {
        return plain;
    }
    return weigh_in_units(weights, scores, seen, scale, top_score(scores, seen) * scale);
}
