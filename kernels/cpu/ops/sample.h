/* The reductions of kernels/sampling.h, for one row. Each is a pass over whole vectors of logits, the last
 * of them padded with -infinity. */
#pragma once

#include "kernels/cpu/layout.h"
#include "kernels/cpu/vector/vec_math.h"
#include "kernels/sampling.h"

/* Covers the rounding in the test that spares a token its noise. */
#define NOISE_MARGIN 0.001F

enum {
    SHORTLIST = 1024
};

struct logits {
    float *values;
    int count;
    float top;
};

/* The tokens that can still be picked: those whose logit is above `floor`, and whose score min_p keeps. */
struct candidates {
    struct logits logits;
    float inverse_temperature;
    float lowest_score;
    float floor;
};

/* False if a logit is NaN or +inf, or all are masked. */
static bool find_top(struct logits *logits) {
    vec top = vec_all(-INFINITY);
    unsigned valid = ALL_LANES;
    for (int i = 0; i < logits->count; i += LANES) {
        vec values = vec_load(logits->values + i);
        valid &= vec_less(values, vec_all(INFINITY));
        top = vec_max(top, values);
    }
    logits->top = vec_largest(top);
    return valid == ALL_LANES && logits->top > -INFINITY;
}

static int first_at_top(const struct logits *logits) {
    for (int i = 0;; i += LANES) {
        unsigned at_top = vec_less(vec_load(logits->values + i), vec_all(logits->top)) ^ ALL_LANES;
        if (at_top) {
            return i + __builtin_ctz(at_top);
        }
    }
}

static void mask_and_adjust(float *out, const struct logits *raw, const struct sample_row *row) {
    for (int i = 0; i < raw->count; i += LANES) {
        unsigned allowed = row->allowed ? row->allowed[i / 32] >> (i % 32) : ALL_LANES;
        vec_store(out + i, vec_select(allowed, vec_load(raw->values + i), vec_all(-INFINITY)));
    }
    for (int i = 0; i < row->adjustment_count; i++) {
        const struct token_adjustment *adjustment = &row->adjustments[i];
        out[adjustment->token] = sampling_adjust(out[adjustment->token], &row->sampling, adjustment);
    }
}

static int count_above(const struct logits *logits, float floor) {
    int count = 0;
    for (int i = 0; i < logits->count; i++) {
        count += logits->values[i] > floor;
    }
    return count;
}

/* The logits above this are the k largest and their equals. */
static float bisect_floor(const struct logits *logits, int k) {
    int64_t low = sampling_rank(-INFINITY);
    int64_t high = sampling_rank(logits->top);
    while (high - low > 1) {
        int32_t middle = (int32_t)(low + (high - low) / 2);
        int above = count_above(logits, sampling_logit_of_rank(middle));
        if (above == k) {
            return sampling_logit_of_rank(middle);
        }
        if (above > k) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return sampling_logit_of_rank((int32_t)low);
}

/* The largest of every SHORTLIST-th logit. */
static void find_strided_maxima(float *maxima, const struct logits *logits) {
    memcpy(maxima, logits->values, SHORTLIST * sizeof *maxima);
    for (int i = SHORTLIST; i < logits->count; i += LANES) {
        float *maximum = maxima + i % SHORTLIST;
        vec_store(maximum, vec_max(vec_load(maximum), vec_load(logits->values + i)));
    }
}

/* False if more than SHORTLIST logits are above the floor. */
static bool gather_above(struct logits *list, const struct logits *logits, float floor) {
    list->count = 0;
    for (int i = 0; i < logits->count; i += LANES) {
        unsigned above = vec_less(vec_all(floor), vec_load(logits->values + i));
        for (; above; above &= above - 1) {
            if (list->count == SHORTLIST) {
                return false;
            }
            list->values[list->count++] = logits->values[i + __builtin_ctz(above)];
        }
    }
    return true;
}

/* The floor of the strided maxima leaves little more than k logits, which spares the bisection all the
 * others. */
static float top_k_floor(const struct logits *logits, int k) {
    if (logits->count <= SHORTLIST || k > SHORTLIST / 2) {
        return bisect_floor(logits, k);
    }
    float values[SHORTLIST];
    struct logits list = {values, SHORTLIST, logits->top};
    find_strided_maxima(values, logits);
    float rough = bisect_floor(&list, k);
    float fine = bisect_floor(gather_above(&list, logits, rough) ? &list : logits, k);
    return MAX(rough, fine);
}

/* Gives the scores of 16 tokens from `first`, and returns which of them are candidates. */
ALWAYS_INLINE unsigned candidates_scores(vec *scores, const struct candidates *candidates, int first) {
    vec values = vec_load(candidates->logits.values + first);
    *scores =
        vec_mul(vec_sub(values, vec_all(candidates->logits.top)), vec_all(candidates->inverse_temperature));
    return vec_less(vec_all(candidates->floor), values) &
           ~vec_less(*scores, vec_all(candidates->lowest_score));
}

static int64_t candidates_mass(const struct candidates *candidates) {
    int64_t masses[LANES] = {0};
    for (int first = 0; first < candidates->logits.count; first += LANES) {
        vec scores;
        unsigned members = candidates_scores(&scores, candidates, first);
        if (members) {
            float weights[LANES];
            vec_store(weights, vec_select(members, vec_exp(scores), vec_all(0)));
            VECTORISED
            for (int i = 0; i < LANES; i++) {
                masses[i] += sampling_mass(weights[i]);
            }
        }
    }
    int64_t total = 0;
    for (int i = 0; i < LANES; i++) {
        total += masses[i];
    }
    return total;
}

static int candidates_winner(const struct candidates *candidates, uint64_t key) {
    int winner = first_at_top(&candidates->logits);
    float best = sampling_gumbel(sampling_uniform(key, winner));
    for (int first = 0; first < candidates->logits.count; first += LANES) {
        vec scores;
        unsigned contenders = candidates_scores(&scores, candidates, first);
        vec leads = vec_sub(scores, vec_all(best - NOISE_MARGIN));
        contenders &= vec_less(vec_all(-SAMPLING_NOISE_BOUND), leads);
        if (!contenders) {
            continue;
        }
        float uniforms[LANES];
        VECTORISED
        for (int i = 0; i < LANES; i++) {
            uniforms[i] = sampling_uniform(key, first + i);
        }
        for (contenders &= vec_less(vec_load(uniforms), vec_exp(leads)); contenders;
             contenders &= contenders - 1) {
            int token = first + __builtin_ctz(contenders);
            float score = sampling_score(candidates->logits.values[token], candidates->logits.top,
                                         candidates->inverse_temperature);
            float sum = score + sampling_gumbel(uniforms[token - first]);
            if (sum > best || (sum == best && token < winner)) {
                best = sum;
                winner = token;
            }
        }
    }
    return winner;
}

static int sample_token(const struct logits *logits, const struct sample_row *row) {
    const struct sampling *sampling = &row->sampling;
    if (sampling_is_greedy(sampling)) {
        return first_at_top(logits);
    }
    bool has_top_k = sampling->top_k > 0 && sampling->top_k < logits->count;
    struct candidates candidates = {.logits = *logits,
                                    .inverse_temperature = sampling_inverse_temperature(sampling),
                                    .lowest_score = sampling_lowest_score(sampling),
                                    .floor = has_top_k ? top_k_floor(logits, sampling->top_k) : -INFINITY};
    uint64_t key = sampling_key(sampling->seed, row->choice, row->position);
    if (sampling->top_p >= 1) {
        return candidates_winner(&candidates, key);
    }
    /* A winner that top_p refuses takes half of the candidates' mass out with it, on average. */
    int64_t mass_limit = sampling_mass_limit(sampling, candidates_mass(&candidates));
    int winner;
    do {
        winner = candidates_winner(&candidates, key);
        candidates.floor = logits->values[winner];
    } while (candidates_mass(&candidates) >= mass_limit);
    return winner;
}

/* Leaves raw logits where the log-probabilities go. */
static void find_likeliest(struct token_logprob *likeliest, int wanted, const struct logits *raw) {
    for (int i = 0; i < wanted; i++) {
        likeliest[i] = (struct token_logprob){-1, -INFINITY};
    }
    for (int first = 0; wanted > 0 && first < raw->count; first += LANES) {
        unsigned better = vec_less(vec_all(likeliest[wanted - 1].logprob), vec_load(raw->values + first));
        for (; better; better &= better - 1) {
            int token = first + __builtin_ctz(better);
            struct token_logprob entry = {token, raw->values[token]};
            int place = wanted;
            while (place > 0 && likeliest[place - 1].logprob < entry.logprob) {
                place--;
            }
            if (place < wanted) {
                memmove(&likeliest[place + 1], &likeliest[place], (wanted - 1 - place) * sizeof entry);
                likeliest[place] = entry;
            }
        }
    }
}

static void report_logprobs(struct sample_result *result, const struct logits *raw, int alternatives) {
    vec totals = vec_all(0);
    for (int i = 0; i < raw->count; i += LANES) {
        totals = vec_add(totals, vec_exp(vec_sub(vec_load(raw->values + i), vec_all(raw->top))));
    }
    float total = vec_sum(totals);
    result->sampled.logprob = sampling_logprob(raw->values[result->sampled.token], raw->top, total);
    find_likeliest(result->top, alternatives, raw);
    for (int i = 0; i < alternatives; i++) {
        result->top[i].logprob = sampling_logprob(result->top[i].logprob, raw->top, total);
    }
}

static void sample(struct sample_result *result, float *values, float *scratch, int count,
                   const struct sample_row *row) {
    *result = (struct sample_result){.sampled.token = -1};
    for (int i = count; i % LANES != 0; i++) {
        values[i] = -INFINITY;
    }
    struct logits raw = {values, count};
    if (!find_top(&raw)) {
        return;
    }
    struct logits adjusted = raw;
    if (row->allowed || row->adjustment_count > 0) {
        adjusted.values = scratch;
        mask_and_adjust(scratch, &raw, row);
        if (!find_top(&adjusted)) {
            return;
        }
    }
    result->sampled.token = sample_token(&adjusted, row);
    if (row->sampling.top_logprobs != NO_LOGPROBS) {
        report_logprobs(result, &raw, row->sampling.top_logprobs);
    }
    if (row->wants_rank) {
        result->rank = 1 + count_above(&raw, values[result->sampled.token]);
    }
}
