/* Equal bits at the sizes of a large GPU, where offsets pass 32 bits and a batch has thousands of rows. Runs
 * on a GPU too, and takes most of its memory. The emulator gets small sizes. */
#include <string.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "tests/cuda/subjects.h"
#include "tests/support/forward_rig.h"
#include "tests/support/tiny_model.h"

enum {
    SMALLEST_REAL_GPU_BYTES = 1 << 30,
    POOL_LAYERS = 2,
    POOL_BLOCK_SIZE = 256,
    CONTEXT_BLOCKS = 2,
    CONTEXT = 270,
    MLA_ROPE = 64,
    MOST_INPUTS = 4,
    MOST_ROWS = 8192,
    MODEL_BLOCK_SIZE = 16,
    LOGITS_STRIDE = 8
};

struct sizes {
    size_t pool_bytes;
    struct tiny_model model;
    int rows;
    int prompts; /* that fill those rows */
};

/* The model has the layers of Llama 3.2 1B. */
static const struct sizes LARGE = {
    .pool_bytes = 60000000000,
    .model = {.vocabulary_size = 4096,
              .hidden_size = 2048,
              .intermediate_size = 8192,
              .query_heads = 32,
              .kv_heads = 8,
              .head_size = 64},
    .rows = MOST_ROWS,
    .prompts = 16,
};
static const struct sizes SMALL = {.pool_bytes = 4 << 20, .rows = 96, .prompts = 4};

static int choose_sizes(void **state) {
    struct backend_rig rig = backend_rig_open(&EAGER, 0);
    bool is_real = rig.ops->kv_budget_bytes(rig.backend, 0) >= SMALLEST_REAL_GPU_BYTES;
    backend_rig_close(&rig);
    *state = (void *)(is_real ? &LARGE : &SMALL);
    return 0;
}

struct pool_case {
    struct backend_rig rig;
    struct kv_shape shape;
    int most_rows;
    struct kv_pool *pool;
    int block_count;
    int layer; /* that attends */
    struct norm norm;
    int input_widths[MOST_INPUTS]; /* only qkv, or the four activations of struct mla */
    struct activation *inputs[MOST_INPUTS];
    struct activation *queries;
    struct activation *out;
};

static void write_random_inputs(struct pool_case *test) {
    for (int i = 0; i < MOST_INPUTS && test->inputs[i]; i++) {
        float *values =
            backend_rig_random_values(&test->rig, (size_t)test->most_rows * test->input_widths[i], 1);
        test->rig.ops->write(test->rig.backend, test->inputs[i], values, test->most_rows);
        free(values);
    }
}

static struct pool_case open_pool(struct kv_shape shape, const struct sizes *sizes) {
    struct pool_case test = {backend_rig_open(&EAGER, 1), shape,
                             MAX(sizes->rows, CONTEXT_BLOCKS * POOL_BLOCK_SIZE)};
    struct backend_rig *rig = &test.rig;
    int heads = shape.query_heads;
    test.input_widths[0] = (heads + 2 * shape.kv_heads) * shape.head_size;
    if (shape.mla_rank > 0) {
        const int widths[] = {heads * shape.mla_rank, heads * MLA_ROPE, shape.head_size, MLA_ROPE};
        memcpy(test.input_widths, widths, sizeof widths);
        float *scales = backend_rig_random_values(rig, shape.mla_rank, 1);
        test.norm = (struct norm){backend_rig_vector(rig, scales, shape.mla_rank), .epsilon = 1e-5F};
        free(scales);
    }
    backend_rig_reserve(rig, test.most_rows, 1, test.most_rows);
    for (int i = 0; i < MOST_INPUTS && test.input_widths[i] > 0; i++) {
        test.inputs[i] = backend_rig_activation(rig, EXTENT_ROWS, test.input_widths[i], PRECISION_F32);
    }
    test.queries = backend_rig_activation(rig, EXTENT_ROWS, heads * shape.head_size, PRECISION_OPERAND);
    test.out = backend_rig_activation(rig, EXTENT_ROWS, heads * kv_value_size(&shape), PRECISION_OPERAND);

    /* Attention's partial sums grow with the pool, and need room too. */
    size_t bytes = MIN(sizes->pool_bytes, rig->ops->kv_budget_bytes(rig->backend, 0) / 8 * 7);
    test.block_count = (int)(bytes / POOL_LAYERS / kv_layer_bytes(&shape));
    print_message("a pool of %.3g GB, in %d blocks\n", (double)bytes / 1e9, test.block_count);
    assert_true(test.block_count > 2 * CONTEXT_BLOCKS);
    test.pool = backend_rig_pool(rig, &shape, POOL_LAYERS, test.block_count);
    return test;
}

static void store_pass(void *context, struct step *step) {
    struct pool_case *test = context;
    const struct backend_ops *ops = test->rig.ops;
    struct activation **inputs = test->inputs;
    const struct mla mla = {inputs[0], inputs[1], inputs[2], test->norm, inputs[3]};
    for (int layer = 0; layer < POOL_LAYERS; layer++) {
        if (test->shape.mla_rank > 0) {
            ops->mla_store_kv(step, test->queries, test->pool, layer, &mla);
        } else {
            ops->rope_store_kv(step, test->queries, test->pool, layer, inputs[0], &(struct rope_args){0});
        }
    }
}

static void attend_pass(void *context, struct step *step) {
    struct pool_case *test = context;
    test->rig.ops->attend(step, test->out, test->queries, test->pool, test->layer, 0.25F, 0, NULL);
}

/* The last `rows` positions of a sequence that is in consecutive blocks. */
static void run_rows(struct pool_case *test, int first_block, int length, int rows, forward_pass *pass) {
    static const int32_t tokens[MOST_ROWS];
    int32_t blocks[MOST_ROWS / POOL_BLOCK_SIZE];
    int block_count = howmany(length, POOL_BLOCK_SIZE);
    for (int i = 0; i < block_count; i++) {
        blocks[i] = first_block + i;
    }
    const struct span span = {.row_count = rows, .first_position = length - rows};
    backend_rig_run(&test->rig, &(struct batch){tokens, rows, &span, 1, blocks, block_count}, pass, test);
}

/* An offset that wraps alike in the store and in attention would go unseen, unless the place that it wraps to
 * is overwritten in between. */
static void overwrite_the_blocks_between(struct pool_case *test) {
    write_random_inputs(test);
    int end = test->block_count - CONTEXT_BLOCKS;
    for (int block = CONTEXT_BLOCKS; block < end; block += test->most_rows / POOL_BLOCK_SIZE) {
        int rows = MIN(test->most_rows, (end - block) * POOL_BLOCK_SIZE);
        run_rows(test, block, rows, rows, store_pass);
    }
}

static void compare_exports(struct pool_case *test) {
    struct backend_rig *rig = &test->rig;
    struct error error;
    size_t bytes = POOL_LAYERS * kv_layer_bytes(&test->shape);
    char *host = rig->ops->new_host_memory(rig->backend, 2 * bytes, &error);
    assert_non_null(host);
    rig->ops->export_block(rig->backend, host, test->pool, 0);
    rig->ops->export_block(rig->backend, host + bytes, test->pool, test->block_count - CONTEXT_BLOCKS);
    assert_true(rig->ops->finish_copies(rig->backend, &error));
    assert_int_equal(memcmp(host, host + bytes, bytes), 0);
}

static void assert_equal_numbers(const float *actual, const float *expected, size_t count) {
    bool varies = false;
    for (size_t i = 0; i < count; i++) {
        assert_near(actual[i], expected[i], 0);
        varies |= expected[i] != expected[0];
    }
    assert_true(varies);
}

static void compare_attention(struct pool_case *test, int rows) {
    int width = test->shape.query_heads * kv_value_size(&test->shape);
    run_rows(test, 0, CONTEXT, rows, attend_pass);
    float *lowest = backend_rig_read(&test->rig, test->out, rows, width);
    run_rows(test, test->block_count - CONTEXT_BLOCKS, CONTEXT, rows, attend_pass);
    float *highest = backend_rig_read(&test->rig, test->out, rows, width);
    assert_equal_numbers(highest, lowest, (size_t)rows * width);
    free(lowest);
    free(highest);
}

/* With so few layers and heads, even the offsets within one head pass 32 bits. */
static void the_lowest_and_highest_blocks_give_the_same_bits(void **state) {
    struct kv_shape shapes[] = {
        {.query_heads = 8, .kv_heads = 2, .head_size = 128},
        {.query_heads = 8, .kv_heads = 2, .head_size = 128, .fp8 = true},
        {.query_heads = 2, .kv_heads = 1, .head_size = 512 + MLA_ROPE, .mla_rank = 512},
    };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        shapes[i].block_size = POOL_BLOCK_SIZE;
        struct pool_case test = open_pool(shapes[i], *state);
        write_random_inputs(&test);
        run_rows(&test, 0, CONTEXT, CONTEXT, store_pass);
        run_rows(&test, test.block_count - CONTEXT_BLOCKS, CONTEXT, CONTEXT, store_pass);
        overwrite_the_blocks_between(&test);
        compare_exports(&test);
        for (test.layer = 0; test.layer < POOL_LAYERS; test.layer++) {
            compare_attention(&test, 1);
            compare_attention(&test, 40);
        }
        backend_rig_close(&test.rig);
    }
}

static struct model *open_model(const char *directory, const struct sizes *sizes,
                                enum quantization_method quantization) {
    struct error error;
    struct model_config config;
    assert_true(model_config_read(&config, DIRECTORY_SOURCE(directory), &error));
    const struct model_settings settings = {
        .limits = {sizes->rows, sizes->rows / LOGITS_STRIDE, sizes->rows / sizes->prompts},
        .block_size = MODEL_BLOCK_SIZE,
        .kv_bytes = forward_rig_kv_bytes(&config, &(struct model_settings){.block_size = MODEL_BLOCK_SIZE}, 1,
                                         sizes->rows / LOGITS_STRIDE * MODEL_BLOCK_SIZE),
        .quantization = quantization,
    };
    struct model *model = model_load(backend_rig_open(&BF16, 0).backend, DIRECTORY_SOURCE(directory), &config,
                                     &settings, &error);
    if (!model) {
        fail_msg("%s", error.message);
    }
    return model;
}

/* Runs `count` sequences together, and then the first, the middle and the last one alone, a row at a time. */
static void compare_with_alone(struct model *model, int count, int length, int chunk) {
    struct backend_rig dice = {.random = count};
    size_t width = (size_t)howmany(length, LOGITS_STRIDE) * forward_rig_width(model);
    int32_t *tokens = memory_new((size_t)count * length, sizeof *tokens);
    float *logits = memory_new((count + 1) * width, sizeof *logits);
    struct scripted_sequence *crowd = memory_new(count, sizeof *crowd);
    for (int i = 0; i < count * length; i++) {
        tokens[i] = backend_rig_random_below(&dice, forward_rig_width(model));
    }
    for (size_t i = 0; i < (size_t)count; i++) {
        crowd[i] =
            (struct scripted_sequence){tokens + i * length, length, chunk, LOGITS_STRIDE, logits + i * width};
    }
    forward_rig_run(model, crowd, count);
    const int probes[] = {0, count / 2, count - 1};
    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        struct scripted_sequence alone = crowd[probes[i]];
        alone.chunk = 1;
        alone.logits = logits + count * width;
        forward_rig_run(model, &alone, 1);
        assert_equal_numbers(crowd[probes[i]].logits, alone.logits, width);
    }
    free(tokens);
    free(logits);
    free(crowd);
}

static void a_row_has_the_same_bits_alone_and_in_the_largest_batches(void **state) {
    const struct sizes *sizes = *state;
    const enum quantization_method methods[] = {QUANTIZATION_NONE, QUANTIZATION_FP8, QUANTIZATION_INT8};
    char *directory = tiny_model_write(&sizes->model);
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        print_message("%d rows, quantization %s\n", sizes->rows, QUANTIZATION_NAMES[methods[i]]);
        struct model *model = open_model(directory, sizes, methods[i]);
        int length = sizes->rows / sizes->prompts;
        compare_with_alone(model, sizes->prompts, length, length);
        compare_with_alone(model, sizes->rows / LOGITS_STRIDE, LOGITS_STRIDE + 1, 1);
        forward_rig_close(model);
    }
    folder_remove(directory);
}

int main(int argc, char **argv) {
    /* The pool comes last: a failure there would leave it allocated. */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_has_the_same_bits_alone_and_in_the_largest_batches),
        cmocka_unit_test(the_lowest_and_highest_blocks_give_the_same_bits),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, choose_sizes, NULL);
}
