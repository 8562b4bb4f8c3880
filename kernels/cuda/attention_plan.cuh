/* Cuts a batch's attention into tasks, on the host.
 *
 * A query's result is the fold, from left to right, of its sums over each split of 256 absolute positions. A
 * task may fold the leading splits itself, and every later split is a task that leaves a partial sum for
 * the fold. So any cut gives the same bits, and the plan is free to go for speed: rows that see the same
 * blocks form a team, whose tasks read those blocks once; and a long context is spread over the GPU.
 *
 * One plan serves all layers, whatever their windows: the kernels skip what precedes a window. */
#pragma once

#include "kernels/cuda/layout.cuh"

constexpr int SPLIT_POSITIONS = 256;
constexpr int TASK_QUERIES = 64;
constexpr int LATENT_TASK_QUERIES = 16;
constexpr int NO_PARTIAL = -1;

/* A row, in an order that puts each team together. */
struct attention_member {
    int32_t row;
    int32_t position;
    int32_t first_partial;
    int32_t partial_count; /* 0 if one task gives its result */
    int32_t lead;          /* how many splits its first partial sum has */
};

/* Done once for each KV head. Query q is head q % group of that head's group, of member q / group. */
struct attention_task {
    int32_t first_query;
    int32_t query_count;
    int32_t first_position; /* the start of a split */
    int32_t end_position;
    int32_t first_block;
    int32_t partial;        /* which of each member's partial sums it leaves, or NO_PARTIAL */
    int32_t earliest_query; /* the lowest position of any */
};

struct attention_plan {
    kv_shape shape;
    int processors;
    int task_queries;
    int partial_capacity;
    int task_capacity;
    float *partial_sums;    /* [partial_capacity, query_heads, kv_value_size], on the device */
    float2 *partial_scales; /* [partial_capacity, query_heads]: the top score, and the mass */

    /* Of the latest batch: */
    struct ordered_span *spans;
    attention_member *members;
    attention_task *tasks;
    int task_count;
    int partial_count;
};

attention_plan *attention_plan_new(gpu *gpu, const kv_pool *pool, const step_limits *limits);
/* Takes NULL. */
void attention_plan_free(attention_plan *plan);

void attention_plan_batch(attention_plan *plan, const batch *batch);
