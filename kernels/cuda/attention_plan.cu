/* Searches for the cheapest cut of split_kv.cuh, and assigns its tasks to queues. */
#include "kernels/cuda/attention_plan.cuh"

#include <algorithm>
#include <array>

#include "kernels/cuda/split_kv.cuh"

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
    if (attention_has_large_heads(shape)) {
        return WARP_QUERIES;
    }
    return ATTENTION_WARPS * WARP_QUERIES / howmany(shape->head_size, WIDEST_VALUES);
}

/* 0 if there is no such kernel. */
static int wide_queries_of(const gpu *gpu, const kv_shape *shape) {
    if (shape->mla_rank > 0) {
        return 0;
    }
    if (attention_has_large_heads(shape)) {
        bool fits = gpu->shared_bytes >= LARGE_HEAD_GROUPS * ATTENTION_SHARED_BYTES;
        return fits ? LARGE_HEAD_GROUPS * WARP_QUERIES : 0;
    }
    return gpu->wgmma && shape->head_size <= WIDEST_VALUES ? WIDE_QUERIES : 0;
}

static int partial_capacity_of(const gpu *gpu, const kv_pool *pool, const kv_shape *shape,
                               const step_limits *limits, int row_tasks) {
    int64_t tasks = MAX(SPLIT_TASKS_PER_SM, howmany(limits->positions, SECTION_POSITIONS));
    int64_t to_fill_gpu = tasks * gpu->sm_count * task_queries_of(shape) / shape->query_heads;
    /* After a shared prefix, every split of the pool may be some row's own piece. */
    int64_t to_share =
        pool->slots / SPLIT_POSITIONS + howmany(SPARE_PARTIALS_PER_SPAN * limits->spans, row_tasks);
    int64_t possible = (int64_t)limits->rows * howmany(limits->positions, SPLIT_POSITIONS);
    size_t partial_bytes = shape->query_heads * (kv_value_size(shape) * sizeof(float) + sizeof(float2));
    int64_t affordable = gpu_margin_bytes(gpu) / 2 / pool->plan_count / partial_bytes;
    return (int)std::max<int64_t>(1, std::min({std::max(to_fill_gpu, to_share), possible, affordable}));
}

static void prepare(attention_plan *plan, gpu *gpu, const kv_pool *pool, const step_limits *limits) {
    plan->workers[NARROW_TASK] = MAX(1, BLOCKS_PER_SM * gpu->sm_count / plan->shape.kv_heads);
    plan->task_queries[NARROW_TASK] = task_queries_of(&plan->shape);
    plan->task_queries[WIDE_TASK] = wide_queries_of(gpu, &plan->shape);
    if (plan->task_queries[WIDE_TASK] > 0) {
        plan->workers[WIDE_TASK] = MAX(1, gpu->sm_count / plan->shape.kv_heads);
    }
    int row_tasks = howmany(attention_group(&plan->shape), plan->task_queries[NARROW_TASK]);
    plan->partial_capacity = partial_capacity_of(gpu, pool, &plan->shape, limits, row_tasks);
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
}

void attention_plans_make(gpu *gpu, kv_pool *pool, const step_limits *limits) {
    for (int layer = 0; layer < pool->layout.layer_count; layer++) {
        const kv_shape *shape = &pool->layout.layers[layer].shape;
        auto has_shape = [&](const attention_plan *plan) { return kv_shapes_equal(&plan->shape, shape); };
        if (shape->query_heads == 0 || std::any_of(pool->plans, pool->plans + pool->plan_count, has_shape)) {
            continue;
        }
        assert(pool->plan_count < MAX_ATTENTION_PLANS);
        attention_plan *plan = (attention_plan *)memory_new(1, sizeof *plan);
        *plan = {
            .shape = *shape, .index = pool->plan_count, .has_windowed_groups = pool->layout.group_count > 1};
        pool->plans[pool->plan_count++] = plan;
    }
    for (int i = 0; i < pool->plan_count; i++) {
        prepare(pool->plans[i], gpu, pool, limits);
    }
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
    int wanted = kind == WIDE_TASK
                     ? howmany(bucket.rows * attention_group(&plan->shape), plan->task_queries[kind])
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
            if (plan->has_windowed_groups || blocks[span->first_block] == blocks[task->first_block]) {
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
