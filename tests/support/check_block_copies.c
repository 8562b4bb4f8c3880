#include "base/memory.h"
#include "tests/support/backend_rig.h"

enum {
    LAYERS = 3,
    POOL_BLOCKS = 3,
    MOST_ROWS = 128
};

/* The second has blocks large enough for a back end to pad. */
static const struct kv_shape SHAPES[] = {{4, 2, 16, 16}, {2, 2, 128, MOST_ROWS}};
static const struct kv_shape FP8_SHAPES[] = {{4, 2, 16, 16, .fp8 = true},
                                             {2, 2, 128, MOST_ROWS, .fp8 = true}};

/* One sequence that fills one block. */
struct scene {
    struct backend_rig rig;
    const struct kv_shape *shape;
    struct kv_pool *pool;
    struct activation *qkv[LAYERS];
    struct activation *out[LAYERS];
    struct activation *rope_table;
    struct activation *queries;
};

static void store(void *model, struct step *step) {
    const struct scene *scene = model;
    for (int layer = 0; layer < LAYERS; layer++) {
        scene->rig.ops->rope_store_kv(step, scene->queries, scene->pool, layer, scene->qkv[layer],
                                      &(struct rope_args){.rope_table = scene->rope_table});
    }
}

/* Leaves the same queries as `store`, and other keys and values in all layers but the last. */
static void spoil(void *model, struct step *step) {
    const struct scene *scene = model;
    for (int layer = 0; layer < LAYERS; layer++) {
        scene->rig.ops->rope_store_kv(step, scene->queries, scene->pool, layer, scene->qkv[LAYERS - 1],
                                      &(struct rope_args){.rope_table = scene->rope_table});
    }
}

static void attend(void *model, struct step *step) {
    const struct scene *scene = model;
    for (int layer = 0; layer < LAYERS; layer++) {
        scene->rig.ops->attend(step, scene->out[layer], scene->queries, scene->pool, layer, 0.1F, 0, NULL);
    }
}

static void run(struct scene *scene, forward_pass *pass, int32_t block) {
    static const int32_t TOKENS[MOST_ROWS];
    int rows = scene->shape->block_size;
    struct batch batch = {TOKENS, rows, &(struct span){.row_count = rows}, 1, &block, 1};
    backend_rig_run(&scene->rig, &batch, pass, scene);
}

/* A hash of what attention makes of a block. */
static uint64_t observe(struct scene *scene, int32_t block) {
    int rows = scene->shape->block_size;
    int width = scene->shape->query_heads * scene->shape->head_size;
    uint64_t hash = 0;
    run(scene, attend, block);
    for (int layer = 0; layer < LAYERS; layer++) {
        float *values = backend_rig_read(&scene->rig, scene->out[layer], rows, width);
        hash = backend_rig_mix(hash, values, sizeof *values * rows * width);
        free(values);
    }
    return hash;
}

static struct activation *random_activation(struct backend_rig *rig, int rows, int width) {
    struct activation *activation = backend_rig_activation(rig, EXTENT_ROWS, width, PRECISION_F32);
    float *values = backend_rig_random_values(rig, (size_t)rows * width, 1);
    rig->ops->write(rig->backend, activation, values, rows);
    free(values);
    return activation;
}

static void set_up(struct scene *scene) {
    struct backend_rig *rig = &scene->rig;
    const struct kv_shape *shape = scene->shape;
    int rows = shape->block_size;
    int width = shape->query_heads * shape->head_size;
    backend_rig_reserve(rig, rows, 1, rows);
    for (int layer = 0; layer < LAYERS; layer++) {
        scene->qkv[layer] = random_activation(rig, rows, width + 2 * shape->kv_heads * shape->head_size);
        scene->out[layer] = backend_rig_activation(rig, EXTENT_ROWS, width, PRECISION_OPERAND);
    }
    scene->rope_table = random_activation(rig, rows, shape->head_size);
    scene->queries = backend_rig_activation(rig, EXTENT_ROWS, width, PRECISION_OPERAND);
    scene->pool = backend_rig_pool(rig, shape, LAYERS, POOL_BLOCKS);
}

static uint64_t check_shape(const struct subject *subject, const struct kv_shape *shape) {
    struct scene scene = {backend_rig_open(subject, 1), shape};
    set_up(&scene);
    struct backend *backend = scene.rig.backend;
    const struct backend_ops *ops = backend->ops;
    size_t bytes = LAYERS * kv_layer_bytes(shape);
    struct error error;
    char *host = ops->new_host_memory(backend, 2 * bytes, &error);
    assert_non_null(host);
    run(&scene, store, 0);
    uint64_t stored = observe(&scene, 0);

    run(&scene, store, 1);
    ops->export_block(backend, host, scene.pool, 1);
    run(&scene, spoil, 1);
    ops->import_block(backend, scene.pool, 2, host);
    assert_int_equal(observe(&scene, 2), stored);
    assert_int_not_equal(observe(&scene, 1), stored);

    ops->export_block(backend, host + bytes, scene.pool, 0);
    assert_true(ops->finish_copies(backend, &error));
    assert_memory_equal(host, host + bytes, bytes);
    return backend_rig_close(&scene.rig);
}

uint64_t check_block_copies(const struct subject *subject) {
    return check_shape(subject, &SHAPES[0]) + check_shape(subject, &SHAPES[1]);
}

uint64_t check_fp8_block_copies(const struct subject *subject) {
    return check_shape(subject, &FP8_SHAPES[0]) + check_shape(subject, &FP8_SHAPES[1]);
}
