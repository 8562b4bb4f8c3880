/* The rules of sampling, one token at a time, for C and for CUDA C++. A back end adds only the reductions.
 *
 * 1. If any raw logit is not sampling_is_valid, the result is -1.
 * 2. Log-probabilities are sampling_logprob of the raw logits.
 * 3. A token that sampling_allows refuses gets the logit -infinity. Then each adjustment is applied, by
 *    sampling_adjust. Call the largest logit `top`; if it is -infinity, the result is -1.
 * 4. If sampling_is_greedy, the row picks the lowest id that has `top`.
 * 5. Each token has a sampling_score. Three filters follow, and each keeps equal logits together:
 *      min_p keeps the scores that reach sampling_lowest_score;
 *      top_k keeps a token if fewer than k logits are larger than its own;
 *      top_p keeps a token if the sampling_mass of all larger logits is under sampling_mass_limit of the
 *      total mass that the other two filters kept.
 * 6. The row picks the kept token with the largest score + sampling_gumbel; ties go to the lower id.
 *
 * None of this needs a sort. Masses are integers, so they may be summed in any order. And a token's noise
 * does not depend on the others, so a back end may sample first, test the winner against top_p, and if it
 * fails sample again among the larger logits: the token that passes is the one that step 6 names. */
#pragma once

#include <float.h>
#include <stdbool.h>

#include "kernels/sample_row.h"
#include "kernels/scalar_math.h"

/* Temperatures and repetition penalties are held within these, so that neither they nor their inverses
 * are 0 or infinite. */
#define SAMPLING_SMALLEST_FACTOR 1e-30F
#define SAMPLING_LARGEST_FACTOR 1e30F
/* The mass of the likeliest token. */
#define SAMPLING_FULL_MASS 0x1p30F
/* No noise is as large as this. */
#define SAMPLING_NOISE_BOUND 22.25F

SHARED_FUNCTION bool sampling_is_valid(float raw_logit) {
    return raw_logit < INFINITY;
}

/* `total` is the sum of math_exp(logit - top) over all raw logits, and `top` the largest of them. */
SHARED_FUNCTION float sampling_logprob(float raw_logit, float top, float total) {
    return (raw_logit - top) - math_log(total);
}

SHARED_FUNCTION bool sampling_allows(const uint32_t *allowed, int32_t token) {
    return !allowed || ((allowed[token / 32] >> (token % 32)) & 1);
}

SHARED_FUNCTION float sampling_factor(float value) {
    return math_clamp(value, SAMPLING_SMALLEST_FACTOR, SAMPLING_LARGEST_FACTOR);
}

SHARED_FUNCTION float sampling_finite(float value) {
    return math_clamp(value, -FLT_MAX, FLT_MAX);
}

/* A masked token stays masked, and any other stays finite. */
SHARED_FUNCTION float sampling_adjust(float logit, const struct sampling *sampling,
                                      const struct token_adjustment *adjustment) {
    if (logit == -INFINITY) {
        return logit;
    }
    logit = sampling_finite(logit + adjustment->bias);
    if (adjustment->in_prompt || adjustment->output_count > 0) {
        float penalty = sampling_factor(sampling->repetition_penalty);
        logit = sampling_finite(logit > 0 ? logit / penalty : logit * penalty);
    }
    if (adjustment->output_count > 0) {
        logit = sampling_finite(logit - sampling->frequency_penalty * (float)adjustment->output_count);
        logit = sampling_finite(logit - sampling->presence_penalty);
    }
    return logit;
}

SHARED_FUNCTION bool sampling_is_greedy(const struct sampling *sampling) {
    return sampling->temperature < FLT_MIN;
}

SHARED_FUNCTION float sampling_inverse_temperature(const struct sampling *sampling) {
    return 1.0F / sampling_factor(sampling->temperature);
}

/* The log of a token's probability over the likeliest one's. Subtracting first keeps it from overflowing
 * upwards at any temperature. */
SHARED_FUNCTION float sampling_score(float logit, float top, float inverse_temperature) {
    return (logit - top) * inverse_temperature;
}

/* Finite, so that it also shuts out masked tokens. */
SHARED_FUNCTION float sampling_lowest_score(const struct sampling *sampling) {
    return sampling->min_p < FLT_MIN ? -FLT_MAX : math_log(math_clamp(sampling->min_p, 0.0F, 1.0F));
}

/* `weight` is math_exp of a score. */
SHARED_FUNCTION int32_t sampling_mass(float weight) {
    return (int32_t)(weight * SAMPLING_FULL_MASS + 0.5F);
}

/* At least 1, so that the likeliest token is always kept. For a top_p under 1. */
SHARED_FUNCTION int64_t sampling_mass_limit(const struct sampling *sampling, int64_t total_mass) {
    double share = (double)sampling->top_p * (double)total_mass;
    int64_t whole = (int64_t)share;
    return whole == 0 || (double)whole < share ? whole + 1 : whole;
}

/* Integers in the order of the logits, with one for both zeros: for finding the k-th largest by bisection. */
SHARED_FUNCTION int32_t sampling_rank(float logit) {
    int32_t magnitude = (int32_t)(math_bits(logit) & 0x7FFFFFFF);
    return (math_bits(logit) >> 31) ? -magnitude : magnitude;
}

SHARED_FUNCTION float sampling_logit_of_rank(int32_t rank) {
    return math_from_bits(rank < 0 ? (uint32_t)-rank | 0x80000000U : (uint32_t)rank);
}

/* The generator has no state: a token's noise is a hash of the seed, the choice, the position and its id.
 * The two mixers are the finalisers of SplitMix64 and of MurmurHash3. */

SHARED_FUNCTION uint64_t sampling_mix_64(uint64_t bits) {
    bits += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

SHARED_FUNCTION uint32_t sampling_mix_32(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
    return bits ^ (bits >> 16);
}

SHARED_FUNCTION uint64_t sampling_key(uint64_t seed, int32_t choice, int32_t position) {
    uint64_t place = ((uint64_t)(uint32_t)choice << 32) | (uint32_t)position;
    return sampling_mix_64(sampling_mix_64(seed) ^ place);
}

/* From 2^-32 to just under 1, and finest near 0, where the values that let unlikely tokens win are. */
SHARED_FUNCTION float sampling_uniform(uint64_t key, int32_t token) {
    uint32_t bits = sampling_mix_32((uint32_t)token ^ (uint32_t)key);
    bits = sampling_mix_32(bits + (uint32_t)(key >> 32));
    int32_t count = (int32_t)(bits >> 1);
    int32_t highest = 0x7FFFFF80; /* more would round up to 2^31 */
    return ((float)(count < highest ? count : highest) + 0.5F) * 0x1p-31F;
}

/* Gumbel noise. It is at most -log(uniform), so a token can only beat a sum `best` if its uniform is under
 * exp(score - best): for most tokens the logarithms need not be taken. */
SHARED_FUNCTION float sampling_gumbel(float uniform) {
    return -math_log(-math_log_complement(uniform));
}
