/* Plans a batch's paged attention, on the host: split-KV for long contexts, and cascade attention for shared
 * prefixes.
 *
 * A query's sums are merged in an order that absolute positions fix. Splits of 256 positions are merged from
 * left to right into sections of 4,096, and sections from left to right into the result. So a context may be
 * cut into pieces of these kinds, and any such cut gives the same bits:
 *
 *     the whole context      the first few sections      the first few splits of a section      one split
 *
 * A task is one piece, for a tile of queries. A row of several pieces gets a partial sum from each, and a
 * second kernel merges those. The plan is free to go for speed: rows that see the same blocks form a row
 * group, whose tasks read those blocks once; a long context is spread over the GPU; and nothing is cut unless
 * that pays for the merge. Tasks are then assigned to queues, and a queue has one thread block for each KV
 * head.
 *
 * With wgmma, or with heads of over 256, a row group of many queries has wide tasks, which a kernel of their
 * own takes from its own queues.
 *
 * One plan serves all layers of a shape, whatever their windows: the kernels skip what precedes a window. */
#pragma once

#include "kernels/cuda/layout.cuh"

constexpr int SPLIT_POSITIONS = 256;
constexpr int SECTION_SPLITS = 16;
constexpr int SECTION_POSITIONS = SECTION_SPLITS * SPLIT_POSITIONS;
constexpr int WARP_QUERIES = 16;
constexpr int ATTENTION_WARPS = 4;
constexpr int WIDEST_VALUES = 128; /* that one warp has registers for */
constexpr int FUSED_ROPE_ROWS = 8; /* up to this many rows, attention can do their RoPE and KV store too */
constexpr int WIDE_QUERIES = 128;
constexpr int LARGE_HEAD_GROUPS = 2;                /* of WARP_QUERIES, in a wide task of large heads */
constexpr size_t ATTENTION_SHARED_BYTES = 80 << 10; /* so that two blocks fit on an A100's SM too */
constexpr int NO_TASK = -1;

enum task_kind {
    NARROW_TASK,
    WIDE_TASK,
    TASK_KINDS
};

/* A row, in an order that puts each row group together. */
struct attention_member {
    int32_t row;
    int32_t position;
    int32_t first_partial;
    int32_t partial_count; /* 0 if one task gives its result */
    int32_t first_piece;   /* in piece_starts */
};

/* Rows of a batch of up to FUSED_ROPE_ROWS. */
struct row_list {
    static constexpr int ROW_BITS = 3;

    uint32_t rows : FUSED_ROPE_ROWS *ROW_BITS;
    uint32_t count : 8;
};

SHARED_FUNCTION int row_list_at(row_list list, int index) {
    return list.rows >> index * row_list::ROW_BITS & (FUSED_ROPE_ROWS - 1);
}

/* What a queue's tasks read of the batch's own rows. */
struct queue_inputs {
    row_list query_rows;
    row_list key_rows;
    int32_t first_new_position; /* the lowest of any of key_rows */
};

/* Query q is head q % group of the block's KV head, of member q / group. */
struct alignas(16) attention_task {
    int32_t first_query;
    int32_t query_count;
    int32_t first_position; /* the start of a split */
    int32_t end_position;
    int32_t first_block;
    int32_t piece;          /* counted in each member's context */
    int32_t earliest_query; /* the lowest position of any */
    int32_t next;           /* in its queue, or NO_TASK */
    queue_inputs inputs;    /* only in a queue's first task, and up to FUSED_ROPE_ROWS */
    task_kind kind;
};

struct attention_plan {
    kv_shape shape;
    int index; /* in the pool */
    bool has_windowed_groups;
    int workers[TASK_KINDS]; /* how many queues the GPU runs at once; 0 if it lacks that kernel */
    int task_queries[TASK_KINDS];
    int partial_capacity;
    int task_capacity;
    float *partial_sums; /* [partial_capacity, query_heads, kv_value_size], on the device */
    float2
        *partial_scales; /* [partial_capacity, query_heads]: the largest score, and the sum of exponentials */
    struct split_kv *splitter;
    struct attention_worker *schedule; /* one for each worker */

    /* Of the latest batch: */
    attention_member *members;
    int32_t *piece_starts; /* the first position of each piece, of each span that has several */
    attention_task *tasks; /* queue q starts with task q, which is empty if the queue is. Narrow first */
    int piece_count;
    int task_count;
    int partial_count;
    bool has_wide_tasks;
};

/* Makes the plans of a pool whose layout and slots are set. */
void attention_plans_make(gpu *gpu, kv_pool *pool, const step_limits *limits);
/* Takes NULL. */
void attention_plan_free(attention_plan *plan);

/* How many queues every batch of a bucket has. */
int attention_plan_queues(const attention_plan *plan, bucket bucket, task_kind kind);

void attention_plan_batch(attention_plan *plan, const batch *batch);

/* A row group reads the table of its last span, whose window may have released blocks that others still read.
 * This puts theirs into `blocks`, a copy of a windowed group's tables. */
void attention_plan_fill_windows(const attention_plan *plan, int32_t *blocks);

/* For a layer that has query heads. */
static inline const attention_plan *layer_plan(const kv_pool *pool, int layer) {
    attention_plan *const *plan = pool->plans;
    while (!kv_shapes_equal(&(*plan)->shape, &pool->layout.layers[layer].shape)) {
        plan++;
    }
    return *plan;
}

/* Whether attention_large_heads.cu takes the layer. */
static inline bool attention_has_large_heads(const kv_shape *shape) {
    return shape->mla_rank > 0 || shape->head_size > 2 * WIDEST_VALUES;
}

static inline int attention_group(const kv_shape *shape) {
    return shape->query_heads / shape->kv_heads;
}

/* Of a row group of this many rows. */
static inline task_kind attention_task_kind(const attention_plan *plan, int rows) {
    bool has_many =
        rows > FUSED_ROPE_ROWS && rows * attention_group(&plan->shape) > plan->task_queries[NARROW_TASK];
    return has_many && plan->workers[WIDE_TASK] > 0 ? WIDE_TASK : NARROW_TASK;
}
