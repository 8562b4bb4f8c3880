/* Cuts a batch's contexts into the pieces and tasks of attention_plan.cuh, as finely as the planner asks. */
#pragma once

#include "kernels/cuda/attention_plan.cuh"

/* In splits. */
struct attention_cut {
    int longest_piece[TASK_KINDS];
    int least_shared; /* spans with a shorter common prefix are not a team */
};

constexpr int NO_LIMIT = INT32_MAX;

struct attention_cutter {
    struct ordered_span *spans;
    int span_count;
    int most_splits; /* of any span */
    int32_t *path;   /* the starts of the pieces so far, of the team that is being cut */
    attention_task *tasks;
    int task_count;
};

attention_cutter *attention_cutter_new(const step_limits *limits, int task_capacity);
void attention_cutter_free(attention_cutter *cutter);

/* Orders the members. The rest is about this batch. */
void attention_cutter_begin(attention_plan *plan, const batch *batch);

/* The shortest common prefix that makes a team under `least_shared`, or NO_LIMIT if there is no team. */
int attention_shortest_shared(const attention_plan *plan, int least_shared);

/* The room for partial sums that a cut needs. */
int64_t attention_cut_partials(attention_plan *plan, attention_cut cut);

/* For a cut that has room: fills in the members, the pieces and the cutter's tasks. */
void attention_cut_tasks(attention_plan *plan, attention_cut cut);
