#include "kernels/cuda/attention_plan.cuh"

constexpr int TASKS_PER_PROCESSOR = 4; /* enough to even out their lengths */
constexpr int SPARE_PARTIALS_PER_SPAN = 4;

struct ordered_span {
    span rows;
    const int32_t *blocks;
    int block_size;
    int first_member;
    int shared_splits; /* with the span before it */
};

static int end_of(const ordered_span *span) {
    return span->rows.first_position + span->rows.row_count;
}

static int splits_of(const ordered_span *span) {
    return howmany(end_of(span), SPLIT_POSITIONS);
}

static int group_of(const attention_plan *plan) {
    return plan->shape.query_heads / plan->shape.kv_heads;
}

attention_plan *attention_plan_new(gpu *gpu, const kv_pool *pool, const step_limits *limits) {
    attention_plan *plan = (attention_plan *)memory_new(1, sizeof *plan);
    plan->shape = pool->shape;
    plan->processors = gpu->processors;
    plan->task_queries = pool->shape.latent_size > 0 ? LATENT_TASK_QUERIES : TASK_QUERIES;
    /* Enough for every split of the pool to be some row's own. A row of several tasks fills the GPU with
     * fewer to spare, and its partial sums are large. */
    int row_tasks = howmany(group_of(plan), plan->task_queries);
    plan->partial_capacity =
        pool->slots / SPLIT_POSITIONS + howmany(SPARE_PARTIALS_PER_SPAN * limits->spans, row_tasks);
    plan->task_capacity = (limits->rows + plan->partial_capacity) * row_tasks;
    size_t partial_heads = (size_t)plan->partial_capacity * plan->shape.query_heads;
    plan->partial_sums = gpu_new<float>(gpu, partial_heads * kv_value_size(&plan->shape), MEMORY_POOL);
    plan->partial_scales = gpu_new<float2>(gpu, partial_heads, MEMORY_POOL);
    plan->spans = (ordered_span *)memory_new(limits->spans, sizeof *plan->spans);
    plan->members = (attention_member *)memory_new(limits->rows, sizeof *plan->members);
    plan->tasks = (attention_task *)memory_new(plan->task_capacity, sizeof *plan->tasks);
    return plan;
}

void attention_plan_free(attention_plan *plan) {
    if (plan) {
        free(plan->spans);
        free(plan->members);
        free(plan->tasks);
        free(plan);
    }
}

/* The leading splits that both see whole, in the same blocks. */
static int count_shared_splits(const ordered_span *left, const ordered_span *right) {
    int most = MIN(end_of(left), end_of(right)) / SPLIT_POSITIONS;
    int blocks = SPLIT_POSITIONS / left->block_size;
    int split = 0;
    while (split < most && memcmp(left->blocks + split * blocks, right->blocks + split * blocks,
                                  blocks * sizeof(int32_t)) == 0) {
        split++;
    }
    return split;
}

/* By the last block of each whole split, as a dictionary orders words by their letters. */
static int compare_prefixes(const void *left_span, const void *right_span) {
    const ordered_span *left = (const ordered_span *)left_span;
    const ordered_span *right = (const ordered_span *)right_span;
    for (int end = SPLIT_POSITIONS; end <= MIN(end_of(left), end_of(right)); end += SPLIT_POSITIONS) {
        int last = end / left->block_size - 1;
        if (left->blocks[last] != right->blocks[last]) {
            return left->blocks[last] - right->blocks[last];
        }
    }
    return end_of(left) - end_of(right);
}

static int compare_longest_first(const void *left_task, const void *right_task) {
    const attention_task *left = (const attention_task *)left_task;
    const attention_task *right = (const attention_task *)right_task;
    return (right->end_position - right->first_position) - (left->end_position - left->first_position);
}

/* Only decode rows join other spans: a longer span fills tasks by itself. */
static void order_spans(attention_plan *plan, const batch *batch) {
    int decode_count = 0;
    for (int i = 0; i < batch->span_count; i++) {
        const span *rows = &batch->spans[i];
        plan->spans[i] = {*rows, batch->blocks + rows->first_block, plan->shape.block_size};
        decode_count += decode_count == i && rows->row_count == 1;
    }
    qsort(plan->spans, decode_count, sizeof *plan->spans, compare_prefixes);
    int member = 0;
    for (int i = 0; i < batch->span_count; i++) {
        ordered_span *span = &plan->spans[i];
        span->first_member = member;
        span->shared_splits = i > 0 && i < decode_count ? count_shared_splits(span - 1, span) : 0;
        for (int row = 0; row < span->rows.row_count; row++) {
            plan->members[member++] = {span->rows.first_row + row, span->rows.first_position + row};
        }
    }
}

/* The end of the run of spans that share this split with `first`. */
static const ordered_span *team_end(const ordered_span *first, const ordered_span *end, int split) {
    const ordered_span *span = first + 1;
    while (span < end && span->shared_splits > split) {
        span++;
    }
    return span;
}

static int lowest_position(const attention_member *first, const attention_member *last) {
    int lowest = last->position;
    for (const attention_member *member = first; member < last; member++) {
        lowest = MIN(lowest, member->position);
    }
    return lowest;
}

static void add_tasks(attention_plan *plan, const ordered_span *first, const ordered_span *end,
                      int first_split, int end_split, int partial) {
    int group = group_of(plan);
    int end_query = (end[-1].first_member + end[-1].rows.row_count) * group;
    for (int query = first->first_member * group; query < end_query; query += plan->task_queries) {
        int count = MIN(plan->task_queries, end_query - query);
        /* A span's last row sees furthest, and the spans of a team all see these splits whole. */
        const attention_member *last = &plan->members[(query + count - 1) / group];
        assert(plan->task_count < plan->task_capacity);
        plan->tasks[plan->task_count++] = {query,
                                           count,
                                           first_split * SPLIT_POSITIONS,
                                           MIN(end_split * SPLIT_POSITIONS, last->position + 1),
                                           first->rows.first_block,
                                           partial,
                                           lowest_position(&plan->members[query / group], last)};
    }
}

/* One task folds the first `lead` splits. Returns false if there is no room for the others' partial sums. */
static bool add_in_parts(attention_plan *plan, const ordered_span *first, const ordered_span *end, int lead) {
    int64_t needed = 0;
    int most_splits = 0;
    for (const ordered_span *span = first; span < end; span++) {
        needed += (int64_t)span->rows.row_count * (splits_of(span) - lead + 1);
        most_splits = MAX(most_splits, splits_of(span));
    }
    if (most_splits == lead) {
        add_tasks(plan, first, end, 0, lead, NO_PARTIAL);
        return true;
    }
    if (plan->partial_count + needed > plan->partial_capacity) {
        return false;
    }
    for (const ordered_span *span = first; span < end; span++) {
        for (int row = 0; row < span->rows.row_count; row++) {
            attention_member *member = &plan->members[span->first_member + row];
            member->first_partial = plan->partial_count;
            member->partial_count = splits_of(span) - lead + 1;
            member->lead = lead;
            plan->partial_count += member->partial_count;
        }
    }
    add_tasks(plan, first, end, 0, lead, 0);
    for (int split = lead; split < most_splits; split++) {
        for (const ordered_span *team = first, *next; team < end; team = next) {
            next = team_end(team, end, split);
            if (split < splits_of(team)) {
                add_tasks(plan, team, next, split, split + 1, split - lead + 1);
            }
        }
    }
    return true;
}

/* When room is short, first the lead grows, and then the team parts where its members do. */
static void add_team(attention_plan *plan, const ordered_span *first, const ordered_span *end,
                     int even_lead) {
    int common = splits_of(first);
    for (const ordered_span *span = first + 1; span < end; span++) {
        common = MIN(common, span->shared_splits);
    }
    if (add_in_parts(plan, first, end, MIN(common, even_lead)) || add_in_parts(plan, first, end, common)) {
        return;
    }
    for (const ordered_span *team = first, *next; team < end; team = next) {
        next = team_end(team, end, common);
        add_team(plan, team, next, even_lead);
    }
}

void attention_plan_batch(attention_plan *plan, const batch *batch) {
    order_spans(plan, batch);
    const ordered_span *end = plan->spans + batch->span_count;
    int64_t work = 0;
    for (const ordered_span *span = plan->spans; span < end; span++) {
        work += (int64_t)howmany(span->rows.row_count * group_of(plan), plan->task_queries) * splits_of(span);
    }
    int even_lead = MAX(1, work * plan->shape.kv_heads / (TASKS_PER_PROCESSOR * plan->processors));
    plan->task_count = 0;
    plan->partial_count = 0;
    for (const ordered_span *team = plan->spans, *next; team < end; team = next) {
        next = team_end(team, end, 0);
        add_team(plan, team, next, even_lead);
    }
    qsort(plan->tasks, plan->task_count, sizeof *plan->tasks, compare_longest_first);
}
