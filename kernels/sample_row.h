/* A sampler's input and result, for one row. kernels/sampling.h has the rules. */
#pragma once

#include <stdint.h>

enum {
    MAX_TOP_LOGPROBS = 20,
    NO_LOGPROBS = -1
};

struct sampling {
    float temperature; /* 0 is greedy */
    float top_p;       /* 1 is off */
    float min_p;       /* 0 is off */
    int32_t top_k;     /* 0 is off */
    float repetition_penalty;
    float presence_penalty;
    float frequency_penalty;
    int32_t top_logprobs; /* NO_LOGPROBS, or how many alternatives to report beside the token's own */
    uint64_t seed;
};

/* One token's logit bias, and what its penalties depend on. */
struct token_adjustment {
    int32_t token;
    float bias;
    int32_t output_count; /* how often the answer has it so far */
    int32_t in_prompt;    /* 0 or 1 */
};

struct sample_row {
    struct sampling sampling;
    int32_t choice;
    int32_t position;                           /* of the token to sample, in its sequence */
    const uint32_t *allowed;                    /* bit t % 32 of word t / 32 for token t; NULL allows all */
    const struct token_adjustment *adjustments; /* each token at most once, in any order */
    int32_t adjustment_count;
    int32_t logits_shift; /* row i reads row i + logits_shift of the logits */
    /* Only with log-probabilities, no mask, and no adjustment but of the token that is sampled. 0 or 1. */
    int32_t wants_rank;
};

struct token_logprob {
    int32_t token;
    float logprob;
};

/* Log-probabilities are filled only as far as `top_logprobs` asks, and the vocabulary goes. */
struct sample_result {
    struct token_logprob sampled; /* the token is -1 if a logit is NaN or +inf, or all are masked */
    struct token_logprob top[MAX_TOP_LOGPROBS]; /* likeliest first; ties go to the lower id */
    int32_t rank; /* if it is wanted: 1, and 1 more for each raw logit above the sampled token's */
};
