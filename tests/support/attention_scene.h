/* Sequences that attend under one set of options, for the checks of attention. */
#pragma once

#include <math.h>

#include "tests/support/backend_rig.h"

enum {
    SEQUENCE_COUNT = 7,
    TABLE_BLOCKS = 96,
    MOST_INPUTS = 3,
    LARGEST_HEAD = 576
};

/* A sequence has the first one's rows up to `shared`. Its rows from `first` to `end` attend. */
struct sequence {
    int shared;
    int first;
    int end;
};

struct cast {
    int positions; /* a multiple of 256 */
    struct sequence sequences[SEQUENCE_COUNT];
};

struct attention_case {
    struct kv_shape shape; /* it also runs with blocks of 16 */
    const struct cast *cast;
    int window;
    int unturned;  /* elements of each head without MLA */
    int steepened; /* how many times the usual scale is doubled */
    int enlarged;  /* how many times keys and values are doubled, and the scale halved */
    bool norms_queries;
    bool norms_keys;
    bool either_qkv; /* its precision is PRECISION_EITHER, and its values fit both */
    bool norms_lack_scales;
    bool norms_values;
    bool has_gates;
    bool has_sinks;
    enum kv_inputs kv; /* with KV_STORED, a first call stores them, and a second makes the queries */
    struct query_scaling query_scaling;
};

enum plan {
    PLAN_ALONE,  /* one row a step, and nothing shared */
    PLAN_DECODE, /* one row of every sequence a step, from blocks that have been to the host */
    PLAN_CHUNKS, /* a chunk of any length of every sequence */
    PLAN_SPOILT, /* the same, but one row is NaN */
};

struct scene {
    struct backend_rig rig;
    const struct attention_case *options;
    const struct sequence *sequences;
    int positions;
    struct kv_shape shape;
    enum plan plan;
    int query_width;
    int out_width;
    int rope_width;
    int row_width;
    int input_widths[MOST_INPUTS]; /* a row's parts: only qkv, or the three of struct mla */
    const float
        *values; /* [positions][row_width], then the RoPE table: sequences differ by where they start */
    int32_t blocks[SEQUENCE_COUNT * TABLE_BLOCKS];
    struct kv_pool *pool;
    struct norm query_norm;
    struct norm key_norm;
    const struct weight *sinks;
    float key_scales[LARGEST_HEAD];
    struct activation *inputs[MOST_INPUTS];
    struct activation *rope_table;
    struct activation *queries;
    struct activation *out;
    float *results; /* [SEQUENCE_COUNT][positions][out_width] */
};

static inline float scene_scale(const struct scene *scene) {
    return ldexpf(2, scene->options->steepened - scene->options->enlarged) /
           sqrtf((float)scene->shape.head_size);
}

static inline const float *scene_row(const struct scene *scene, int sequence, int position) {
    int shift = position < scene->sequences[sequence].shared ? 0 : 31 * sequence;
    return scene->values + (position + shift) % scene->positions * scene->row_width;
}

/* Any numbers serve as cosines and sines, and as the scales of norms. */

static inline const float *scene_rope_table(const struct scene *scene, int position) {
    return scene->values + scene->positions * scene->row_width + position;
}

static inline const float *scene_query_scales(const struct scene *scene) {
    return scene_rope_table(scene, 1);
}

/* From far below the scores to above their sum. */
static inline float scene_sink(int head) {
    return (float)(head % 2 == 0 ? 5 + head : 5 - 3 * head);
}

/* Large enough to keep a normed value under 1.5. */
static const float SCENE_VALUE_EPSILON = 0.9F;

static inline float *scene_result(const struct scene *scene, int sequence, int position) {
    return scene->results + (size_t)(sequence * scene->positions + position) * scene->out_width;
}

/* Plays a case by each plan, and returns the hash of its results. */
uint64_t scene_check_case(const struct subject *subject, const struct attention_case *options);

/* What an FP8 pool keeps of a finite operand. */
float scene_round_to_fp8(float operand);

/* Holds the results of a scene that has been played to a reference in f64. */
void scene_compare(const struct scene *scene);

/* Every finite operand comes back from an FP8 pool as its nearest e4m3 number, and one element that is not
 * finite fails the heads that see it and no others. */
uint64_t check_fp8_elements(const struct subject *subject);
