/* Split-KV: cuts a batch's contexts into the pieces and tasks of attention_plan.cuh, as finely as the planner
 * asks. */
#pragma once

#include "kernels/cuda/attention_plan.cuh"

/* In splits. */
struct split_kv_limits {
    int longest_piece[TASK_KINDS];
    int least_shared; /* spans with a shorter common prefix are not a row group */
};

constexpr int NO_LIMIT = INT32_MAX;

struct split_kv {
    struct ordered_span *spans;
    int span_count;
    int most_splits; /* of any span */
    int32_t *path;   /* the starts of the pieces so far, of the row group that is being cut */
    attention_task *tasks;
    int task_count;
};

split_kv *split_kv_new(const step_limits *limits, int task_capacity);
void split_kv_free(split_kv *splitter);

/* Orders the batch's rows into `members`. Only decode rows join other spans: a longer span fills tasks by
 * itself. */
void split_kv_begin(attention_plan *plan, const batch *batch);

/* The shortest common prefix that makes a row group under `least_shared`, or NO_LIMIT if there is no row
 * group. */
int split_kv_shortest_shared(const attention_plan *plan, int least_shared);

/* The room for partial sums that a cut needs. */
int64_t split_kv_count_partials(attention_plan *plan, split_kv_limits cut);

/* For a cut that has room: fills in the members, the pieces and the splitter's tasks. */
void split_kv_make_tasks(attention_plan *plan, split_kv_limits cut);
