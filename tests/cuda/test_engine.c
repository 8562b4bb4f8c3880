/* A tiny model through the whole engine. Runs on a GPU too. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/cache_plan.h"
#include "tests/cuda/subjects.h"
#include "tests/support/engine_rig.h"
#include "tests/support/forward_rig.h"
#include "tests/support/tiny_model.h"

enum {
    JOB_COUNT = 12,
    LONG_PROMPT = 270
};

static struct rig *start(const char *directory, const struct subject *subject, struct rig_settings settings) {
    settings.backend = backend_rig_open(subject, 0).backend;
    settings.overlaps_steps = settings.backend->overlaps_steps;
    return rig_start(directory, settings);
}

/* Logits that are nearly tied may swap, so each token need only be nearly the CPU's best. */
static void assert_greedy_for_the_cpu(const char *directory, const struct tokens *text, int prompt_length) {
    struct error error;
    struct model_settings settings = {{1, 1, (int)text->count}, RIG_BLOCK_SIZE, 1 << 20};
    struct model *model =
        forward_rig_open(directory, &(struct cpu_settings){.threads = 1}, &settings, &error);
    assert_non_null(model);
    size_t width = model_info(model)->config.vocabulary_size;
    float *logits = memory_new(text->count * width, sizeof *logits);
    forward_rig_run(model, &(struct scripted_sequence){text->ids, (int)text->count, 1, 1, logits}, 1);
    for (size_t position = prompt_length; position < text->count; position++) {
        const float *row = logits + (position - 1) * width;
        float best = row[0];
        for (size_t token = 1; token < width; token++) {
            best = MAX(best, row[token]);
        }
        assert_near(row[text->ids[position]], best, 0.1);
    }
    free(logits);
    forward_rig_close(model);
}

static void greedy_answers_are_the_cpus(void **state) {
    const struct subject *subjects[] = {&BF16, &F16};
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        struct rig *rig = start(*state, subjects[i], (struct rig_settings){.rows = 100});
        struct job *job = rig_job(i, 240, 30);
        struct tokens text = {0};
        tokens_append(&text, job->prompt.ids, job->prompt.count);
        const struct tokens *answer = &rig_run(rig, job)->answers[0].tokens;
        assert_int_equal(answer->count, 30);
        tokens_append(&text, answer->ids, answer->count);
        assert_greedy_for_the_cpu(*state, &text, 240);
        tokens_free(&text);
        rig_stop(rig);
    }
}

/* Half of them share a prefix longer than a split. */
static struct job *varied_job(int number) {
    struct job *job = rig_job(number % 2, number % 2 ? LONG_PROMPT + number : 1 + 5 * number, 6 + number % 5);
    job->choice_count = number == 5 ? 3 : 1;
    if (number % 3 == 2) {
        job->sampling = (struct sampling){1.5F, 0.9F, 0.01F, 40, 1.3F, 0.4F, 0.2F, 2, number};
    }
    return job;
}

static void assert_same_in_crowds(const char *directory, const struct rig_settings *crowds, size_t count) {
    struct rig *alone =
        start(directory, &EAGER, (struct rig_settings){.spans = 1, .no_prefix_caching = true});
    for (int number = 0; number < JOB_COUNT; number++) {
        rig_run(alone, varied_job(number));
    }
    for (size_t i = 0; i < count; i++) {
        struct rig *rig = start(directory, &BF16, crowds[i]);
        for (int number = 0; number < JOB_COUNT; number++) {
            rig_submit(rig, varied_job(number));
        }
        for (int number = 0; number < JOB_COUNT; number++) {
            assert_same_answers(rig_await(rig, rig->outcomes[number]), alone->outcomes[number]);
        }
        assert_true(rig->stats.cached_tokens > LONG_PROMPT);
        rig_stop(rig);
    }
    rig_stop(alone);
}

static void answers_have_the_same_bits_alone_and_in_a_crowd(void **state) {
    const struct rig_settings crowds[] = {
        {.rows = 200},
        {.rows = 37, .spans = 7, .positions = 320, .block_count = 24, .host_blocks = 16},
    };
    assert_same_in_crowds(*state, crowds, COUNT_OF(crowds));
}

/* The pool could not hold the longest job with all its blocks. */
static void answers_have_the_same_bits_when_windows_are_released(void **state) {
    const struct rig_settings crowds[] = {
        {.rows = 200, .speculative_tokens = 4},
        {.rows = 37, .spans = 7, .positions = 320, .block_count = 40, .host_blocks = 48},
    };
    assert_same_in_crowds(*state, crowds, COUNT_OF(crowds));
}

/* The second pool loses its snapshots to the host tier. */
static void answers_have_the_same_bits_with_recurrent_state(void **state) {
    const struct rig_settings crowds[] = {
        {.rows = 200, .speculative_tokens = 4},
        {.rows = 37,
         .spans = 7,
         .positions = 320,
         .block_count = 22 + 3 * RIG_STATE_BLOCKS,
         .host_blocks = 64},
    };
    assert_same_in_crowds(*state, crowds, COUNT_OF(crowds));
}

enum {
    GROUPS = 3,
    DECODERS = 24,
    PREFIX_BLOCKS = 16, /* one split */
    TABLE_BLOCKS = PREFIX_BLOCKS + 2,
    POOL_BLOCKS = 1 + GROUPS * DECODERS * TABLE_BLOCKS
};

static void run_batch(struct model *model, const struct batch *batch, float *logits) {
    struct backend *backend = model_backend(model);
    struct error error;
    model_submit_forward(model, batch);
    backend->ops->submit_sample(backend, model_logits(model), NULL, 0);
    assert_true(backend->ops->wait(backend, NULL, &error));
    if (logits) {
        backend->ops->read(backend, logits, model_logits(model), batch->output_count);
    }
}

static struct model *open_with_a_pool_of_nans(const char *directory, struct backend *backend) {
    struct error error;
    struct model_config config;
    assert_true(model_config_read(&config, DIRECTORY_SOURCE(directory), &error));
    struct model_settings settings = {
        {PREFIX_BLOCKS * RIG_BLOCK_SIZE, DECODERS, TABLE_BLOCKS * RIG_BLOCK_SIZE}, RIG_BLOCK_SIZE};
    size_t block_bytes = cache_plan_make(&config, &settings).layout.block_bytes;
    settings.kv_bytes = POOL_BLOCKS * block_bytes;
    struct model *model = model_load(backend, DIRECTORY_SOURCE(directory), &config, &settings, &error);
    assert_non_null(model);
    void *nans = backend->ops->new_host_memory(backend, block_bytes, &error);
    memset(nans, 0xFF, block_bytes);
    for (int block = 0; block < POOL_BLOCKS; block++) {
        backend->ops->import_block(backend, model_kv_pool(model), block, nans);
    }
    return model;
}

/* Decode rows share a split, in which their windows start at different blocks. Block 0 is never written. */
static void assert_released_blocks_change_no_bit(const char *directory, struct backend *backend) {
    struct model *model = open_with_a_pool_of_nans(directory, backend);
    static int32_t blocks[GROUPS][DECODERS][TABLE_BLOCKS];
    int32_t *flat = (int32_t *)blocks;
    for (int i = 0; i < POOL_BLOCKS - 1; i++) {
        int group_start = i / (DECODERS * TABLE_BLOCKS) * DECODERS * TABLE_BLOCKS;
        flat[i] = 1 + (i % TABLE_BLOCKS < PREFIX_BLOCKS ? group_start + i % TABLE_BLOCKS : i);
    }
    int32_t numbers[PREFIX_BLOCKS * RIG_BLOCK_SIZE];
    for (int i = 0; i < (int)COUNT_OF(numbers); i++) {
        numbers[i] = i;
    }
    struct span spans[DECODERS] = {{.row_count = COUNT_OF(numbers)}};
    struct batch batch = {numbers, COUNT_OF(numbers), spans, 1, flat, DECODERS * TABLE_BLOCKS, numbers};
    run_batch(model, &batch, NULL);
    for (int i = 0; i < DECODERS; i++) {
        spans[0] = (struct span){0, 1 + i, COUNT_OF(numbers), i * TABLE_BLOCKS};
        batch.row_count = 1 + i;
        run_batch(model, &batch, NULL);
    }

    for (int i = 0; i < DECODERS; i++) {
        spans[i] = (struct span){i, 1, (int)COUNT_OF(numbers) + 1 + i, i * TABLE_BLOCKS};
    }
    batch.row_count = batch.span_count = batch.output_count = DECODERS;
    static float whole[DECODERS * TINY_TOKENIZER_SIZE];
    static float released[DECODERS * TINY_TOKENIZER_SIZE];
    run_batch(model, &batch, whole);
    for (int i = 0; i < DECODERS; i++) {
        int first_seen = spans[i].first_position + 1 - model_config_window(&model_info(model)->config, 0);
        for (int block = 0; block < first_seen / RIG_BLOCK_SIZE; block++) {
            blocks[1][i][block] = blocks[2][i][block] = NO_BLOCK;
        }
    }
    run_batch(model, &batch, released);
    assert_memory_equal(released, whole, sizeof whole);
    for (size_t i = 0; i < COUNT_OF(whole); i++) {
        assert_true(isfinite(whole[i]));
    }
    forward_rig_close(model);
}

static void released_blocks_change_no_bit(void **state) {
    struct error error;
    assert_released_blocks_change_no_bit(*state,
                                         cpu_backend_new(&(struct cpu_settings){.threads = 1}, &error));
    assert_released_blocks_change_no_bit(*state, backend_rig_open(&BF16, 0).backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greedy_answers_are_the_cpus),
        cmocka_unit_test(answers_have_the_same_bits_alone_and_in_a_crowd),
        cmocka_unit_test_setup_teardown(answers_have_the_same_bits_when_windows_are_released,
                                        rig_write_windowed_model, folder_tear_down),
        cmocka_unit_test_setup_teardown(answers_have_the_same_bits_with_recurrent_state,
                                        rig_write_hybrid_model, folder_tear_down),
        cmocka_unit_test_setup_teardown(released_blocks_change_no_bit, rig_write_windowed_model,
                                        folder_tear_down),
    };
    return cmocka_run_group_tests(tests, rig_write_model, folder_tear_down);
}
