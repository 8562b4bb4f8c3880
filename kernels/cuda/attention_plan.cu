/* First split-KV, which cuts a batch's contexts into pieces and tasks, and then the scheduler that chooses
 * how finely. */
#include "kernels/cuda/attention_plan.cuh"

#include <algorithm>
#include <array>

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

static split_kv *split_kv_new(const step_limits *limits, int task_capacity) {
    split_kv *splitter = (split_kv *)memory_new(1, sizeof *splitter);
    splitter->spans = (ordered_span *)memory_new(limits->spans, sizeof *splitter->spans);
    splitter->path =
        (int32_t *)memory_new(howmany(limits->positions, SPLIT_POSITIONS), sizeof *splitter->path);
    splitter->tasks = (attention_task *)memory_new(task_capacity, sizeof *splitter->tasks);
    return splitter;
}

static void split_kv_free(split_kv *splitter) {
    free(splitter->spans);
    free(splitter->path);
    free(splitter->tasks);
    free(splitter);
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

/* Orders the batch's rows into `members`. Only decode rows join other spans: a longer span fills tasks by
 * itself. */
static void split_kv_begin(attention_plan *plan, const batch *batch) {
    split_kv *splitter = plan->splitter;
    int decode_count = 0;
    for (int i = 0; i < batch->span_count; i++) {
        const span *rows = &batch->spans[i];
        splitter->spans[i] = {*rows, batch->blocks + rows->first_block, plan->shape.block_size};
        decode_count += decode_count == i && rows->row_count == 1;
    }
    qsort(splitter->spans, decode_count, sizeof *splitter->spans, compare_prefixes);
    splitter->span_count = batch->span_count;
    splitter->most_splits = 0;
    int member = 0;
    for (int i = 0; i < batch->span_count; i++) {
        ordered_span *span = &splitter->spans[i];
        span->first_member = member;
        span->shared_splits = i > 0 && i < decode_count ? count_shared_splits(span - 1, span) : 0;
        splitter->most_splits = MAX(splitter->most_splits, splits_of(span));
        for (int row = 0; row < span->rows.row_count; row++) {
            plan->members[member++] = {span->rows.first_row + row, span->rows.first_position + row};
        }
    }
}

void attention_plan_fill_windows(const attention_plan *plan, int32_t *blocks) {
    const ordered_span *spans = plan->splitter->spans;
    for (const ordered_span *span = spans + 1; span < spans + plan->splitter->span_count; span++) {
        int32_t *own = blocks + span->rows.first_block;
        const int32_t *previous = blocks + span[-1].rows.first_block;
        for (int i = 0; i < span->shared_splits * SPLIT_POSITIONS / span->block_size; i++) {
            own[i] = own[i] == NO_BLOCK ? previous[i] : own[i];
        }
    }
}

/* The shortest common prefix that makes a row group under `least_shared`, or NO_LIMIT if there is no row
 * group. */
static int split_kv_shortest_shared(const attention_plan *plan, int least_shared) {
    int shortest = NO_LIMIT;
    for (int i = 0; i < plan->splitter->span_count; i++) {
        int shared = plan->splitter->spans[i].shared_splits;
        shortest = shared >= least_shared ? MIN(shortest, shared) : shortest;
    }
    return shortest;
}

struct row_group {
    const ordered_span *first;
    const ordered_span *end;
};

static int end_member(row_group row_group) {
    return row_group.end[-1].first_member + row_group.end[-1].rows.row_count;
}

static task_kind kind_of(const attention_plan *plan, row_group row_group) {
    return attention_task_kind(plan, end_member(row_group) - row_group.first->first_member);
}

/* One walk over the tree of prefixes. */
struct walk {
    attention_plan *plan;
    split_kv_limits cut;
    bool only_counts;
    int64_t partials;
};

static int lowest_position(const attention_member *first, const attention_member *last) {
    int lowest = last->position;
    for (const attention_member *member = first; member < last; member++) {
        lowest = MIN(lowest, member->position);
    }
    return lowest;
}

static void add_tasks(attention_plan *plan, row_group row_group, int first_split, int end_split, int piece) {
    split_kv *splitter = plan->splitter;
    int group = attention_group(&plan->shape);
    int end_query = end_member(row_group) * group;
    task_kind kind = kind_of(plan, row_group);
    splitter->path[piece] = first_split * SPLIT_POSITIONS;
    for (int query = row_group.first->first_member * group; query < end_query;
         query += plan->task_queries[kind]) {
        int count = MIN(plan->task_queries[kind], end_query - query);
        /* A span's last row sees furthest, and the spans of a row group all see these splits whole. */
        const attention_member *last = &plan->members[(query + count - 1) / group];
        if (last->position >= splitter->path[piece]) {
            assert(splitter->task_count < plan->task_capacity);
            splitter->tasks[splitter->task_count++] = {
                .first_query = query,
                .query_count = count,
                .first_position = splitter->path[piece],
                .end_position = MIN(end_split * SPLIT_POSITIONS, last->position + 1),
                .first_block = row_group.end[-1].rows.first_block,
                .piece = piece,
                .earliest_query = lowest_position(&plan->members[query / group], last),
                .next = NO_TASK,
                .kind = kind};
        }
    }
}

/* A span's earlier rows may end before its last pieces start. */
static void give_partials(attention_plan *plan, const ordered_span *span, int pieces) {
    const int32_t *starts = plan->splitter->path;
    int seen = 1;
    for (int row = 0; row < span->rows.row_count; row++) {
        attention_member *member = &plan->members[span->first_member + row];
        while (seen < pieces && starts[seen] <= member->position) {
            seen++;
        }
        member->first_partial = plan->partial_count;
        member->partial_count = seen > 1 ? seen : 0;
        member->first_piece = plan->piece_count;
        plan->partial_count += member->partial_count;
    }
    if (pieces > 1) {
        memcpy(plan->piece_starts + plan->piece_count, starts, pieces * sizeof *starts);
        plan->piece_count += pieces;
    }
}

/* The end of the longest piece that may start at `split`, for a row group whose prefix ends at `common`. */
static int piece_end(int split, int common, bool alone, int longest) {
    int most = MIN(common - split, longest);
    if (split % SECTION_SPLITS != 0) {
        return split + 1;
    }
    if (split > 0 || most <= SECTION_SPLITS) {
        return split + MIN(most, SECTION_SPLITS);
    }
    return alone && most == common ? common : most - most % SECTION_SPLITS;
}

static void cut_row_group(walk *walk, row_group row_group, int split, int piece);

/* Divides spans that have been cut up to `split` into the row groups that share it too. */
static void cut_branches(walk *walk, row_group spans, int split, int piece) {
    int least_shared = MAX(split + 1, walk->cut.least_shared);
    for (const ordered_span *first = spans.first, *end; first < spans.end; first = end) {
        end = first + 1;
        while (end < spans.end && end->shared_splits >= least_shared) {
            end++;
        }
        cut_row_group(walk, {first, end}, split, piece);
    }
}

static void cut_row_group(walk *walk, row_group row_group, int split, int piece) {
    bool alone = row_group.first + 1 == row_group.end;
    int common = splits_of(row_group.first);
    for (const ordered_span *span = row_group.first + 1; span < row_group.end; span++) {
        common = MIN(common, span->shared_splits);
    }
    for (int end; split < common; split = end, piece++) {
        end = piece_end(split, common, alone, walk->cut.longest_piece[kind_of(walk->plan, row_group)]);
        if (!walk->only_counts) {
            add_tasks(walk->plan, row_group, split, end, piece);
        }
    }
    if (!alone) {
        cut_branches(walk, row_group, split, piece);
    } else if (walk->only_counts) {
        walk->partials += piece > 1 ? (int64_t)piece * row_group.first->rows.row_count : 0;
    } else {
        give_partials(walk->plan, row_group.first, piece);
    }
}

static void cut_batch(walk *walk) {
    const split_kv *splitter = walk->plan->splitter;
    cut_branches(walk, {splitter->spans, splitter->spans + splitter->span_count}, 0, 0);
}

/* The room for partial sums that a cut needs. */
static int64_t split_kv_count_partials(attention_plan *plan, split_kv_limits cut) {
    walk walk = {.plan = plan, .cut = cut, .only_counts = true};
    cut_batch(&walk);
    return walk.partials;
}

/* For a cut that has room: fills in the members, the pieces and the splitter's tasks. */
static void split_kv_make_tasks(attention_plan *plan, split_kv_limits cut) {
    plan->splitter->task_count = 0;
    plan->piece_count = 0;
    plan->partial_count = 0;
    walk walk = {.plan = plan, .cut = cut};
    cut_batch(&walk);
}

/* The scheduler: it searches for the cheapest cut, and assigns its tasks to queues. */

constexpr int BLOCKS_PER_SM = 2;
/* With more queues than run at once, the GPU evens out what the costs below miss, such as windows. */
constexpr int MOST_WAVES[TASK_KINDS] = {3, 8};
constexpr int QUEUES_PER_ROW = 2;

/* Room for partial sums. The finest cut that is of use has about this many tasks, unless a context has more
 * sections than that. */
constexpr int SPLIT_TASKS_PER_SM = 32;
constexpr int SPARE_PARTIALS_PER_SPAN = 4;

/* Estimates, in the time that a narrow task takes for one position. */
constexpr int POSITIONS_PER_COST[TASK_KINDS] = {1, 4};
constexpr int TASK_COST = 64;
constexpr int MERGE_COST = 256;
constexpr int PARTIAL_COST = 2; /* for each query: it is written and read, and as large as a position */

constexpr int FINEST_SHARE = 4;    /* pieces are tried down to 1 part in this of a worker's load */
constexpr int TOLERATED_SHARE = 8; /* a plan within 1 part in this of an even load is good enough */

struct attention_worker {
    int64_t load;
    int64_t queue_load; /* of its latest queue */
    int last_task;
};

static int task_queries_of(const kv_shape *shape) {
    if (shape->mla_rank > 0) {
        return WARP_QUERIES;
    }
    return ATTENTION_WARPS * WARP_QUERIES / howmany(shape->head_size, WIDEST_VALUES);
}

static int partial_capacity_of(const gpu *gpu, const kv_pool *pool, const step_limits *limits,
                               int row_tasks) {
    const kv_shape *shape = &pool->shape;
    int64_t tasks = MAX(SPLIT_TASKS_PER_SM, howmany(limits->positions, SECTION_POSITIONS));
    int64_t to_fill_gpu = tasks * gpu->sm_count * task_queries_of(shape) / shape->query_heads;
    /* After a shared prefix, every split of the pool may be some row's own piece. */
    int64_t to_share =
        pool->slots / SPLIT_POSITIONS + howmany(SPARE_PARTIALS_PER_SPAN * limits->spans, row_tasks);
    int64_t possible = (int64_t)limits->rows * howmany(limits->positions, SPLIT_POSITIONS);
    size_t partial_bytes = shape->query_heads * (kv_value_size(shape) * sizeof(float) + sizeof(float2));
    int64_t affordable = gpu_margin_bytes(gpu) / 2 / partial_bytes;
    return (int)std::max<int64_t>(1, std::min({std::max(to_fill_gpu, to_share), possible, affordable}));
}

attention_plan *attention_plan_new(gpu *gpu, const kv_pool *pool, const step_limits *limits) {
    attention_plan *plan = (attention_plan *)memory_new(1, sizeof *plan);
    plan->shape = pool->shape;
    plan->workers[NARROW_TASK] = MAX(1, BLOCKS_PER_SM * gpu->sm_count / plan->shape.kv_heads);
    plan->task_queries[NARROW_TASK] = task_queries_of(&plan->shape);
    if (gpu->wgmma && plan->shape.mla_rank == 0 && plan->shape.head_size <= WIDEST_VALUES) {
        plan->workers[WIDE_TASK] = MAX(1, gpu->sm_count / plan->shape.kv_heads);
        plan->task_queries[WIDE_TASK] = WIDE_QUERIES;
    }
    int row_tasks = howmany(attention_group(&plan->shape), plan->task_queries[NARROW_TASK]);
    plan->partial_capacity = partial_capacity_of(gpu, pool, limits, row_tasks);
    plan->task_capacity = (limits->rows + plan->partial_capacity) * row_tasks;
    for (task_kind kind : {NARROW_TASK, WIDE_TASK}) {
        plan->task_capacity += MOST_WAVES[kind] * plan->workers[kind];
    }
    size_t partial_heads = (size_t)plan->partial_capacity * plan->shape.query_heads;
    plan->partial_sums = gpu_new<float>(gpu, partial_heads * kv_value_size(&plan->shape), MEMORY_POOL);
    plan->partial_scales = gpu_new<float2>(gpu, partial_heads, MEMORY_POOL);
    plan->splitter = split_kv_new(limits, plan->task_capacity);
    plan->schedule = (attention_worker *)memory_new(plan->workers[NARROW_TASK], sizeof *plan->schedule);
    plan->members = (attention_member *)memory_new(limits->rows, sizeof *plan->members);
    plan->piece_starts = (int32_t *)memory_new(plan->partial_capacity, sizeof *plan->piece_starts);
    plan->tasks = (attention_task *)memory_new(plan->task_capacity, sizeof *plan->tasks);
    return plan;
}

void attention_plan_free(attention_plan *plan) {
    if (plan) {
        split_kv_free(plan->splitter);
        free(plan->schedule);
        free(plan->members);
        free(plan->piece_starts);
        free(plan->tasks);
        free(plan);
    }
}

int attention_plan_queues(const attention_plan *plan, bucket bucket, task_kind kind) {
    if (kind == WIDE_TASK && attention_task_kind(plan, bucket.rows) != WIDE_TASK) {
        return 0;
    }
    int wanted = kind == WIDE_TASK ? howmany(bucket.rows * attention_group(&plan->shape), WIDE_QUERIES)
                                   : QUEUES_PER_ROW * bucket.rows;
    return plan->workers[kind] * std::clamp(howmany(wanted, plan->workers[kind]), 1, MOST_WAVES[kind]);
}

static int cost_of(const attention_task &task) {
    return TASK_COST + (task.end_position - task.first_position) / POSITIONS_PER_COST[task.kind];
}

/* One kernel's queues and tasks. */
struct kernel_queues {
    int workers;
    int first_queue;
    int queues;
    const attention_task *first_task;
    const attention_task *end_task;
    int64_t total_cost;
};

/* Gives each task in turn to the worker that is free first, and returns when the last is done. A worker's
 * tasks make one queue or a few. Queues are numbered in the order that they start in, which is how the GPU
 * takes them. */
static int64_t assign_tasks(attention_plan *plan, const kernel_queues &kernel_queues) {
    std::fill_n(plan->tasks + kernel_queues.first_queue, kernel_queues.queues,
                attention_task{.next = NO_TASK});
    attention_worker *workers = plan->schedule;
    attention_worker *end =
        std::fill_n(workers, kernel_queues.workers, attention_worker{.last_task = NO_TASK});
    auto is_busier = [](const auto &left, const auto &right) { return left.load > right.load; };
    int spare_queues = kernel_queues.queues - kernel_queues.workers;
    int opened = 0;
    int64_t makespan = 0;
    for (const attention_task *task = kernel_queues.first_task; task < kernel_queues.end_task; task++) {
        std::pop_heap(workers, end, is_busier);
        attention_worker *worker = end - 1;
        if (worker->last_task == NO_TASK || worker->queue_load * spare_queues >= kernel_queues.total_cost) {
            assert(opened < kernel_queues.queues);
            worker->last_task = kernel_queues.first_queue + opened++;
            worker->queue_load = 0;
        } else {
            plan->tasks[worker->last_task].next = plan->task_count;
            worker->last_task = plan->task_count++;
        }
        plan->tasks[worker->last_task] = *task;
        worker->queue_load += cost_of(*task);
        worker->load += cost_of(*task);
        makespan = MAX(makespan, worker->load);
        std::push_heap(workers, end, is_busier);
    }
    return makespan;
}

/* What each worker of a kind would have if the load were even. */
using even_loads = std::array<int64_t, TASK_KINDS>;

/* Assigns the splitter's tasks, longest first. Returns the cost of both kernels, one after the other. */
static int64_t assign_all_tasks(attention_plan *plan, bucket bucket, even_loads *loads) {
    attention_task *tasks = plan->splitter->tasks;
    attention_task *end = tasks + plan->splitter->task_count;
    std::sort(tasks, end, [](const auto &left, const auto &right) {
        return left.kind != right.kind ? left.kind < right.kind : cost_of(left) > cost_of(right);
    });
    plan->has_wide_tasks = end > tasks && end[-1].kind == WIDE_TASK;
    plan->task_count =
        attention_plan_queues(plan, bucket, NARROW_TASK) + attention_plan_queues(plan, bucket, WIDE_TASK);
    kernel_queues own = {.end_task = tasks};
    int64_t cost = 0;
    for (task_kind kind : {NARROW_TASK, WIDE_TASK}) {
        own = {plan->workers[kind], own.queues, attention_plan_queues(plan, bucket, kind), own.end_task,
               own.end_task};
        for (; own.end_task < end && own.end_task->kind == kind; own.end_task++) {
            own.total_cost += cost_of(*own.end_task);
        }
        cost += assign_tasks(plan, own);
        (*loads)[kind] = own.total_cost / MAX(own.workers, 1);
    }
    return cost;
}

struct search {
    attention_plan *plan;
    struct bucket bucket;
    split_kv_limits best;
    int64_t best_cost;
    bool holds_best; /* the plan was last filled in from it */
};

/* Fills in the plan. */
static even_loads try_cut(search *search, split_kv_limits cut) {
    attention_plan *plan = search->plan;
    split_kv_make_tasks(plan, cut);
    even_loads loads;
    int64_t cost = assign_all_tasks(plan, search->bucket, &loads);
    if (plan->partial_count > 0) {
        int64_t queries = (int64_t)plan->partial_count * attention_group(&plan->shape);
        cost += MERGE_COST + PARTIAL_COST * queries / plan->workers[NARROW_TASK];
    }
    search->holds_best = cost < search->best_cost;
    if (search->holds_best) {
        search->best = cut;
        search->best_cost = cost;
    }
    return loads;
}

static bool has_room(attention_plan *plan, split_kv_limits cut) {
    return split_kv_count_partials(plan, cut) <= plan->partial_capacity;
}

static split_kv_limits lengthened(split_kv_limits cut, int splits) {
    for (int &longest : cut.longest_piece) {
        longest = MAX(longest, splits);
    }
    return cut;
}

/* Lengthens the pieces until they have room, which the longest have. */
static split_kv_limits coarsen(attention_plan *plan, split_kv_limits cut) {
    int fits = plan->splitter->most_splits;
    for (int too_short = std::ranges::min(cut.longest_piece); too_short + 1 < fits;) {
        int middle = (too_short + fits) / 2;
        (has_room(plan, lengthened(cut, middle)) ? fits : too_short) = middle;
    }
    return lengthened(cut, fits);
}

/* Tries ever shorter pieces, for row groups whose longest have been tried. False if room ran short. */
static bool try_lengths(search *search, int least_shared, even_loads loads) {
    attention_plan *plan = search->plan;
    int64_t even_cost = loads[NARROW_TASK] + loads[WIDE_TASK];
    int64_t good_cost = MERGE_COST + even_cost + even_cost / TOLERATED_SHARE;
    split_kv_limits cut = lengthened({.least_shared = least_shared}, plan->splitter->most_splits);
    for (int share = 1; share <= FINEST_SHARE && search->best_cost > good_cost; share *= 2) {
        bool is_finer = false;
        for (task_kind kind : {NARROW_TASK, WIDE_TASK}) {
            int64_t length = MAX(1, loads[kind] * POSITIONS_PER_COST[kind] / share / SPLIT_POSITIONS);
            if (loads[kind] > 0 && length < cut.longest_piece[kind]) {
                cut.longest_piece[kind] = (int)length;
                is_finer = true;
            }
        }
        if (!is_finer) {
            continue;
        }
        if (!has_room(plan, cut)) {
            try_cut(search, coarsen(plan, cut));
            return false;
        }
        try_cut(search, cut);
    }
    return true;
}

/* Starts from whole contexts, which need no merge. Row groups that share little cost the most room for what
 * they save, so when room is short they are the first to be broken up. */
static void choose_cut(attention_plan *plan, bucket bucket) {
    search search = {.plan = plan, .bucket = bucket, .best_cost = INT64_MAX};
    even_loads unshared_loads = try_cut(&search, {{NO_LIMIT, NO_LIMIT}, NO_LIMIT});
    int least_shared = split_kv_shortest_shared(plan, 1);
    for (; least_shared != NO_LIMIT; least_shared = split_kv_shortest_shared(plan, 2 * least_shared)) {
        split_kv_limits coarsest = {{NO_LIMIT, NO_LIMIT}, least_shared};
        if (has_room(plan, coarsest) && try_lengths(&search, least_shared, try_cut(&search, coarsest))) {
            break;
        }
    }
    if (least_shared == NO_LIMIT) {
        try_lengths(&search, NO_LIMIT, unshared_loads);
    }
    if (!search.holds_best) {
        try_cut(&search, search.best);
    }
}

static void add_row(row_list *list, int row) {
    for (int i = 0; i < (int)list->count; i++) {
        if (row_list_at(*list, i) == row) {
            return;
        }
    }
    list->rows |= row << list->count++ * row_list::ROW_BITS;
}

/* A task may read a block that another span of the batch fills, in any cache group. */
static void add_inputs(queue_inputs *inputs, const attention_plan *plan, const batch *batch,
                       const attention_task *task) {
    int group = attention_group(&plan->shape);
    for (int i = task->first_query / group; i <= (task->first_query + task->query_count - 1) / group; i++) {
        add_row(&inputs->query_rows, plan->members[i].row);
    }
    for (const span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        int end = MIN(span->first_position + span->row_count, task->end_position);
        for (int position = MAX(span->first_position, task->first_position); position < end; position++) {
            const int32_t *blocks = batch->blocks + position / plan->shape.block_size;
            if (plan->shape.windowed_groups > 0 || blocks[span->first_block] == blocks[task->first_block]) {
                add_row(&inputs->key_rows, span->first_row + position - span->first_position);
                inputs->first_new_position = MIN(inputs->first_new_position, position);
            }
        }
    }
}

void attention_plan_batch(attention_plan *plan, const batch *batch) {
    bucket bucket = bucket_for(batch->row_count);
    split_kv_begin(plan, batch);
    choose_cut(plan, bucket);
    if (batch->row_count > FUSED_ROPE_ROWS) {
        return;
    }
    int queues = attention_plan_queues(plan, bucket, NARROW_TASK);
    for (int queue = 0; queue < queues && plan->tasks[queue].query_count > 0; queue++) {
        queue_inputs *inputs = &plan->tasks[queue].inputs;
        inputs->first_new_position = INT32_MAX;
        for (int index = queue; index != NO_TASK; index = plan->tasks[index].next) {
            add_inputs(inputs, plan, batch, &plan->tasks[index]);
        }
    }
}
