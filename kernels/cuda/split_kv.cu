#include "kernels/cuda/split_kv.cuh"

#include <algorithm>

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

split_kv *split_kv_new(const step_limits *limits, int task_capacity) {
    split_kv *splitter = (split_kv *)memory_new(1, sizeof *splitter);
    splitter->spans = (ordered_span *)memory_new(limits->spans, sizeof *splitter->spans);
    splitter->path =
        (int32_t *)memory_new(howmany(limits->positions, SPLIT_POSITIONS), sizeof *splitter->path);
    splitter->tasks = (attention_task *)memory_new(task_capacity, sizeof *splitter->tasks);
    return splitter;
}

void split_kv_free(split_kv *splitter) {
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

void split_kv_begin(attention_plan *plan, const batch *batch) {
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

int split_kv_shortest_shared(const attention_plan *plan, int least_shared) {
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

int64_t split_kv_count_partials(attention_plan *plan, split_kv_limits cut) {
    walk walk = {.plan = plan, .cut = cut, .only_counts = true};
    cut_batch(&walk);
    return walk.partials;
}

void split_kv_make_tasks(attention_plan *plan, split_kv_limits cut) {
    plan->splitter->task_count = 0;
    plan->piece_count = 0;
    plan->partial_count = 0;
    walk walk = {.plan = plan, .cut = cut};
    cut_batch(&walk);
}
