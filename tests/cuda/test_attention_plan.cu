/* That attention's work is cut for speed, at the 8B model's shape on 132 processors. Any cut gives the same
 * bits, so no other test would notice a slow one. */
#include <setjmp.h>
#include <stdarg.h>
#include <vector>

#include "kernels/cuda/attention_plan.cuh"

extern "C" {
#include <cmocka.h>
}

constexpr int BLOCK_SIZE = 16;
constexpr int GROUP = 4;

struct cost {
    int tasks;
    int64_t positions_read;
    int partials;
};

/* Each stream ends with `rows` rows of this step. They have `prefixes` different prefixes, in turn. */
static cost plan_streams(int streams, int prefixes, int prefix, int own, int rows) {
    std::vector<span> spans;
    std::vector<int32_t> blocks;
    for (int stream = 0; stream < streams; stream++) {
        spans.push_back({stream * rows, rows, prefix + own - rows, (int32_t)blocks.size()});
        for (int position = 0; position < prefix + own; position += BLOCK_SIZE) {
            int start =
                position < prefix ? stream % prefixes * prefix : (prefixes - 1) * prefix + stream * own;
            blocks.push_back((start + position) / BLOCK_SIZE);
        }
    }
    gpu gpu = {};
    cuda_settings settings = {0, DTYPE_BF16, 0.9};
    char name[128];
    assert_true(gpu_open(&gpu, &settings, name, sizeof name));
    gpu.processors = 132;
    kv_pool pool = {{32, 8 * GROUP, 8, 128, BLOCK_SIZE}, 400000};
    step_limits limits = {8192, 1024, 131072};
    attention_plan *plan = attention_plan_new(&gpu, &pool, &limits);
    batch batch = {NULL, streams * rows, spans.data(), streams, blocks.data(), (int)blocks.size()};
    attention_plan_batch(plan, &batch);
    cost total = {plan->task_count, 0, plan->partial_count};
    for (int i = 0; i < plan->task_count; i++) {
        total.positions_read += plan->tasks[i].end_position - plan->tasks[i].first_position;
    }
    attention_plan_free(plan);
    gpu_close(&gpu);
    return total;
}

static void a_long_context_is_read_once_by_many_blocks(void **) {
    cost one = plan_streams(1, 1, 0, 32768, 1);
    assert_int_equal(one.tasks, 32768 / SPLIT_POSITIONS);
    assert_int_equal(one.positions_read, 32768);
}

static void a_shared_prefix_is_read_once_for_each_task_of_queries(void **) {
    cost shared = plan_streams(256, 2, 4096, 256, 1);
    assert_int_equal(shared.positions_read, 256 * GROUP / TASK_QUERIES * 4096 + 256 * 256);
    assert_int_equal(shared.partials, 2 * 256);
}

static void a_batch_that_fills_the_gpu_leaves_no_partial_sums(void **) {
    assert_int_equal(plan_streams(256, 1, 0, 1024, 1).partials, 0);
    assert_int_equal(plan_streams(4, 1, 0, 2048, 2048).partials, 0);
}

static void a_short_chunk_after_a_long_prefix_is_spread_too(void **) {
    assert_true(plan_streams(1, 1, 16384, 16, 16).tasks >= 64);
}

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_long_context_is_read_once_by_many_blocks),
        cmocka_unit_test(a_shared_prefix_is_read_once_for_each_task_of_queries),
        cmocka_unit_test(a_batch_that_fills_the_gpu_leaves_no_partial_sums),
        cmocka_unit_test(a_short_chunk_after_a_long_prefix_is_spread_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
