/* The reductions of kernels/sampling.h. A row is cut into slices, with a block for each:
 *
 *     scan                        the raw logits' maximum, sum of exponentials and top tokens; then masks and
 *                                 adjustments
 *     radix_count, radix_select   four times for top_k, four for top_p: 8 bits of the lowest logit kept
 *     gumbel                      each slice's best score plus Gumbel noise
 *     finish                      the best of the slices, and log-probabilities
 *
 * A greedy row needs only the first and the last. */
#pragma once

#include "kernels/cuda/thread_block.cuh"

constexpr int SAMPLER_THREADS = 256;
constexpr int TOKENS_PER_THREAD = 8;
constexpr int SLICE_TOKENS = SAMPLER_THREADS * TOKENS_PER_THREAD;
constexpr int DIGIT_BITS = 8;
constexpr int DIGITS = 1 << DIGIT_BITS;
constexpr int FIRST_SHIFT = 32 - DIGIT_BITS;

enum filter {
    FILTER_TOP_K,
    FILTER_TOP_P
};

/* A value's key, then a token: the larger value wins, and then the lower id. 0 is none. */
typedef uint64_t candidate;

struct request {
    struct sampling sampling;
    uint64_t key;
    const uint32_t *allowed;
    const token_adjustment *adjustments;
    float *raw_logits; /* that the adjustments replaced */
    int adjustment_count;
    int logits_shift;
    bool filters[2];
    bool wants_rank;
};

struct slice {
    candidate raw_top; /* infinite if a logit is NaN or +inf */
    candidate top;
    candidate winner;
    float raw_mass;
    candidate likeliest[MAX_TOP_LOGPROBS];
    uint64_t weights[DIGITS];
};

/* A filter keeps a token if the tokens with larger logits weigh less than a limit. */
struct selection {
    uint32_t floors[2]; /* by filter: the lowest key that it keeps, or that key's first digits */
    uint64_t room;      /* the limit, less the weight above those digits */
};

/* Unsigned, and in the order of the values. */
DEVICE_FUNCTION uint32_t key_of(float value) {
    return (uint32_t)sampling_rank(value) ^ 0x80000000U;
}

DEVICE_FUNCTION candidate candidate_of(float value, int token) {
    return value == -INFINITY ? 0 : (uint64_t)key_of(value) << 32 | (uint32_t)~token;
}

DEVICE_FUNCTION float value_of(candidate who) {
    return who == 0 ? -INFINITY : sampling_logit_of_rank((int32_t)((uint32_t)(who >> 32) ^ 0x80000000U));
}

DEVICE_FUNCTION int token_of(candidate who) {
    return (int32_t) ~(uint32_t)who;
}

/* A block has row blockIdx.x, and slice blockIdx.y. */
struct sampling_rows {
    static constexpr int THREADS = SAMPLER_THREADS;

    float *all_logits;
    const request *requests;
    slice *all_slices;
    selection *selections;
    sample_result *results;
    int vocabulary;
    int stride;
    int slice_count;

    DEVICE_FUNCTION float *logits() const {
        return all_logits + ((ptrdiff_t)blockIdx.x + requests[blockIdx.x].logits_shift) * stride;
    }

    DEVICE_FUNCTION slice *slices() const {
        return all_slices + (size_t)blockIdx.x * slice_count;
    }

    static DEVICE_FUNCTION int token_at(int i) {
        return blockIdx.y * SLICE_TOKENS + i * THREADS + threadIdx.x;
    }

    DEVICE_FUNCTION void load(float (&values)[TOKENS_PER_THREAD]) const {
        UNROLLED
        for (int i = 0; i < TOKENS_PER_THREAD; i++) {
            values[i] = token_at(i) < vocabulary ? logits()[token_at(i)] : -INFINITY;
        }
    }

    /* Each warp finds it by itself. */
    DEVICE_FUNCTION candidate best_of_slices(candidate slice::*member) const {
        candidate best = 0;
        for (int i = threadIdx.x % WARP; i < slice_count; i += WARP) {
            best = MAX(best, slices()[i].*member);
        }
        UNROLLED
        for (int mask = WARP / 2; mask > 0; mask /= 2) {
            candidate other = exchange(best, mask);
            best = MAX(best, other);
        }
        return best;
    }
};

struct scan_kernel : sampling_rows {
    using shared = reducer<THREADS>;

    static DEVICE_FUNCTION candidate best_under(const float (&values)[TOKENS_PER_THREAD], candidate limit) {
        candidate best = 0;
        UNROLLED
        for (int i = 0; i < TOKENS_PER_THREAD; i++) {
            candidate who = candidate_of(sampling_is_valid(values[i]) ? values[i] : INFINITY, token_at(i));
            best = who < limit ? MAX(best, who) : best;
        }
        return shared_memory<shared>().largest(best);
    }

    DEVICE_FUNCTION void scan_raw(slice &mine, const float (&values)[TOKENS_PER_THREAD], candidate top,
                                  int alternatives) const {
        float mass = 0;
        UNROLLED
        for (int i = 0; i < TOKENS_PER_THREAD; i++) {
            mass += values[i] == -INFINITY ? 0 : math_exp(values[i] - value_of(top));
        }
        mass = shared_memory<shared>().sum(mass);
        if (threadIdx.x == 0) {
            mine.raw_mass = mass;
        }
        candidate next = UINT64_MAX;
        for (int place = 0; place < alternatives; place++) {
            next = best_under(values, next);
            if (threadIdx.x == 0) {
                mine.likeliest[place] = next;
            }
        }
    }

    /* Every thread has loaded its raw logits: a reduction lies between. */
    DEVICE_FUNCTION void adjust(float (&values)[TOKENS_PER_THREAD], const request &row) const {
        for (int i = threadIdx.x; i < row.adjustment_count; i += THREADS) {
            int token = row.adjustments[i].token;
            if (token / SLICE_TOKENS == (int)blockIdx.y) {
                row.raw_logits[i] = logits()[token];
                logits()[token] = sampling_adjust(logits()[token], &row.sampling, &row.adjustments[i]);
            }
        }
        __syncthreads();
        load(values);
        UNROLLED
        for (int i = 0; i < TOKENS_PER_THREAD; i++) {
            if (token_at(i) < vocabulary && !sampling_allows(row.allowed, token_at(i))) {
                values[i] = -INFINITY;
                logits()[token_at(i)] = -INFINITY;
            }
        }
    }

    DEVICE_FUNCTION void run() const {
        const request &row = requests[blockIdx.x];
        slice &mine = slices()[blockIdx.y];
        float values[TOKENS_PER_THREAD];
        load(values);
        candidate raw_top = best_under(values, UINT64_MAX);
        if (row.sampling.top_logprobs != NO_LOGPROBS) {
            scan_raw(mine, values, raw_top, row.sampling.top_logprobs);
        }
        candidate top = raw_top;
        if (row.allowed || row.adjustment_count > 0) {
            adjust(values, row);
            top = best_under(values, UINT64_MAX);
        }
        if (threadIdx.x == 0) {
            mine.raw_top = raw_top;
            mine.top = top;
        }
    }
};

/* The tokens that min_p and the filters before `next_filter` keep. */
struct kept_tokens {
    float top;
    float inverse_temperature;
    float lowest_score;
    uint32_t floor = 0;

    DEVICE_FUNCTION kept_tokens(const sampling_rows &rows, int next_filter) {
        const request &row = rows.requests[blockIdx.x];
        top = value_of(rows.best_of_slices(&slice::top));
        inverse_temperature = sampling_inverse_temperature(&row.sampling);
        lowest_score = sampling_lowest_score(&row.sampling);
        for (int earlier = 0; earlier < next_filter; earlier++) {
            floor = row.filters[earlier] ? MAX(floor, rows.selections[blockIdx.x].floors[earlier]) : floor;
        }
    }

    DEVICE_FUNCTION float score(float logit) const {
        return sampling_score(logit, top, inverse_temperature);
    }

    DEVICE_FUNCTION bool has(float logit) const {
        return score(logit) >= lowest_score && key_of(logit) >= floor;
    }
};

/* Sums the weights of a slice's tokens by their next digit. */
struct radix_count_kernel : sampling_rows {
    /* Shared memory adds only 32 bits at once, so weights are added in halves. */
    static constexpr int LOW_BITS = 15;
    static_assert(DIGITS == THREADS && SLICE_TOKENS <= 1 << 16);

    struct shared {
        uint32_t low[DIGITS];
        uint32_t high[DIGITS];
    };

    enum filter filter;
    int shift;

    DEVICE_FUNCTION void run() const {
        if (!requests[blockIdx.x].filters[filter]) {
            return;
        }
        shared &sums = shared_memory<shared>();
        kept_tokens kept(*this, filter);
        uint32_t known = shift == FIRST_SHIFT ? 0 : selections[blockIdx.x].floors[filter] >> shift;
        float values[TOKENS_PER_THREAD];
        load(values);
        sums.low[threadIdx.x] = 0;
        sums.high[threadIdx.x] = 0;
        __syncthreads();
        UNROLLED
        for (int i = 0; i < TOKENS_PER_THREAD; i++) {
            uint32_t digit = (key_of(values[i]) >> shift) ^ known;
            if (digit < DIGITS && kept.has(values[i])) {
                uint32_t weight = filter == FILTER_TOP_K ? 1 : sampling_mass(math_exp(kept.score(values[i])));
                atomicAdd(&sums.low[digit], weight & ((1 << LOW_BITS) - 1));
                if (weight >> LOW_BITS) {
                    atomicAdd(&sums.high[digit], weight >> LOW_BITS);
                }
            }
        }
        __syncthreads();
        slices()[blockIdx.y].weights[threadIdx.x] =
            ((uint64_t)sums.high[threadIdx.x] << LOW_BITS) + sums.low[threadIdx.x];
    }
};

/* A block for each row, and a thread for each digit. The lowest digit that is kept is the floor's next. */
struct radix_select_kernel : sampling_rows {
    struct shared {
        uint64_t weights[DIGITS];
    };

    enum filter filter;
    int shift;

    DEVICE_FUNCTION void run() const {
        const request &row = requests[blockIdx.x];
        if (!row.filters[filter]) {
            return;
        }
        uint64_t(&weights)[DIGITS] = shared_memory<shared>().weights;
        selection &found = selections[blockIdx.x];
        uint32_t digit = threadIdx.x;
        uint64_t room = found.room;
        uint64_t own = 0;
        for (int i = 0; i < slice_count; i++) {
            own += slices()[i].weights[digit];
        }
        weights[digit] = own;
        __syncthreads();
        uint64_t total = 0;
        uint64_t above = 0;
        for (uint32_t other = 0; other < DIGITS; other++) {
            total += weights[other];
            above += other > digit ? weights[other] : 0;
        }
        if (shift == FIRST_SHIFT) {
            room = filter == FILTER_TOP_K ? row.sampling.top_k : sampling_mass_limit(&row.sampling, total);
        }
        if (above < room && (digit == 0 || above + own >= room)) {
            found.floors[filter] = (shift == FIRST_SHIFT ? 0 : found.floors[filter]) | digit << shift;
            found.room = room - above;
        }
    }
};

struct gumbel_kernel : sampling_rows {
    using shared = reducer<THREADS>;

    DEVICE_FUNCTION void run() const {
        const request &row = requests[blockIdx.x];
        if (sampling_is_greedy(&row.sampling)) {
            return;
        }
        kept_tokens kept(*this, FILTER_TOP_P + 1);
        float values[TOKENS_PER_THREAD];
        load(values);
        candidate best = 0;
        UNROLLED
        for (int i = 0; i < TOKENS_PER_THREAD; i++) {
            if (kept.has(values[i])) {
                float noise = sampling_gumbel(sampling_uniform(row.key, token_at(i)));
                candidate who = candidate_of(kept.score(values[i]) + noise, token_at(i));
                best = MAX(best, who);
            }
        }
        best = shared_memory<shared>().largest(best);
        if (threadIdx.x == 0) {
            slices()[blockIdx.y].winner = best;
        }
    }
};

/* A block for each row. */
struct finish_kernel : sampling_rows {
    using shared = reducer<THREADS>;

    DEVICE_FUNCTION float raw_logit(const request &row, int token) const {
        candidate replaced = 0;
        for (int i = threadIdx.x; i < row.adjustment_count; i += THREADS) {
            replaced = row.adjustments[i].token == token ? candidate_of(row.raw_logits[i], token) : replaced;
        }
        replaced = shared_memory<shared>().largest(replaced);
        return replaced ? value_of(replaced) : logits()[token];
    }

    DEVICE_FUNCTION candidate likeliest_under(candidate limit, int alternatives) const {
        candidate best = 0;
        for (int i = threadIdx.x; i < slice_count * alternatives; i += THREADS) {
            candidate who = slices()[i / alternatives].likeliest[i % alternatives];
            best = who < limit ? MAX(best, who) : best;
        }
        return shared_memory<shared>().largest(best);
    }

    /* No other logit of the row was masked or adjusted. A float counts exactly up to 2^24. */
    DEVICE_FUNCTION int rank_of(int token, float raw) const {
        float above = 0;
        for (int other = threadIdx.x; other < vocabulary; other += THREADS) {
            above += other != token && logits()[other] > raw;
        }
        return 1 + (int)shared_memory<shared>().sum(above);
    }

    DEVICE_FUNCTION void report_logprobs(const request &row, int token, float raw_top) const {
        sample_result &result = results[blockIdx.x];
        float mass = 0;
        for (int i = threadIdx.x; i < slice_count; i += THREADS) {
            mass += slices()[i].raw_mass * math_exp(value_of(slices()[i].raw_top) - raw_top);
        }
        mass = shared_memory<shared>().sum(mass);
        float raw = raw_logit(row, token);
        int rank = row.wants_rank ? rank_of(token, raw) : 0;
        if (threadIdx.x == 0) {
            result.sampled.logprob = sampling_logprob(raw, raw_top, mass);
            result.rank = rank;
        }
        candidate next = UINT64_MAX;
        for (int place = 0; place < row.sampling.top_logprobs; place++) {
            next = likeliest_under(next, row.sampling.top_logprobs);
            if (threadIdx.x == 0) {
                result.top[place] = {token_of(next), sampling_logprob(value_of(next), raw_top, mass)};
            }
        }
    }

    DEVICE_FUNCTION void run() const {
        const request &row = requests[blockIdx.x];
        float raw_top = value_of(best_of_slices(&slice::raw_top));
        candidate winner = best_of_slices(sampling_is_greedy(&row.sampling) ? &slice::top : &slice::winner);
        int token = sampling_is_valid(raw_top) ? token_of(winner) : -1;
        if (threadIdx.x == 0) {
            results[blockIdx.x].sampled = {token, 0};
        }
        if (token >= 0 && row.sampling.top_logprobs != NO_LOGPROBS) {
            report_logprobs(row, token, raw_top);
        }
    }
};
