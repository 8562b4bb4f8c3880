/* Which kernels attention launches, and that fusing them changes nothing. Only the emulator can count them.
 * An argument is a pattern of the tests to run. */
#include "base/memory.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/subjects.h"

enum {
    QUERY_HEADS = 6,
    KV_HEADS = 2,
    HEAD = 96,
    QUERIES = QUERY_HEADS * HEAD,
    QKV = QUERIES + 2 * KV_HEADS * HEAD,
    ROPE_WIDTH = 64,
    BLOCK = 256,
    BLOCKS = 6,
    MOST_ROWS = 48
};

static const int32_t IN_ORDER[MOST_ROWS] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

struct scene {
    struct backend_rig rig;
    struct kv_shape shape;
    struct rope_args rope_args;
    struct kv_pool *pool;
    struct activation *qkv;
    struct activation *queries;
    struct activation *out;
    char *host; /* for every block of the pool */
    int attended_layer;
    int window;
};

static void write_random(struct scene *scene, struct activation *out, int width) {
    float *values = backend_rig_random_values(&scene->rig, MOST_ROWS * width, 1);
    scene->rig.ops->write(scene->rig.backend, out, values, MOST_ROWS);
    free(values);
}

static void finish(struct scene *scene) {
    struct error error;
    assert_true(scene->rig.ops->finish_copies(scene->rig.backend, &error));
}

/* The pool starts as bytes that are small numbers in any type. */
static struct scene open_scene(const struct subject *subject, bool fp8) {
    struct scene scene = {backend_rig_open(subject, 5), {QUERY_HEADS, KV_HEADS, HEAD, BLOCK, .fp8 = fp8}};
    struct backend_rig *rig = &scene.rig;
    float *scales = backend_rig_random_values(rig, 2 * HEAD, 1);
    scene.rope_args.query_norm = (struct norm){backend_rig_vector(rig, scales, HEAD), NULL, 0.1F};
    scene.rope_args.key_norm = (struct norm){backend_rig_vector(rig, scales + HEAD, HEAD), NULL, 0.2F};
    free(scales);
    backend_rig_reserve(rig, MOST_ROWS, MOST_ROWS, BLOCKS * BLOCK);
    struct activation *rope_table = backend_rig_activation(rig, EXTENT_ROWS, ROPE_WIDTH, PRECISION_F32);
    scene.rope_args.rope_table = rope_table;
    scene.qkv = backend_rig_activation(rig, EXTENT_ROWS, QKV, PRECISION_EITHER);
    scene.queries = backend_rig_activation(rig, EXTENT_ROWS, QUERIES, PRECISION_OPERAND);
    scene.out = backend_rig_activation(rig, EXTENT_ROWS, QUERIES, PRECISION_OPERAND);
    write_random(&scene, rope_table, ROPE_WIDTH);
    write_random(&scene, scene.qkv, QKV);
    struct error error;
    size_t bytes = 2 * kv_layer_bytes(&scene.shape);
    scene.pool = backend_rig_pool(rig, &scene.shape, 2, BLOCKS);
    scene.host = rig->ops->new_host_memory(rig->backend, BLOCKS * bytes, &error);
    assert_non_null(scene.host);
    for (size_t i = 0; i < BLOCKS * bytes; i++) {
        scene.host[i] = (char)(0x38 + backend_rig_random_below(rig, 4));
    }
    for (int block = 0; block < BLOCKS; block++) {
        rig->ops->import_block(rig->backend, scene.pool, block, scene.host + block * bytes);
    }
    finish(&scene);
    return scene;
}

static void store(void *model, struct step *step) {
    struct scene *scene = model;
    scene->rig.ops->rope_store_kv(step, scene->queries, scene->pool, 0, scene->qkv, &scene->rope_args);
}

static void attend(void *model, struct step *step) {
    struct scene *scene = model;
    scene->rig.ops->attend(step, scene->out, scene->queries, scene->pool, scene->attended_layer, 0.3F,
                           scene->window, NULL);
}

static void store_and_attend(void *model, struct step *step) {
    store(model, step);
    attend(model, step);
}

static long count_launches(struct scene *scene, const struct batch *batch, forward_pass *pass) {
    long before = emulated.launches;
    backend_rig_run(&scene->rig, batch, pass, scene);
    finish(scene);
    return emulated.launches - before;
}

/* Every row has logits, as drafts do, so the batch replays a graph. */
static long launches_for(struct scene *scene, int rows, int context) {
    struct span span = {0, rows, context - rows};
    return count_launches(scene, &(struct batch){IN_ORDER, rows, &span, 1, IN_ORDER, BLOCKS, IN_ORDER, rows},
                          store_and_attend);
}

static void few_rows_take_one_kernel_and_a_fold_only_if_they_are_cut(void **state) {
    (void)state;
    for (int eager = 0; eager < 2; eager++) {
        struct scene scene = open_scene(eager ? &EAGER : &BF16, false);
        long graphs = emulated.graph_launches;
        assert_int_equal(launches_for(&scene, 1, 300), 1);
        assert_int_equal(launches_for(&scene, 1, BLOCKS * BLOCK), 2);
        assert_int_equal(launches_for(&scene, 1, 40), 1);
        assert_int_equal(launches_for(&scene, 8, 40), 1);
        assert_int_equal(launches_for(&scene, 9, 40), 2);
        assert_int_equal(launches_for(&scene, 9, BLOCKS * BLOCK), 3);
        assert_int_equal(emulated.graph_launches - graphs, eager ? 0 : 6);
        backend_rig_close(&scene.rig);
    }
}

/* Decode rows that share all but the last block of their contexts. */
static float *attend_shared_prefix(const struct subject *subject, long *launches) {
    struct scene scene = open_scene(subject, false);
    write_random(&scene, scene.queries, QUERIES);
    finish(&scene);
    struct span spans[MOST_ROWS];
    for (int row = 0; row < MOST_ROWS; row++) {
        spans[row] = (struct span){row, 1, (BLOCKS - 1) * BLOCK + row};
    }
    long graphs = emulated.graph_launches;
    *launches = count_launches(
        &scene, &(struct batch){IN_ORDER, MOST_ROWS, spans, MOST_ROWS, IN_ORDER, BLOCKS}, attend);
    assert_int_equal(emulated.graph_launches, graphs + 1);
    float *out = backend_rig_read(&scene.rig, scene.out, MOST_ROWS, QUERIES);
    backend_rig_close(&scene.rig);
    return out;
}

static void a_graph_reads_a_shared_prefix_with_wgmma_only_on_hopper(void **state) {
    (void)state;
    for (int capability = 8; capability <= 9; capability++) {
        emulated.capability = capability;
        long launches[2];
        float *plain = attend_shared_prefix(&BF16, &launches[0]);
        float *asked = attend_shared_prefix(&WGMMA_BF16, &launches[1]);
        assert_int_equal(launches[0], 2);
        assert_int_equal(launches[1], capability == 9 ? 3 : 2);
        assert_true(isfinite(plain[0]));
        assert_memory_equal(asked, plain, sizeof *plain * MOST_ROWS * QUERIES);
        free(plain);
        free(asked);
    }
}

static void attention_leaves_another_layers_store_to_its_own_kernel(void **state) {
    (void)state;
    struct scene scene = open_scene(&BF16, false);
    scene.attended_layer = 1;
    assert_int_equal(launches_for(&scene, 1, 40), 2);
    backend_rig_close(&scene.rig);
}

/* Of the queries, the results and the whole pool. */
static uint64_t hash_after(const struct batch *batch, bool fp8, int window, bool fused) {
    struct scene scene = open_scene(&BF16, fp8);
    scene.window = window;
    long launches = fused ? 0 : count_launches(&scene, batch, store);
    launches += count_launches(&scene, batch, fused ? store_and_attend : attend);
    assert_int_equal(launches, fused ? 2 : 3);
    float *out = backend_rig_read(&scene.rig, scene.out, batch->row_count, QUERIES);
    for (int i = 0; i < batch->row_count * QUERIES; i++) {
        assert_true(isfinite(out[i]));
    }
    free(out);
    free(backend_rig_read(&scene.rig, scene.queries, batch->row_count, QUERIES));
    size_t bytes = 2 * kv_layer_bytes(&scene.shape);
    for (int block = 0; block < BLOCKS; block++) {
        scene.rig.ops->export_block(scene.rig.backend, scene.host + block * bytes, scene.pool, block);
    }
    finish(&scene);
    uint64_t pool_hash = backend_rig_mix(0, scene.host, BLOCKS * bytes);
    return pool_hash + backend_rig_close(&scene.rig);
}

/* The last span ends one block and starts another. The others go on from the block that it ends, one of them
 * in a split that starts with new rows. */
static void fused_rope_leaves_what_its_own_kernel_would(void **state) {
    (void)state;
    static const int32_t TABLES[] = {0, 1, 2, 3, 0, 1, 2, 4, 0, 1, 2, 5};
    static const struct span SPANS[] = {
        {0, 1, 3 * BLOCK + 200, 4}, {1, 2, 3 * BLOCK, 8}, {3, 5, 3 * BLOCK - 3, 0}};
    struct batch batch = {IN_ORDER, 8, SPANS, COUNT_OF(SPANS), TABLES, COUNT_OF(TABLES)};
    for (int fp8 = 0; fp8 < 2; fp8++) {
        for (int window = 0; window < 100; window += 70) {
            assert_int_equal(hash_after(&batch, fp8, window, true), hash_after(&batch, fp8, window, false));
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(few_rows_take_one_kernel_and_a_fold_only_if_they_are_cut),
        cmocka_unit_test(a_graph_reads_a_shared_prefix_with_wgmma_only_on_hopper),
        cmocka_unit_test(attention_leaves_another_layers_store_to_its_own_kernel),
        cmocka_unit_test(fused_rope_leaves_what_its_own_kernel_would),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
