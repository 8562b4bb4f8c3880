/* Single elements of an FP8 pool. One sequence fills one block, and nothing is turned or normed. */
#include <string.h>

#include "base/memory.h"
#include "kernels/scalar_math.h"
#include "tests/support/attention_scene.h"

enum {
    MOST_ROWS = 256,
    SPOILT_ROWS = 32,
    SPOILT_WINDOW = 5
};

struct block_scene {
    struct backend_rig rig;
    struct kv_shape shape;
    int window;
    int qkv_width;
    int out_width;
    struct kv_pool *pool;
    struct activation *qkv;
    struct activation *queries;
    struct activation *out;
};

static struct block_scene open_scene(const struct subject *subject, struct kv_shape shape, int window) {
    struct block_scene scene = {.rig = backend_rig_open(subject, 1),
                                .shape = shape,
                                .window = window,
                                .qkv_width = (shape.query_heads + 2 * shape.kv_heads) * shape.head_size,
                                .out_width = shape.query_heads * shape.head_size};
    struct backend_rig *rig = &scene.rig;
    backend_rig_reserve(rig, shape.block_size, 1, shape.block_size);
    scene.qkv = backend_rig_activation(rig, EXTENT_ROWS, scene.qkv_width, PRECISION_F32);
    scene.queries = backend_rig_activation(rig, EXTENT_ROWS, scene.out_width, PRECISION_OPERAND);
    scene.out = backend_rig_activation(rig, EXTENT_ROWS, scene.out_width, PRECISION_OPERAND);
    scene.pool = backend_rig_pool(rig, &shape, 1, 1);
    return scene;
}

static void store_and_attend(void *model, struct step *step) {
    const struct block_scene *scene = model;
    const struct backend_ops *ops = scene->rig.ops;
    ops->rope_store_kv(step, scene->queries, scene->pool, 0, scene->qkv, &(struct rope_args){0});
    ops->attend(step, scene->out, scene->queries, scene->pool, 0, 1, scene->window, NULL);
}

/* Takes the block's rows in steps of `chunk`. The results stay out of the hash, since NaN has many forms. */
static float *play(struct block_scene *scene, const float *qkv, int chunk) {
    static const int32_t ZEROS[MOST_ROWS];
    struct backend_rig *rig = &scene->rig;
    float *out = memory_new((size_t)scene->shape.block_size * scene->out_width, sizeof *out);
    for (int first = 0; first < scene->shape.block_size; first += chunk) {
        rig->ops->write(rig->backend, scene->qkv, qkv + first * scene->qkv_width, chunk);
        struct batch batch = {ZEROS, chunk, &(struct span){0, chunk, first}, 1, ZEROS, 1};
        backend_rig_run(rig, &batch, store_and_attend, scene);
        rig->ops->read(rig->backend, out + first * scene->out_width, scene->out, chunk);
    }
    return out;
}

/* A row that sees only itself, with a score of zero, gives back its value. */
static uint64_t check_every_operand(const struct subject *subject) {
    enum {
        HEAD = (UINT16_MAX + 1) / MOST_ROWS
    };
    struct block_scene scene = open_scene(subject, (struct kv_shape){1, 1, HEAD, MOST_ROWS, .fp8 = true}, 1);
    float *qkv = memory_new((size_t)MOST_ROWS * scene.qkv_width, sizeof *qkv);
    float *expected = memory_new(UINT16_MAX + 1, sizeof *expected);
    for (int bits = 0; bits <= UINT16_MAX; bits++) {
        float value = scene.rig.backend->operand == DTYPE_BF16 ? math_from_bf16(bits) : math_from_f16(bits);
        if (isfinite(value)) {
            qkv[bits / HEAD * scene.qkv_width + 2 * HEAD + bits % HEAD] = value;
            expected[bits] = scene_round_to_fp8(value);
        }
    }
    float *out = play(&scene, qkv, MOST_ROWS);
    for (int bits = 0; bits <= UINT16_MAX; bits++) {
        assert_near(out[bits], expected[bits], 0);
    }
    free(qkv);
    free(expected);
    free(out);
    return backend_rig_close(&scene.rig);
}

/* An element of the second of two KV heads. */
static const struct flaw {
    int position;
    bool in_value;
    int element;
    float value;
} FLAWS[] = {
    {0, false, 0, NAN},  {3, false, 47, INFINITY}, {14, false, 18, -INFINITY},
    {15, true, 0, -NAN}, {20, true, 47, INFINITY}, {29, true, 21, -INFINITY},
};

static bool all_finite(const float *values, int count) {
    bool finite = true;
    for (int i = 0; i < count; i++) {
        finite = finite && isfinite(values[i]);
    }
    return finite;
}

static void check_flaw(struct block_scene *scene, const float *qkv, const float *sound,
                       const struct flaw *flaw, int chunk) {
    int size = scene->shape.head_size;
    int heads = scene->shape.query_heads;
    float *flawed = memory_copy(qkv, sizeof *qkv * SPOILT_ROWS * scene->qkv_width);
    int column = (heads + (flaw->in_value ? 3 : 1)) * size + flaw->element;
    flawed[flaw->position * scene->qkv_width + column] = flaw->value;
    float *out = play(scene, flawed, chunk);
    for (int position = 0; position < SPOILT_ROWS; position++) {
        int age = position - flaw->position;
        for (int head = 0; head < heads; head++) {
            int at = position * scene->out_width + head * size;
            if (head >= heads / 2 && age >= 0 && age < SPOILT_WINDOW) {
                assert_false(all_finite(out + at, size));
            } else {
                assert_memory_equal(out + at, sound + at, size * sizeof *out);
            }
        }
    }
    free(flawed);
    free(out);
}

/* Each run overwrites the flaw of the one before. */
static uint64_t check_flaws(const struct subject *subject) {
    struct block_scene scene =
        open_scene(subject, (struct kv_shape){4, 2, 48, SPOILT_ROWS, .fp8 = true}, SPOILT_WINDOW);
    float *qkv = backend_rig_random_values(&scene.rig, (size_t)SPOILT_ROWS * scene.qkv_width, 1);
    float *sound = play(&scene, qkv, SPOILT_ROWS);
    assert_true(all_finite(sound, SPOILT_ROWS * scene.out_width));
    for (size_t i = 0; i < COUNT_OF(FLAWS); i++) {
        check_flaw(&scene, qkv, sound, &FLAWS[i], 1);
        check_flaw(&scene, qkv, sound, &FLAWS[i], SPOILT_ROWS);
    }
    uint64_t hash =
        backend_rig_mix(backend_rig_close(&scene.rig), sound, sizeof *sound * SPOILT_ROWS * scene.out_width);
    free(qkv);
    free(sound);
    return hash;
}

uint64_t check_fp8_elements(const struct subject *subject) {
    return check_every_operand(subject) + check_flaws(subject);
}
