#include "tests/support/sorting_sampler.h"

#include "base/memory.h"
#include "kernels/sampling.h"

struct candidate {
    int32_t token;
    float logit;
    float score;
};

static int likeliest_first(const void *left_candidate, const void *right_candidate) {
    const struct candidate *left = left_candidate;
    const struct candidate *right = right_candidate;
    if (left->logit != right->logit) {
        return left->logit > right->logit ? -1 : 1;
    }
    return left->token - right->token;
}

static struct candidate *sorted(const float *logits, int count, const struct sample_row *row) {
    struct candidate *candidates = memory_new(count, sizeof *candidates);
    for (int token = 0; token < count; token++) {
        candidates[token] =
            (struct candidate){token, sampling_allows(row->allowed, token) ? logits[token] : -INFINITY};
    }
    for (int i = 0; i < row->adjustment_count; i++) {
        float *logit = &candidates[row->adjustments[i].token].logit;
        *logit = sampling_adjust(*logit, &row->sampling, &row->adjustments[i]);
    }
    qsort(candidates, count, sizeof *candidates, likeliest_first);
    return candidates;
}

static int with_ties(const struct candidate *candidates, int kept, int count) {
    while (kept < count && candidates[kept].logit == candidates[kept - 1].logit) {
        kept++;
    }
    return kept;
}

/* Returns how many are left. */
static int filter(const struct candidate *candidates, int count, const struct sampling *sampling) {
    while (candidates[count - 1].score < sampling_lowest_score(sampling)) {
        count--;
    }
    if (sampling->top_k > 0) {
        count = with_ties(candidates, MIN(sampling->top_k, count), count);
    }
    if (sampling->top_p >= 1) {
        return count;
    }
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        total += sampling_mass(math_exp(candidates[i].score));
    }
    int kept = 0;
    for (int64_t mass = 0; mass < sampling_mass_limit(sampling, total); kept++) {
        mass += sampling_mass(math_exp(candidates[kept].score));
    }
    return with_ties(candidates, kept, count);
}

static int32_t sample_token(struct candidate *candidates, int count, const struct sample_row *row) {
    const struct sampling *sampling = &row->sampling;
    int32_t winner = candidates[0].token;
    if (sampling_is_greedy(sampling)) {
        return winner;
    }
    for (int i = 0; i < count; i++) {
        candidates[i].score =
            sampling_score(candidates[i].logit, candidates[0].logit, sampling_inverse_temperature(sampling));
    }
    uint64_t key = sampling_key(sampling->seed, row->choice, row->position);
    float best = -INFINITY;
    for (int i = filter(candidates, count, sampling) - 1; i >= 0; i--) {
        int32_t token = candidates[i].token;
        float sum = candidates[i].score + sampling_gumbel(sampling_uniform(key, token));
        if (sum > best || (sum == best && token < winner)) {
            best = sum;
            winner = token;
        }
    }
    return winner;
}

struct sample_result sorting_sampler_run(const float *logits, int count, const struct sample_row *row) {
    struct candidate *candidates = sorted(logits, count, row);
    int32_t token = sample_token(candidates, count, row);
    free(candidates);

    struct candidate *raw = sorted(logits, count, &(struct sample_row){0});
    double total = 0;
    for (int i = 0; i < count; i++) {
        total += exp((double)raw[i].logit - raw[0].logit);
    }
    double log_total = raw[0].logit + log(total);
    struct sample_result result = {.sampled = {token, (float)(logits[token] - log_total)}};
    for (int i = 0; i < MIN(row->sampling.top_logprobs, count); i++) {
        result.top[i] = (struct token_logprob){raw[i].token, (float)(raw[i].logit - log_total)};
    }
    free(raw);
    return result;
}
