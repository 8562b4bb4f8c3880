/* That attention's work is cut legally and for speed, on a GPU of 132 processors and 80 GB. Any legal cut
 * gives the same bits, so no other test would notice a slow one. */
#include <algorithm>
#include <random>
#include <setjmp.h>
#include <stdarg.h>
#include <vector>

#include "kernels/cuda/attention_plan.cuh"

extern "C" {
#include <cmocka.h>
}

constexpr int BLOCK_SIZE = 16;
constexpr step_limits LIMITS = {8192, 1024, 131072};
constexpr kv_shape LLAMA_8B = {32, 8, 128, BLOCK_SIZE};
constexpr size_t POOL_SLOTS = 400000;

static bool with_wgmma; /* every test runs both ways */

/* A planner and its batch. */
struct scene {
    struct gpu gpu = {};
    attention_plan *plan;
    std::vector<span> spans;
    std::vector<int32_t> blocks;
    int rows = 0;

    explicit scene(kv_shape shape = LLAMA_8B, size_t gpu_bytes = (size_t)80 << 30) {
        cuda_settings settings = {0, DTYPE_BF16, 0.9};
        settings.wgmma = with_wgmma;
        char name[128];
        assert_true(gpu_open(&gpu, &settings, name, sizeof name));
        gpu.sm_count = 132;
        gpu.total_bytes = gpu_bytes;
        gpu.failure.code = ERROR_SETUP; /* so that it takes none of the memory that it pretends to have */
        kv_pool pool = {.slots = POOL_SLOTS};
        kv_layout_add_layer(&pool.layout, &shape, 0);
        attention_plans_make(&gpu, &pool, &LIMITS);
        plan = pool.plans[0];
    }

    ~scene() {
        attention_plan_free(plan);
        gpu_close(&gpu);
    }

    /* A span of `count` rows that ends a context. Its first `shared` positions are those of span `parent`. */
    void add(int context, int count, int shared = 0, int parent = 0) {
        spans.push_back({rows, count, context - count, (int32_t)blocks.size()});
        rows += count;
        for (int block = 0; block < howmany(context, BLOCK_SIZE); block++) {
            bool is_shared = block < shared / BLOCK_SIZE;
            blocks.push_back(is_shared ? blocks[spans[parent].first_block + block] : (int32_t)blocks.size());
        }
    }

    int context_of(int index) const {
        return spans[index].first_position + spans[index].row_count;
    }

    void run() {
        batch batch = {NULL, rows, spans.data(), (int)spans.size(), blocks.data(), (int)blocks.size()};
        attention_plan_batch(plan, &batch);
    }

    void clear() {
        spans.clear();
        blocks.clear();
        rows = 0;
    }
};

/* In positions, for one KV head. */
struct cost {
    int64_t read;
    int64_t even_load;
    int longest_task;
    int64_t makespan; /* when queues start in order, each as soon as there is room for it */
};

static int queues_of(const scene &scene, task_kind kind) {
    return attention_plan_queues(scene.plan, bucket_for(scene.rows), kind);
}

template <class Visit> static void for_each_task(const scene &scene, task_kind kind, Visit visit) {
    int first_queue = kind == WIDE_TASK ? queues_of(scene, NARROW_TASK) : 0;
    for (int queue = 0; queue < queues_of(scene, kind); queue++) {
        for (int index = first_queue + queue; index != NO_TASK; index = scene.plan->tasks[index].next) {
            assert_true(index < scene.plan->task_count);
            if (scene.plan->tasks[index].query_count > 0) {
                visit(queue, scene.plan->tasks[index]);
            }
        }
    }
}

static cost cost_of(const scene &scene, task_kind kind) {
    cost total = {};
    std::vector<int64_t> queues(queues_of(scene, kind));
    for_each_task(scene, kind, [&](int queue, const attention_task &task) {
        int length = task.end_position - task.first_position;
        queues[queue] += length;
        total.read += length;
        total.longest_task = MAX(total.longest_task, length);
    });
    std::vector<int64_t> workers(MAX(scene.plan->workers[kind], 1));
    for (int64_t length : queues) {
        *std::min_element(workers.begin(), workers.end()) += length;
    }
    total.makespan = *std::max_element(workers.begin(), workers.end());
    total.even_load = total.read / workers.size();
    return total;
}

/* The slack is for the prices of a merge and of tasks, and for a split's rounding. */
static void assert_even(const scene &scene) {
    constexpr int WIDE_SPEED = 4;
    cost narrow = cost_of(scene, NARROW_TASK);
    cost wide = cost_of(scene, WIDE_TASK);
    int64_t limit = (int64_t)(1.3 * (narrow.even_load + wide.even_load / WIDE_SPEED)) + 3 * SPLIT_POSITIONS;
    assert_in_range(MAX(narrow.longest_task, wide.longest_task / WIDE_SPEED), 1, limit);
    assert_in_range(narrow.makespan + wide.makespan / WIDE_SPEED, 1, limit);
}

static bool is_legal_piece(int start, int end, int context) {
    if (start % SECTION_POSITIONS != 0) {
        return start % SPLIT_POSITIONS == 0 && end - start <= SPLIT_POSITIONS;
    }
    return end - start <= SECTION_POSITIONS ||
           (start == 0 && (end == context || end % SECTION_POSITIONS == 0));
}

static const span &span_of(const scene &scene, int row) {
    auto starts_after = [](int wanted, const span &span) { return wanted < span.first_row; };
    return std::upper_bound(scene.spans.begin(), scene.spans.end(), row, starts_after)[-1];
}

/* Checks that a task gives a member the piece that the merge expects, from the member's own blocks. */
static void check_piece(const scene &scene, const attention_task &task, const attention_member &member) {
    const int32_t *starts = scene.plan->piece_starts + member.first_piece;
    int context = member.position + 1;
    assert_true(task.piece < MAX(member.partial_count, 1) && task.earliest_query <= member.position);
    int start = member.partial_count > 0 ? starts[task.piece] : 0;
    int end = task.piece + 1 < member.partial_count ? starts[task.piece + 1] : context;
    assert_true(task.first_position == start && MIN(task.end_position, context) == end);
    assert_true((start == 0) == (task.piece == 0) && start < end && is_legal_piece(start, end, context));
    const int32_t *own = &scene.blocks[span_of(scene, member.row).first_block];
    const int32_t *read = &scene.blocks[task.first_block];
    assert_true(own == read || std::equal(own + start / BLOCK_SIZE, own + howmany(end, BLOCK_SIZE),
                                          read + start / BLOCK_SIZE));
}

/* Each piece of each query is in exactly one task, and each partial sum has a place of its own. */
static void assert_legal(const scene &scene) {
    const attention_plan *plan = scene.plan;
    int group = attention_group(&plan->shape);
    std::vector<int> row_uses(scene.rows);
    int partials = 0;
    for (int i = 0; i < scene.rows; i++) {
        const attention_member &member = plan->members[i];
        const span &span = span_of(scene, member.row);
        assert_true(row_uses[member.row]++ == 0 && member.first_partial == partials);
        assert_int_equal(member.position, span.first_position + member.row - span.first_row);
        partials += member.partial_count;
    }
    assert_true(partials == plan->partial_count && partials <= plan->partial_capacity);
    assert_true(plan->task_count <= plan->task_capacity);
    std::vector<int> writes((size_t)(scene.rows + partials) * group);
    auto count_writes = [&](const attention_task &task) {
        for (int query = task.first_query; query < task.first_query + task.query_count; query++) {
            const attention_member &member = plan->members[query / group];
            if (member.position < task.first_position) {
                continue;
            }
            if (query == task.first_query || query % group == 0) {
                check_piece(scene, task, member);
            }
            int place =
                member.partial_count > 0 ? scene.rows + member.first_partial + task.piece : query / group;
            assert_int_equal(writes[(size_t)place * group + query % group]++, 0);
        }
    };
    for (task_kind kind : {NARROW_TASK, WIDE_TASK}) {
        for_each_task(scene, kind, [&](int, const attention_task &task) {
            assert_true(task.query_count <= plan->task_queries[kind]);
            assert_true(kind == NARROW_TASK || plan->has_wide_tasks);
            count_writes(task);
        });
    }
    auto has_result = [](const attention_member &member) { return member.partial_count == 0; };
    int64_t results = std::count_if(plan->members, plan->members + scene.rows, has_result);
    assert_int_equal(std::count(writes.begin(), writes.end(), 1), (results + partials) * group);
}

static void a_long_context_is_read_once_by_many_blocks(void **) {
    scene scene;
    scene.add(32768, 1);
    scene.run();
    assert_int_equal(cost_of(scene, NARROW_TASK).read, 32768);
    assert_even(scene);
    assert_true(cost_of(scene, NARROW_TASK).longest_task <= 32768 / scene.plan->workers[NARROW_TASK]);
}

static void any_chunk_after_any_prefix_fills_the_gpu(void **) {
    scene scene;
    for (int context : {1000, 4096, 9000, 16400, 40000, 131072}) {
        for (int rows = 1; rows <= MIN(context, LIMITS.rows); rows += 1 + rows / 3) {
            scene.clear();
            scene.add(context, rows);
            scene.run();
            assert_legal(scene);
            assert_even(scene);
        }
    }
}

/* For row groups of `streams` decode rows in all. */
static void assert_reads(const scene &scene, int streams, int shared, int own) {
    int shared_reads = streams * 4 / (with_wgmma ? WIDE_QUERIES : 64) * shared;
    assert_int_equal(cost_of(scene, WIDE_TASK).read, with_wgmma ? shared_reads : 0);
    assert_int_equal(cost_of(scene, NARROW_TASK).read, streams * own + (with_wgmma ? 0 : shared_reads));
}

static void a_shared_prefix_is_read_once_for_each_task_of_queries(void **) {
    scene scene;
    for (int stream = 0; stream < 256; stream++) {
        scene.add(4096 + 256, 1, stream < 2 ? 0 : 4096, stream % 2);
    }
    scene.run();
    assert_reads(scene, 256, 4096, 256);
    assert_int_equal(scene.plan->partial_count, 2 * 256);
}

/* One split is common to all, which would leave each row a partial sum for every other split. */
static void without_room_for_every_row_group_the_long_prefixes_stay_shared(void **) {
    scene scene;
    for (int stream = 0; stream < 1024; stream++) {
        scene.add(3840 + 16, 1, stream < 2 ? stream * 256 : 3840, stream < 2 ? 0 : stream % 2);
    }
    scene.run();
    assert_legal(scene);
    assert_reads(scene, 1024, 3840, 16);
}

static int partials_of(int streams, int context, int rows, int shared = 0) {
    scene scene;
    for (int stream = 0; stream < streams; stream++) {
        scene.add(context, rows, stream > 0 ? shared : 0);
    }
    scene.run();
    return scene.plan->partial_count;
}

static void nothing_is_cut_unless_that_pays_for_the_merge(void **) {
    assert_int_equal(partials_of(256, 1024, 1), 0);
    assert_int_equal(partials_of(64, 8192, 1), 0);
    assert_int_equal(partials_of(4, 2048, 2048), 0);
    assert_int_equal(partials_of(1, 512, 1), 0);
    assert_int_equal(partials_of(8, 300, 1, 256), 0);
    assert_int_equal(partials_of(1, 1024, 1), 4);
}

/* Decode rows in a forest of prefixes, then drafts and chunks. Sizes are spread over their magnitudes. */
static void add_random_spans(scene &scene, std::mt19937 &random) {
    auto up_to = [&](int most) {
        int limit = most >> random() % 10;
        return 1 + (int)(random() % MAX(limit, 1));
    };
    int64_t free_slots = POOL_SLOTS;
    int longest = up_to(LIMITS.positions);
    int decodes = random() % 4 == 0 ? 0 : up_to(LIMITS.spans - 8);
    int chunks = decodes == 0 || random() % 2 == 0 ? 1 + random() % 8 : 0;
    int sharing = random() % 3;
    for (int i = 0; i < decodes + chunks; i++) {
        int count = i < decodes ? 1 : 1 + up_to(LIMITS.rows / chunks / 2);
        int parent = i > 0 ? up_to(i) - 1 : 0;
        int shared = i > 0 && (int)(random() % 2) < sharing ? scene.context_of(parent) - 1 : 0;
        shared = random() % 2 == 0 ? shared : random() % (shared + 1);
        shared = MIN(shared, LIMITS.positions - count);
        int wanted = random() % 2 == 0 ? longest : up_to(longest);
        int own = MAX(count, MIN(MIN(wanted, free_slots / 2), LIMITS.positions - shared));
        free_slots -= own;
        scene.add(shared + own, count, shared, parent);
    }
}

static void plan_random_batches(scene &&scene, int batches, bool has_room) {
    std::mt19937 random(scene.plan->partial_capacity);
    for (int i = 0; i < batches; i++) {
        scene.clear();
        add_random_spans(scene, random);
        scene.run();
        assert_legal(scene);
        if (has_room) {
            assert_even(scene);
        }
    }
}

static void random_batches_are_covered_once_and_evenly(void **) {
    plan_random_batches(scene(LLAMA_8B), 300, true);
    plan_random_batches(scene({32, 32, 96, BLOCK_SIZE}), 100, true);
    plan_random_batches(scene({28, 4, 128, BLOCK_SIZE}), 100, true);
    plan_random_batches(scene({4, 1, 256, BLOCK_SIZE}), 100, true);
    plan_random_batches(scene({16, 1, 576, BLOCK_SIZE, 512}), 100, true);
}

static void partial_sums_keep_within_half_of_the_margin(void **) {
    for (size_t mib : {1, 100, 2000, 24000}) {
        scene small(LLAMA_8B, mib << 20);
        size_t partial_bytes = LLAMA_8B.query_heads * (LLAMA_8B.head_size + 2) * sizeof(float);
        assert_true((small.plan->partial_capacity - 1) * partial_bytes <= gpu_margin_bytes(&small.gpu) / 2);
        plan_random_batches(std::move(small), 40, false);
    }
}

int main(int argc, char **argv) {
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_long_context_is_read_once_by_many_blocks),
        cmocka_unit_test(any_chunk_after_any_prefix_fills_the_gpu),
        cmocka_unit_test(a_shared_prefix_is_read_once_for_each_task_of_queries),
        cmocka_unit_test(without_room_for_every_row_group_the_long_prefixes_stay_shared),
        cmocka_unit_test(nothing_is_cut_unless_that_pays_for_the_merge),
        cmocka_unit_test(random_batches_are_covered_once_and_evenly),
        cmocka_unit_test(partial_sums_keep_within_half_of_the_margin),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    with_wgmma = true;
    return failed + cmocka_run_group_tests(tests, NULL, NULL);
}
