/* What is particular to this back end's attention. Runs on a GPU too.
 * An argument is a pattern of the tests to run. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "tests/cuda/subjects.h"

enum {
    HEAD = 16,
    QKV = 3 * HEAD,
    SPLIT = 256,
    MOST_SPLITS = 12,
    LONG_SPLITS = 40, /* two sections and a half */
    STREAMS = 24,
    POOL_BLOCKS = 1 + 2 * MOST_SPLITS
};

/* One head, with blocks as long as a split. */
struct scene {
    struct backend_rig rig;
    struct kv_pool *pool;
    struct activation *qkv;
    struct activation *rope_table;
    struct activation *queries;
    struct activation *out;
    int window;
};

static void store(void *model, struct step *step) {
    struct scene *scene = model;
    scene->rig.ops->rope_store_kv(step, scene->queries, scene->pool, 0, scene->qkv,
                                  &(struct rope_args){.rope_table = scene->rope_table});
}

static void attend(void *model, struct step *step) {
    struct scene *scene = model;
    scene->rig.ops->attend(step, scene->out, scene->queries, scene->pool, 0, 1, scene->window, NULL);
}

static struct scene open_scene(const struct subject *subject) {
    struct scene scene = {backend_rig_open(subject, 3)};
    struct backend_rig *rig = &scene.rig;
    backend_rig_reserve(rig, SPLIT, STREAMS, LONG_SPLITS * SPLIT);
    scene.qkv = backend_rig_activation(rig, EXTENT_ROWS, QKV, PRECISION_F32);
    scene.rope_table = backend_rig_activation(rig, EXTENT_ROWS, HEAD, PRECISION_F32);
    scene.queries = backend_rig_activation(rig, EXTENT_ROWS, HEAD, PRECISION_OPERAND);
    scene.out = backend_rig_activation(rig, EXTENT_ROWS, HEAD, PRECISION_OPERAND);
    scene.pool = backend_rig_pool(rig, &(struct kv_shape){1, 1, HEAD, SPLIT}, 1, POOL_BLOCKS);
    float *rope_table = backend_rig_random_values(rig, SPLIT * HEAD, 1);
    rig->ops->write(rig->backend, scene.rope_table, rope_table, SPLIT);
    free(rope_table);
    return scene;
}

static const int32_t TOKENS[SPLIT];

static void fill_block(struct scene *scene, int32_t block, const float *qkv) {
    scene->rig.ops->write(scene->rig.backend, scene->qkv, qkv, SPLIT);
    struct batch batch = {TOKENS, SPLIT, &(struct span){.row_count = SPLIT}, 1, &block, 1};
    backend_rig_run(&scene->rig, &batch, store, scene);
}

static float *attend_first_block(struct scene *scene, const float *qkv) {
    fill_block(scene, 0, qkv);
    backend_rig_run_rows(&scene->rig, SPLIT, attend, scene);
    return backend_rig_read(&scene->rig, scene->out, SPLIT, HEAD);
}

static void check_overflow(const struct subject *subject) {
    enum {
        SPOILT = 70
    };
    struct scene scene = open_scene(subject);
    float *qkv = backend_rig_random_values(&scene.rig, SPLIT * QKV, 1);
    float *clean = attend_first_block(&scene, qkv);
    qkv[SPOILT * QKV + 2 * HEAD + 5] = 1e6F;
    float *spoilt = attend_first_block(&scene, qkv);
    assert_memory_equal(spoilt, clean, SPOILT * HEAD * sizeof *clean);
    for (int i = SPOILT * HEAD; i < SPLIT * HEAD; i++) {
        assert_true(isnan(spoilt[i]) && isfinite(clean[i]));
    }
    free(qkv);
    free(clean);
    free(spoilt);
    backend_rig_close(&scene.rig);
}

static void a_value_that_overflows_spoils_only_the_rows_that_see_it(void **state) {
    (void)state;
    check_overflow(&F16);
}

static float *decode(struct scene *scene, const float *queries, const struct span *spans, int count,
                     const int32_t *blocks) {
    scene->rig.ops->write(scene->rig.backend, scene->queries, queries, count);
    struct batch batch = {TOKENS, count, spans, count, blocks, STREAMS * MOST_SPLITS};
    backend_rig_run(&scene->rig, &batch, attend, scene);
    return backend_rig_read(&scene->rig, scene->out, count, HEAD);
}

/* All streams share one split, and then each half of them many more, with ends of every kind. */
static void a_tree_of_prefixes_gives_each_row_its_own_bits(void **state) {
    (void)state;
    struct scene scene = open_scene(&BF16);
    for (int block = 0; block < POOL_BLOCKS; block++) {
        float *qkv = backend_rig_random_values(&scene.rig, SPLIT * QKV, 1.5F);
        fill_block(&scene, block, qkv);
        free(qkv);
    }
    int32_t blocks[STREAMS * MOST_SPLITS];
    struct span spans[STREAMS];
    for (int stream = 0; stream < STREAMS; stream++) {
        for (int split = 0; split < MOST_SPLITS; split++) {
            blocks[stream * MOST_SPLITS + split] = split == 0 ? 0 : 2 * split + stream % 2;
        }
        int short_by = stream < 4 ? 0 : stream % 3 * SPLIT + (stream % 5 == 0 ? 0 : 37 * stream);
        spans[stream] = (struct span){stream, 1, MOST_SPLITS * SPLIT - 1 - short_by, stream * MOST_SPLITS};
    }
    float *queries = backend_rig_random_values(&scene.rig, STREAMS * HEAD, 1);
    float *together = decode(&scene, queries, spans, STREAMS, blocks);
    for (int stream = 0; stream < STREAMS; stream++) {
        spans[stream].first_row = 0;
        float *alone = decode(&scene, queries + stream * HEAD, &spans[stream], 1, blocks);
        assert_true(isfinite(alone[0]));
        assert_memory_equal(alone, together + stream * HEAD, HEAD * sizeof *alone);
        free(alone);
    }
    free(queries);
    free(together);
    backend_rig_close(&scene.rig);
}

/* A long context goes round a few blocks, and then round their twins, whose odd value columns are negated.
 * There the true result is zero, and what is left is rounding, which any other order of sums would change. */
enum {
    ROUND = 5
};

static float *fill_twins(struct scene *scene) {
    float rope_table[SPLIT * HEAD];
    for (int i = 0; i < SPLIT * HEAD; i++) {
        rope_table[i] = i % HEAD < HEAD / 2 ? 1 : 0;
    }
    scene->rig.ops->write(scene->rig.backend, scene->rope_table, rope_table, SPLIT);
    float *qkv = backend_rig_random_values(&scene->rig, 2 * ROUND * SPLIT * QKV, 1);
    for (int i = 0; i < ROUND * SPLIT * QKV; i++) {
        qkv[i] = backend_rig_round(&scene->rig, qkv[i]);
        qkv[ROUND * SPLIT * QKV + i] = i % QKV >= 2 * HEAD && i % 2 == 1 ? -qkv[i] : qkv[i];
    }
    for (int block = 0; block < 2 * ROUND; block++) {
        fill_block(scene, block, qkv + block * SPLIT * QKV);
    }
    return qkv;
}

/* Each stream is the context's last `rows` rows, and every row's query is the first of `qkv`. Returns the
 * last. */
static float *attend_long_context(struct scene *scene, const float *qkv, int streams, int rows) {
    int32_t blocks[LONG_SPLITS];
    for (int split = 0; split < LONG_SPLITS; split++) {
        blocks[split] = split % (2 * ROUND);
    }
    struct span spans[STREAMS];
    for (int stream = 0; stream < streams; stream++) {
        spans[stream] = (struct span){stream * rows, rows, LONG_SPLITS * SPLIT - rows};
    }
    float queries[SPLIT * HEAD];
    int count = streams * rows;
    for (int i = 0; i < count * HEAD; i++) {
        queries[i] = qkv[i % HEAD];
    }
    scene->rig.ops->write(scene->rig.backend, scene->queries, queries, count);
    backend_rig_run(&scene->rig, &(struct batch){TOKENS, count, spans, streams, blocks, LONG_SPLITS}, attend,
                    scene);
    float *out = backend_rig_read(&scene->rig, scene->out, count, HEAD);
    return memmove(out, out + (count - 1) * HEAD, HEAD * sizeof *out);
}

static double attend_in_f64(const float *qkv, int window, int column) {
    double sum = 0;
    double mass = 0;
    for (int position = window > 0 ? LONG_SPLITS * SPLIT - window : 0; position < LONG_SPLITS * SPLIT;
         position++) {
        const float *row = qkv + position % (2 * ROUND * SPLIT) * QKV;
        double score = 0;
        for (int i = 0; i < HEAD; i++) {
            score += (double)qkv[i] * row[HEAD + i];
        }
        sum += exp(score) * row[2 * HEAD + column];
        mass += exp(score);
    }
    return sum / mass;
}

/* A batch is a count of streams, and of the rows of each. */
static void check_cuts(const struct subject *eager, const int (*batches)[2], size_t batch_count) {
    static const int WINDOWS[] = {0, 4 * ROUND * SPLIT, 4500};
    struct scene scene = open_scene(eager); /* a graph would keep its first window */
    float *qkv = fill_twins(&scene);
    for (size_t i = 0; i < COUNT_OF(WINDOWS); i++) {
        scene.window = WINDOWS[i];
        float *alone = attend_long_context(&scene, qkv, 1, 1);
        int rounded_columns = 0;
        for (int column = 0; column < HEAD; column++) {
            assert_near(alone[column], attend_in_f64(qkv, scene.window, column), 5e-4);
            rounded_columns += alone[column] != 0 && fabsf(alone[column]) < 1e-7F;
        }
        assert_true(rounded_columns > 0 || scene.window % SPLIT != 0);
        for (size_t j = 0; j < batch_count; j++) {
            float *together = attend_long_context(&scene, qkv, batches[j][0], batches[j][1]);
            assert_memory_equal(together, alone, HEAD * sizeof *alone);
            free(together);
        }
        free(alone);
    }
    free(qkv);
    backend_rig_close(&scene.rig);
}

/* On the emulator's 6 processors these batches are cut into splits, into sections, after two sections, and
 * not at all; the last two have tasks for more than one warp's queries, and the very last is a row group. */
static void every_cut_of_several_sections_gives_the_same_bits(void **state) {
    (void)state;
    static const int BATCHES[][2] = {{2, 2}, {5, 2}, {10, 2}, {12, 2}, {6, 17}, {STREAMS, 1}};
    check_cuts(&EAGER, BATCHES, COUNT_OF(BATCHES));
}

static void a_layer_agrees_with_the_cpu_at_each_head_size_and_group(void **state) {
    (void)state;
    static const int SHAPES[][3] = {{2, 2, 128}, {6, 2, 64},  {4, 1, 64}, {7, 1, 128},
                                    {8, 1, 128}, {1, 1, 144}, {71, 1, 16}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        struct model_config config = small_config(SHAPES[i][0], SHAPES[i][1], SHAPES[i][2]);
        assert_string_equal(run_self_test(&F16, config).message, "");
        assert_string_equal(run_self_test(&BF16, config).message, "");
    }
}

static void rows_take_positions_biases_and_sums(void **state) {
    (void)state;
    check_row_variants(&BF16);
    check_row_variants(&F16);
}

static void windows_and_head_norms_are_right_and_the_same_in_any_batch(void **state) {
    (void)state;
    check_attention_variants(&BF16);
}

static void sinks_layouts_and_large_heads_are_right_and_the_same_in_any_batch(void **state) {
    (void)state;
    check_attention_of_families(&WGMMA_BF16);
}

static void mla_attention_is_right_and_the_same_in_any_batch(void **state) {
    (void)state;
    check_mla_attention(&BF16);
}

static void fp8_attention_is_right_and_the_same_in_any_batch(void **state) {
    (void)state;
    check_fp8_attention(&BF16);
    check_fp8_attention(&F16);
}

/* The self-test holds a prefill, whose tasks are wide, to the bits of decode rows, whose tasks are not. */
static void wgmma_keeps_the_bits_at_each_head_size_and_type(void **state) {
    (void)state;
    for (int fp8 = 0; fp8 < 2; fp8++) {
        const struct model_settings settings = {.kv_fp8 = fp8};
        const struct subject *subjects[] = {&WGMMA_BF16, &WGMMA_F16};
        assert_string_equal(run_self_test_with(subjects[fp8], small_config(4, 1, 128), &settings).message,
                            "");
        assert_string_equal(run_self_test_with(subjects[!fp8], small_config(6, 2, 48), &settings).message,
                            "");
    }
    check_overflow(&WGMMA_F16);
}

static void wgmma_keeps_the_bits_of_long_contexts_and_windows(void **state) {
    (void)state;
    static const int BATCHES[][2] = {{1, 70}};
    check_cuts(&WGMMA_EAGER, BATCHES, COUNT_OF(BATCHES));
    check_attention_variants(&WGMMA_BF16);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_that_overflows_spoils_only_the_rows_that_see_it),
        cmocka_unit_test(a_tree_of_prefixes_gives_each_row_its_own_bits),
        cmocka_unit_test(every_cut_of_several_sections_gives_the_same_bits),
        cmocka_unit_test(a_layer_agrees_with_the_cpu_at_each_head_size_and_group),
        cmocka_unit_test(rows_take_positions_biases_and_sums),
        cmocka_unit_test(windows_and_head_norms_are_right_and_the_same_in_any_batch),
        cmocka_unit_test(sinks_layouts_and_large_heads_are_right_and_the_same_in_any_batch),
        cmocka_unit_test(mla_attention_is_right_and_the_same_in_any_batch),
        cmocka_unit_test(fp8_attention_is_right_and_the_same_in_any_batch),
        cmocka_unit_test(wgmma_keeps_the_bits_at_each_head_size_and_type),
        cmocka_unit_test(wgmma_keeps_the_bits_of_long_contexts_and_windows),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
