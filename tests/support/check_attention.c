#include "base/memory.h"
#include "tests/support/attention_scene.h"

static const struct cast USUAL = {768,
                                  {{0, 506, 520},
                                   {512, 512, 518},
                                   {0, 0, 35},
                                   {256, 509, 515},
                                   {512, 512, 517},
                                   {0, 250, 259},
                                   {256, 256, 261}}};
static const struct cast SMALL = {512, {{0, 254, 259}, {256, 256, 258}, {0, 0, 5}, {0, 30, 35}}};
/* Chunks that fill several tiles of queries. */
static const struct cast CHUNKED = {512, {{0, 245, 268}, {256, 256, 258}, {0, 0, 19}}};
/* Windows that span several splits, and leave whole ones behind. */
static const struct cast LONG = {1536,
                                 {{0, 1277, 1285},
                                  {1280, 1280, 1283},
                                  {0, 0, 3},
                                  {256, 1030, 1033},
                                  {512, 1100, 1103},
                                  {0, 767, 772},
                                  {768, 768, 770}}};

static const struct attention_case PLAIN_CASES[] = {
    {{2, 2, 64, 32}, &USUAL},  {{3, 1, 64, 256}, &USUAL},  {{4, 1, 128, 64}, &USUAL},
    {{7, 1, 48, 16}, &USUAL},  {{16, 2, 16, 128}, &USUAL}, {{1, 1, 256, 32}, &USUAL},
    {{50, 1, 16, 64}, &USUAL},
};

static const struct attention_case VARIANT_CASES[] = {
    {{2, 1, 16, 32}, &USUAL, .window = 1},
    {{1, 1, 48, 256}, &USUAL, .window = 6, .unturned = 48, .norms_keys = true},
    {{6, 2, 32, 64}, &USUAL, .window = 37, .norms_queries = true, .norms_keys = true},
    {{3, 1, 16, 128}, &USUAL, .window = 256, .unturned = 8, .norms_queries = true},
    {{2, 1, 16, 64}, &LONG, .window = 515},
    {{2, 2, 80, 32}, &SMALL, .unturned = 56},
    {{3, 1, 96, 64}, &SMALL, .unturned = 24},
    {{2, 1, 256, 32}, &SMALL, .window = 21, .norms_queries = true, .norms_keys = true},
    /* Weights that leave the range of f32, in some splits or in nearly all, and at either end. */
    {{3, 1, 32, 64}, &USUAL, .unturned = 32, .steepened = 4},
    {{2, 1, 16, 32}, &SMALL, .window = 3, .unturned = 16, .steepened = 6},
};

static const struct attention_case FAMILY_CASES[] = {
    {{6, 2, 64, 32}, &SMALL, .has_sinks = true, .query_scaling = {0.3F, 30}},
    {{2, 1, 16, 64}, &LONG, .window = 515, .has_sinks = true},
    {{2, 1, 32, 64, .fp8 = true}, &SMALL, .steepened = 4, .unturned = 32, .has_sinks = true},
    {{4, 2, 48, 16},
     &SMALL,
     .unturned = 32,
     .either_qkv = true,
     .has_gates = true,
     .norms_queries = true,
     .norms_keys = true,
     .norms_lack_scales = true},
    {{4, 2, 32, 32}, &SMALL, .window = 21, .norms_queries = true, .norms_values = true, .kv = KV_STORED},
    {{6, 2, 512, 32},
     &CHUNKED,
     .norms_queries = true,
     .norms_keys = true,
     .norms_values = true,
     .kv = KV_KEYS_AS_VALUES},
    {{3, 1, 320, 64, .fp8 = true}, &CHUNKED, .window = 37, .unturned = 48, .has_sinks = true},
};

static const struct attention_case MLA_CASES[] = {
    {{3, 1, 48, 64, 32}, &USUAL, .norms_keys = true},
    {{130, 1, 32, 32, 16}, &SMALL, .norms_keys = true},
    {{2, 1, 64, 256, 48}, &LONG, .window = 530, .norms_keys = true},
    {{5, 1, 576, 128, 512}, &SMALL, .norms_keys = true},
};

static const struct attention_case FP8_CASES[] = {
    {{4, 1, 128, 64, .fp8 = true}, &USUAL},
    {{6, 2, 64, 16, .fp8 = true}, &USUAL, .either_qkv = true},
    {{50, 1, 16, 256, .fp8 = true}, &SMALL},
    {{2, 2, 80, 32, .fp8 = true}, &SMALL, .unturned = 56},
    {{2, 1, 256, 32, .fp8 = true}, &SMALL, .window = 21, .norms_queries = true, .norms_keys = true},
    {{2, 1, 16, 64, .fp8 = true}, &LONG, .window = 515},
    {{3, 1, 32, 64, .fp8 = true}, &SMALL, .unturned = 32, .steepened = 4},
    {{14, 1, 48, 64, 32, .fp8 = true}, &USUAL, .norms_keys = true},
    {{5, 1, 576, 128, 512, .fp8 = true}, &SMALL, .norms_keys = true},
    /* Many elements saturate, and then nearly all are subnormal. */
    {{3, 1, 48, 128, .fp8 = true}, &SMALL, .window = 6, .enlarged = 9, .either_qkv = true},
    {{2, 1, 64, 32, 48, .fp8 = true}, &SMALL, .window = 37, .enlarged = 10, .norms_keys = true},
    {{7, 1, 96, 32, .fp8 = true}, &SMALL, .enlarged = -7},
};

static uint64_t check_cases(const struct subject *subject, const struct attention_case *cases, size_t count) {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        hash += scene_check_case(subject, &cases[i]);
    }
    return hash;
}

uint64_t check_attention(const struct subject *subject) {
    return check_cases(subject, PLAIN_CASES, COUNT_OF(PLAIN_CASES));
}

uint64_t check_attention_variants(const struct subject *subject) {
    return check_cases(subject, VARIANT_CASES, COUNT_OF(VARIANT_CASES));
}

uint64_t check_attention_of_families(const struct subject *subject) {
    return check_cases(subject, FAMILY_CASES, COUNT_OF(FAMILY_CASES));
}

uint64_t check_mla_attention(const struct subject *subject) {
    return check_cases(subject, MLA_CASES, COUNT_OF(MLA_CASES));
}

uint64_t check_fp8_attention(const struct subject *subject) {
    return check_fp8_elements(subject) + check_fp8_block_copies(subject) +
           check_cases(subject, FP8_CASES, COUNT_OF(FP8_CASES));
}
