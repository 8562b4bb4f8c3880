/* MoE top-k gating: which experts a row goes to, and with what routing weights, for C and for CUDA C++.
 * gating_choose is the whole rule; a back end that spreads a row over threads can use its pieces, and add
 * only the reductions. */
#pragma once

#include <stdbool.h>

#include "kernels/scalar_math.h"

enum {
    MAX_EXPERTS = 512,
    MAX_CHOSEN_EXPERTS = 32,
    GIVEN_EXPERT_OFFSET = MAX_EXPERTS / 2 /* bf16 holds every id less this exactly */
};

enum scoring {
    SCORING_SOFTMAX,
    SCORING_SIGMOID,
    SCORING_SQRT_SOFTPLUS,
};

/* Scores become affinities, by the scoring function. Experts are chosen by affinity plus their bias, if they
 * have one; ties go to the lower id. The routing weights are the chosen affinities. */
struct gating {
    int experts;
    int chosen;
    enum scoring scoring;
    /* Unless 0 or 1, the experts form this many groups of equal size, each as good as the sum of its
     * `group_top_k` best, and only the `chosen_groups` best groups are chosen from. They hold at least
     * `chosen` experts. */
    int groups;
    int chosen_groups;
    int group_top_k; /* 1 or 2 */
    bool normalize;  /* the routing weights are divided by their sum */
    float scale;     /* and then multiplied by this */
    float epsilon;   /* is added to that sum */
    /* Nothing is chosen: a row's scores are followed by its experts' ids, less GIVEN_EXPERT_OFFSET. An id may
     * come twice. */
    bool is_given;
};

struct routed_expert {
    int32_t expert;
    float routing_weight;
};

/* A key is larger than another if its value is, or for equal values if its id is lower. No two are equal,
 * and none is 0 or UINT64_MAX, so even a row of NaN chooses distinct experts that exist. */
SHARED_FUNCTION uint64_t gating_key(float value, int id) {
    uint32_t magnitude = math_bits(value) & 0x7FFFFFFF;
    uint32_t rank = value < 0 ? 0x80000000U - magnitude : 0x80000000U + magnitude;
    return (uint64_t)rank << 32 | (uint32_t)(MAX_EXPERTS - id);
}

SHARED_FUNCTION int gating_id_of_key(uint64_t key) {
    return MAX_EXPERTS - (int)(uint32_t)key;
}

/* What an expert is chosen by. `bias` may be NULL. */
SHARED_FUNCTION float gating_biased_score(const float *affinities, const float *bias, int expert) {
    return bias ? affinities[expert] + bias[expert] : affinities[expert];
}

SHARED_FUNCTION uint64_t gating_group_key(const struct gating *gating, const float *affinities,
                                          const float *bias, int group) {
    int size = gating->experts / gating->groups;
    float best = -INFINITY;
    float second = -INFINITY;
    for (int expert = group * size; expert < (group + 1) * size; expert++) {
        float score = gating_biased_score(affinities, bias, expert);
        second = score > best ? best : (score > second ? score : second);
        best = score > best ? score : best;
    }
    return gating_key(gating->group_top_k > 1 ? best + second : best, group);
}

/* The largest of the keys that are under `limit`. */
SHARED_FUNCTION uint64_t gating_next_key(const uint64_t *keys, int count, uint64_t limit) {
    uint64_t best = 0;
    for (int i = 0; i < count; i++) {
        uint64_t key = keys[i] < limit ? keys[i] : 0;
        best = key > best ? key : best;
    }
    return best;
}

SHARED_FUNCTION int gating_given_expert(const float *scores, int place, const struct gating *gating) {
    float id = scores[gating->experts + place] + (float)GIVEN_EXPERT_OFFSET;
    return id >= 0 && id < (float)gating->experts ? (int)id : 0;
}

/* For any scoring but softmax. */
SHARED_FUNCTION float gating_affinity(float score, enum scoring scoring) {
    return scoring == SCORING_SIGMOID ? 1.0F / (1.0F + math_exp(-score)) : sqrtf(math_softplus(score));
}

/* `affinities` may be `scores`. */
SHARED_FUNCTION void gating_affinities(float *affinities, const float *scores, const struct gating *gating) {
    if (gating->scoring != SCORING_SOFTMAX) {
        for (int i = 0; i < gating->experts; i++) {
            affinities[i] = gating_affinity(scores[i], gating->scoring);
        }
        return;
    }
    float top = -INFINITY;
    for (int i = 0; i < gating->experts; i++) {
        top = scores[i] > top ? scores[i] : top;
    }
    for (int i = 0; i < gating->experts; i++) {
        affinities[i] = math_exp(scores[i] - top);
    }
    float total = 0;
    for (int i = 0; i < gating->experts; i++) {
        total += affinities[i];
    }
    for (int i = 0; i < gating->experts; i++) {
        affinities[i] /= total;
    }
}

/* keys [experts] = each expert's key, or 0 if its group is not among the chosen. */
SHARED_FUNCTION void gating_keys(uint64_t *keys, const float *affinities, const float *bias,
                                 const struct gating *gating) {
    int groups = gating->groups > 1 ? gating->groups : 1;
    uint64_t lowest_group = UINT64_MAX;
    if (groups > 1) {
        for (int group = 0; group < groups; group++) {
            keys[group] = gating_group_key(gating, affinities, bias, group);
        }
        for (int i = 0; i < gating->chosen_groups; i++) {
            lowest_group = gating_next_key(keys, groups, lowest_group);
        }
    }
    /* Backwards, so that a group's key is read before an expert's takes its place. */
    int size = gating->experts / groups;
    for (int group = groups - 1; group >= 0; group--) {
        bool is_open = groups == 1 || keys[group] >= lowest_group;
        for (int expert = group * size; expert < (group + 1) * size; expert++) {
            keys[expert] = is_open ? gating_key(gating_biased_score(affinities, bias, expert), expert) : 0;
        }
    }
}

/* Sorts routed [chosen] by expert id, and sets each routing weight. `scales` may be NULL. */
SHARED_FUNCTION void gating_set_weights(struct routed_expert *routed, const float *affinities,
                                        const float *scales, const struct gating *gating) {
    for (int sorted = 1; sorted < gating->chosen; sorted++) {
        int32_t expert = routed[sorted].expert;
        int place = sorted;
        for (; place > 0 && routed[place - 1].expert > expert; place--) {
            routed[place].expert = routed[place - 1].expert;
        }
        routed[place].expert = expert;
    }
    float total = 1e-20F + gating->epsilon; /* sigmoids may all be 0 */
    for (int i = 0; i < gating->chosen; i++) {
        total += affinities[routed[i].expert];
    }
    for (int i = 0; i < gating->chosen; i++) {
        float affinity = affinities[routed[i].expert];
        float weight = (gating->normalize ? affinity / total : affinity) * gating->scale;
        routed[i].routing_weight = scales ? weight * scales[routed[i].expert] : weight;
    }
}

struct gating_scratch {
    float affinities[MAX_EXPERTS];
    uint64_t keys[MAX_EXPERTS];
};

/* routed [chosen] = one row's experts, in the order of their ids. `bias` and `scales` may be NULL. */
SHARED_FUNCTION void gating_choose(struct routed_expert *routed, struct gating_scratch *scratch,
                                   const float *scores, const float *bias, const float *scales,
                                   const struct gating *gating) {
    gating_affinities(scratch->affinities, scores, gating);
    gating_keys(scratch->keys, scratch->affinities, bias, gating);
    uint64_t key = UINT64_MAX;
    for (int i = 0; i < gating->chosen; i++) {
        key = gating_next_key(scratch->keys, gating->experts, key);
        routed[i].expert = gating->is_given ? gating_given_expert(scores, i, gating) : gating_id_of_key(key);
    }
    gating_set_weights(routed, scratch->affinities, scales, gating);
}
