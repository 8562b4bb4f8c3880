#include <float.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "tests/support/backend_rig.h"
#include "tests/support/sorting_sampler.h"

enum {
    ROWS = 64,
    FEW_TOKENS = 4,
    MOST_ADJUSTMENTS = 8
};

struct sampler {
    struct backend_rig rig;
    int vocabulary;
    struct activation *logits;
};

static const struct sampling NEUTRAL = {
    .temperature = 1, .top_p = 1, .repetition_penalty = 1, .top_logprobs = NO_LOGPROBS};

static struct sampler sampler_open(const struct subject *subject, int vocabulary) {
    struct sampler sampler = {backend_rig_open(subject, vocabulary), vocabulary};
    backend_rig_reserve(&sampler.rig, ROWS, ROWS, 1);
    sampler.logits = backend_rig_activation(&sampler.rig, EXTENT_OUTPUTS, vocabulary, PRECISION_F32);
    return sampler;
}

/* Every row has the same logits. */
static void sample(struct sampler *sampler, struct sample_result *results, const float *logits,
                   const struct sample_row *rows, int row_count) {
    struct backend_rig *rig = &sampler->rig;
    float *repeated = memory_new((size_t)row_count * sampler->vocabulary, sizeof *repeated);
    for (int row = 0; row < row_count; row++) {
        memcpy(repeated + (size_t)row * sampler->vocabulary, logits, sampler->vocabulary * sizeof *logits);
    }
    rig->ops->write(rig->backend, sampler->logits, repeated, row_count);
    free(repeated);
    rig->ops->submit_sample(rig->backend, sampler->logits, rows, row_count);
    struct error error;
    assert_true(rig->ops->wait(rig->backend, results, &error));
    for (int row = 0; row < row_count; row++) {
        rig->hash =
            backend_rig_mix(rig->hash, &results[row].sampled.token, sizeof results[row].sampled.token);
    }
}

/* A top_p or repetition_penalty left at 0 is neutral here. */
static const struct worked_case {
    const char *name;
    float logits[FEW_TOKENS];
    const char *sampled; /* every token that comes out; "-" for a failed sample */
    struct sampling sampling;
    struct token_adjustment adjustment;
    uint32_t refused;
} WORKED_CASES[] = {
    {"greedy ties go to the lowest id", {1, 3, 3, 2}, "1"},
    {"both zeros tie", {-1, -0.0F, 0, -2}, "12", {.temperature = 1, .top_k = 1}},
    {"a bias does not lift a mask", {1, 3, 2, 0}, "2", .adjustment = {1, 100}, .refused = 2},
    {"the bias precedes the penalty", {0, 3, 0, 0}, "1", {.repetition_penalty = 2}, {0, 5, 0, 1}},
    {"repetition multiplies a negative logit", {-2, -3, -9, -9}, "1", {.repetition_penalty = 2}, {0, 0, 1}},
    {"repetition precedes presence",
     {8, 2.5F, 0, 0},
     "1",
     {.repetition_penalty = 2, .presence_penalty = 2},
     {0, 0, 1}},
    {"a bias alone is no repetition", {2, 2.5F, 0, 0}, "0", {.repetition_penalty = 2}, {0, 1}},
    {"frequency counts", {5, 2.5F, 0, 0}, "1", {.frequency_penalty = 1}, {0, 0, 3}},
    {"presence does not count", {5, 2.5F, 0, 0}, "0", {.presence_penalty = 1}, {0, 0, 3}},
    {"the prompt has no presence",
     {3, 2.5F, 0, 0},
     "0",
     {.presence_penalty = 2, .frequency_penalty = 2},
     {0, 0, 0, 1}},
    {"top_k keeps ties", {1, 1.5F, 1, 0.9F}, "012", {.temperature = 1, .top_k = 2}},
    {"top_k may exceed what is allowed", {1, 1, 1, 1}, "03", {.temperature = 1, .top_k = 3}, .refused = 6},
    {"top_p keeps the token that crosses it", {0.3F, 0.2F, 0.1F, 0}, "01", {.temperature = 1, .top_p = 0.5F}},
    {"top_p is of what top_k left",
     {0.3F, 0.2F, 0.1F, 0},
     "0",
     {.temperature = 1, .top_p = 0.5F, .top_k = 2}},
    {"top_p keeps one", {0, 0.1F, 0, 0}, "1", {.temperature = 1, .top_p = 1e-30F}},
    {"min_p follows the temperature", {0, -1, -2, -3}, "01", {.temperature = 2, .min_p = 0.5F}},
    {"min_p of 1 keeps the likeliest", {1, 0.99F, 1, 0}, "02", {.temperature = 1, .min_p = 1}},
    {"a tiny temperature", {30, 30.00001F, -30, 0}, "1", {.temperature = 2e-38F}},
    {"a denormal temperature", {30, 30.00001F, -30, 0}, "1", {.temperature = 1e-44F}},
    {"a huge temperature", {30, -30, 0, 0}, "012", {.temperature = FLT_MAX}, .refused = 8},
    {"a tiny penalty", {1e9F, 2e9F, 0, 0}, "0", {.temperature = 1, .repetition_penalty = 1e-44F}, {0, 0, 1}},
    {"a huge penalty is no mask",
     {-1e9F, 0, 0, 0},
     "0",
     {.temperature = 1, .repetition_penalty = FLT_MAX},
     {0, 0, 1},
     14},
    {"all masked", {1, 2, 3, 4}, "-", .refused = 15},
    {"NaN", {1, 2, NAN, 4}, "-", {.temperature = 1}},
    {"infinity", {1, INFINITY, 3, 4}, "-"},
};

static void check_worked_case(struct sampler *sampler, const struct worked_case *worked) {
    uint32_t allowed = ~worked->refused;
    struct sample_row rows[ROWS];
    for (int row = 0; row < ROWS; row++) {
        rows[row] = (struct sample_row){worked->sampling, 0, row, &allowed, &worked->adjustment, 1};
        struct sampling *sampling = &rows[row].sampling;
        sampling->top_p = sampling->top_p > 0 ? sampling->top_p : 1;
        sampling->repetition_penalty = sampling->repetition_penalty > 0 ? sampling->repetition_penalty : 1;
    }
    struct sample_result results[ROWS];
    sample(sampler, results, worked->logits, rows, ROWS);
    char sampled[FEW_TOKENS + 2] = "";
    for (int token = -1; token < FEW_TOKENS; token++) {
        for (int row = 0; row < ROWS; row++) {
            if (results[row].sampled.token == token) {
                sampled[strlen(sampled)] = "-0123"[token + 1];
                break;
            }
        }
    }
    if (strcmp(sampled, worked->sampled) != 0) {
        fail_msg("%s: drew %s, not %s", worked->name, sampled, worked->sampled);
    }
}

#define ONE_OF(rig, ...)                                                                                     \
    ((const float[]){__VA_ARGS__})[backend_rig_random_below(rig, COUNT_OF(((const float[]){__VA_ARGS__})))]

static struct sample_row random_row(struct backend_rig *rig, int vocabulary, const uint32_t *allowed,
                                    struct token_adjustment *adjustments) {
    struct sample_row row = {.adjustments = adjustments};
    row.sampling.temperature = ONE_OF(rig, 0, 1e-5F, 0.7F, 1, 1, 2, 50);
    row.sampling.top_p = ONE_OF(rig, 1, 1, 0.999F, 0.9F, 0.3F, 0);
    row.sampling.min_p = ONE_OF(rig, 0, 0, 0, 0.001F, 0.2F);
    row.sampling.top_k = (int32_t)ONE_OF(rig, 0, 0, 0, 1, 5, 50, 1000);
    row.sampling.repetition_penalty = ONE_OF(rig, 1, 1.3F, 0.5F);
    row.sampling.presence_penalty = ONE_OF(rig, 0, 2, -2);
    row.sampling.frequency_penalty = ONE_OF(rig, 0, 0.5F);
    row.sampling.top_logprobs = (int32_t)ONE_OF(rig, NO_LOGPROBS, 0, 3, MAX_TOP_LOGPROBS);
    row.sampling.seed = rig->random;
    row.choice = backend_rig_random_below(rig, 4);
    row.position = backend_rig_random_below(rig, 100000);
    row.allowed = backend_rig_random_below(rig, 3) == 0 ? allowed : NULL;
    row.adjustment_count = backend_rig_random_below(rig, 2) * MIN(MOST_ADJUSTMENTS, vocabulary);
    for (int i = 0; i < row.adjustment_count; i++) {
        adjustments[i].token = (row.position + i) % vocabulary;
        adjustments[i].bias = ONE_OF(rig, 0, 3, -100);
        adjustments[i].output_count = backend_rig_random_below(rig, 3);
        adjustments[i].in_prompt = backend_rig_random_below(rig, 2);
    }
    return row;
}

static void compare_logprob(struct backend_rig *rig, struct token_logprob actual,
                            struct token_logprob expected) {
    assert_int_equal(actual.token, expected.token);
    assert_near(actual.logprob, expected.logprob, 2e-5);
    rig->hash = backend_rig_mix(rig->hash, &actual, sizeof actual);
}

/* As for a prompt's tokens. It adds nothing to the hash, since ranks decide no answer. */
static void check_ranks(struct sampler *sampler, const float *logits, int row_count) {
    struct sample_row rows[ROWS];
    struct token_adjustment biases[ROWS];
    for (int row = 0; row < row_count; row++) {
        biases[row] = (struct token_adjustment){.token = row * 997 % sampler->vocabulary, .bias = FLT_MAX};
        rows[row] = (struct sample_row){
            .sampling = {.top_p = 1}, .adjustments = &biases[row], .adjustment_count = 1, .wants_rank = 1};
    }
    struct sample_result results[ROWS];
    uint64_t hash = sampler->rig.hash;
    sample(sampler, results, logits, rows, row_count);
    sampler->rig.hash = hash;
    for (int row = 0; row < row_count; row++) {
        int rank = 1;
        for (int token = 0; token < sampler->vocabulary; token++) {
            rank += logits[token] > logits[biases[row].token];
        }
        assert_int_equal(results[row].sampled.token, biases[row].token);
        assert_int_equal(results[row].rank, rank);
    }
}

/* Logits are multiples of `spacing`: a wide one makes many ties. */
static uint64_t check_against_sorting(const struct subject *subject, int vocabulary, float spacing,
                                      int row_count) {
    struct sampler sampler = sampler_open(subject, vocabulary);
    struct backend_rig *rig = &sampler.rig;
    float *logits = backend_rig_random_values(rig, vocabulary, 1);
    uint32_t *allowed = memory_new((vocabulary + 31) / 32, sizeof *allowed);
    for (int token = 0; token < vocabulary; token++) {
        logits[token] = rintf(logits[token] * logits[token] * logits[token] * 12 / spacing) * spacing;
        allowed[token / 32] |= (uint32_t)(token == 0 || backend_rig_random_below(rig, 4) == 0)
                               << (token % 32);
    }
    struct sample_row rows[ROWS];
    struct token_adjustment adjustments[ROWS][MOST_ADJUSTMENTS];
    for (int row = 0; row < row_count; row++) {
        rows[row] = random_row(rig, vocabulary, allowed, adjustments[row]);
    }
    struct sample_result results[ROWS];
    sample(&sampler, results, logits, rows, row_count);
    for (int row = 0; row < row_count; row++) {
        struct sample_result expected = sorting_sampler_run(logits, vocabulary, &rows[row]);
        assert_int_equal(results[row].sampled.token, expected.sampled.token);
        if (rows[row].sampling.top_logprobs != NO_LOGPROBS) {
            compare_logprob(rig, results[row].sampled, expected.sampled);
        }
        for (int i = 0; i < MIN(rows[row].sampling.top_logprobs, vocabulary); i++) {
            compare_logprob(rig, results[row].top[i], expected.top[i]);
        }
    }
    check_ranks(&sampler, logits, row_count);
    free(logits);
    free(allowed);
    return backend_rig_close(rig);
}

uint64_t check_sampler(const struct subject *subject) {
    struct sampler sampler = sampler_open(subject, FEW_TOKENS);
    for (size_t i = 0; i < COUNT_OF(WORKED_CASES); i++) {
        check_worked_case(&sampler, &WORKED_CASES[i]);
    }
    /* Enough logits for top_k to sample up a shortlist, and then enough ties to overflow it. */
    check_against_sorting(subject, 2500, 0x1p-10F, ROWS);
    check_against_sorting(subject, 5000, 1, ROWS);
    return backend_rig_close(&sampler.rig) + check_against_sorting(subject, 1, 1, 8) +
           check_against_sorting(subject, 17, 1, ROWS) + check_against_sorting(subject, 267, 0.5F, ROWS) +
           check_against_sorting(subject, 1024, 0x1p-20F, ROWS) +
           check_against_sorting(subject, 70001, 0x1p-10F, 4);
}

uint64_t check_sampler_distribution(const struct subject *subject) {
    enum {
        TOKENS = 41,
        SAMPLES = 300 * ROWS
    };
    struct sampler sampler = sampler_open(subject, TOKENS);
    float *logits = backend_rig_random_values(&sampler.rig, TOKENS, 2);
    const float temperature = 0.8F;
    int counts[TOKENS] = {0};
    for (int first = 0; first < SAMPLES; first += ROWS) {
        struct sample_row rows[ROWS];
        struct sample_result results[ROWS];
        for (int row = 0; row < ROWS; row++) {
            /* Small neighbouring keys, as real jobs have. */
            rows[row] = (struct sample_row){NEUTRAL, .choice = row % 8, .position = first / ROWS};
            rows[row].sampling.seed = row / 8;
            rows[row].sampling.temperature = temperature;
        }
        sample(&sampler, results, logits, rows, ROWS);
        for (int row = 0; row < ROWS; row++) {
            counts[results[row].sampled.token]++;
        }
    }
    double total = 0;
    for (int token = 0; token < TOKENS; token++) {
        total += exp((double)logits[token] / temperature);
    }
    double chi_square = 0;
    for (int token = 0; token < TOKENS; token++) {
        double expected = SAMPLES * exp((double)logits[token] / temperature) / total;
        chi_square += pow(counts[token] - expected, 2) / expected;
    }
    /* With 40 degrees of freedom, chance falls outside 18 to 74 about twice in a thousand seeds. */
    assert_near(chi_square, 46, 28);
    free(logits);
    return backend_rig_close(&sampler.rig);
}
