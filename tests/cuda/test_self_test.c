/* The worker's test at start: a sound GPU stays far within its tolerances, and planted faults do not. Runs on
 * a GPU too. An argument is a pattern of the tests to run. */
#include <string.h>

#include "base/memory.h"
#include "model/forward.h"
#include "tests/cuda/self_test_configs.h"
#include "tests/support/refusal.h"

static const double MOST_USED = 0.5;
static const struct model_settings FP8 = {.quantization = QUANTIZATION_FP8};

/* SELF_TEST_SEEDS asks for more weights than the one set that each case gets otherwise. */
static void assert_far_within(const char *label, const struct subject *subject, struct model_config config,
                              const struct model_settings *settings) {
    static uint32_t seed;
    const char *seeds = getenv("SELF_TEST_SEEDS");
    struct self_test worst = {.closest = "nothing"};
    for (long left = seeds ? strtol(seeds, NULL, 10) : 1; left > 0; left--) {
        struct self_test test = {.seed = seed++};
        assert_string_equal(measure_self_test(&test, subject, config, settings).message, "");
        worst = test.used > worst.used ? test : worst;
    }
    print_message("%s, %s: the %s uses %.2f of its tolerance\n", label, subject == &F16 ? "f16" : "bf16",
                  worst.closest, worst.used);
    assert_true(worst.used > 0 && worst.used < MOST_USED);
}

static void assert_both_far_within(const char *label, struct model_config config,
                                   const struct model_settings *settings) {
    assert_far_within(label, &BF16, config, settings);
    assert_far_within(label, &F16, config, settings);
}

static void sound_runs_stay_far_within_the_tolerances_for_each_type_of_weight(void **state) {
    (void)state;
    const struct model_config config = dense_config(128, 256);
    const struct model_settings none = {0};
    assert_both_far_within("plain", config, &none);
    assert_both_far_within("int8", config, &(struct model_settings){.quantization = QUANTIZATION_INT8});
    assert_both_far_within("fp8", config, &FP8);
    assert_both_far_within(
        "fp8 with adapters", config,
        &(struct model_settings){.quantization = QUANTIZATION_FP8, .adapters.directory = "unread"});
    assert_both_far_within(
        "fp8 in blocks",
        published(config, (struct quantization_scheme){QUANTIZATION_FP8, .block_columns = 32}), &none);
    assert_both_far_within(
        "gptq",
        published(config, (struct quantization_scheme){QUANTIZATION_GPTQ, .group = 32, .reordered = true}),
        &none);
    assert_far_within("gguf", &BF16, published(config, (struct quantization_scheme){QUANTIZATION_GGUF}),
                      &none);
    assert_far_within("nvfp4", &F16, published(config, (struct quantization_scheme){QUANTIZATION_NVFP4}),
                      &none);
    assert_far_within("mxfp4 experts", &BF16,
                      published(moe_config("mixtral"), (struct quantization_scheme){QUANTIZATION_MXFP4}),
                      &none);
}

static void sound_runs_stay_far_within_the_tolerances_for_each_kind_of_layer(void **state) {
    (void)state;
    struct model_config sliding = family_config("gemma3_text");
    sliding.layers[0].mixer.window = 21;
    const struct model_settings int8 = {.quantization = QUANTIZATION_INT8};
    assert_both_far_within("sliding", sliding, &FP8);
    assert_both_far_within("gpt2", family_config("gpt2"), &FP8);
    assert_both_far_within("opt", family_config("opt"), &int8);
    assert_both_far_within("experts", moe_config("mixtral"), &(struct model_settings){0});
    assert_both_far_within("int8 experts", moe_config("qwen3_moe"), &int8);
    assert_both_far_within("latent", mla_config(), &FP8);
    assert_far_within("indexed", &F16, indexed_mla_config(), &(struct model_settings){.kv_fp8 = true});
    assert_far_within("compressed", &F16, compressed_config(), &int8);
}

/* Each has one dimension of an 8B model, since the emulator would take minutes over both. */
static void sound_runs_stay_far_within_the_tolerances_at_real_widths(void **state) {
    (void)state;
    assert_far_within("hidden 4096", &BF16, dense_config(4096, 64), &FP8);
    assert_far_within("intermediate 14336", &BF16, dense_config(64, 14336), &FP8);
    assert_far_within("32 heads of 128", &F16, small_config(32, 8, 128), &FP8);
}

static void sound_runs_stay_far_within_the_tolerances_over_an_fp8_pool(void **state) {
    (void)state;
    const struct model_settings settings = {.kv_fp8 = true};
    assert_both_far_within("heads of 16", small_config(1, 1, 16), &settings);
    assert_both_far_within("heads of 128", small_config(4, 2, 128), &settings);
    assert_both_far_within("latent", mla_config(), &settings);
}

/* A faulty back end is the real one with some of its operations replaced. */
static struct {
    const struct backend_ops *sound;
    struct backend_ops ops;
} faulty;

typedef void fault_planter(struct backend_ops *ops);

static struct backend *make_faulty(const void *settings, struct error *error) {
    struct backend *backend = make_cuda(BF16.settings, error);
    if (backend) {
        faulty.sound = backend->ops;
        faulty.ops = *backend->ops;
        (*(fault_planter *const *)settings)(&faulty.ops);
        backend->ops = &faulty.ops;
    }
    return backend;
}

static void assert_caught(fault_planter *plant, struct model_config config,
                          const struct model_settings *settings, const char *words) {
    struct error error = run_self_test_with(&(struct subject){make_faulty, &plant}, config, settings);
    assert_says(&error, words);
}

enum damage {
    WRONG_SCALE,
    WRONG_SCALE_OF_A_FEW_OUTPUTS,
    DROPPED_INPUTS,
    SWAPPED_INPUTS,
    SWAPPED_OUTPUTS,
    DAMAGE_COUNT
};

static struct {
    enum damage damage;
    int countdown; /* of the FP8 weights to load before the damaged one */
} sabotage;

static void swap_bytes(uint8_t *left, uint8_t *right, int count) {
    for (int i = 0; i < count; i++) {
        uint8_t kept = left[i];
        left[i] = right[i];
        right[i] = kept;
    }
}

/* The matrix is dense, with a scale a row. */
static void damage_matrix(uint8_t *elements, float *scales, int rows, int columns) {
    enum {
        SLICE = 16
    };
    uint8_t *row = elements;
    for (int i = 0; i < rows; i++, row += columns) {
        scales[i] *= sabotage.damage == WRONG_SCALE ? 1.06F : 1;
        scales[i] *= sabotage.damage == WRONG_SCALE_OF_A_FEW_OUTPUTS && i >= rows - 4 ? 2 : 1;
        if (sabotage.damage == DROPPED_INPUTS) {
            memset(row + columns - SLICE, 0, SLICE);
        } else if (sabotage.damage == SWAPPED_INPUTS) {
            swap_bytes(row, row + SLICE, SLICE);
        } else if (sabotage.damage == SWAPPED_OUTPUTS && i == rows / 2) {
            swap_bytes(row, row + columns, columns);
        }
    }
}

static struct weight *load_damaged(struct backend *backend, enum weight_kind kind, const struct tensor *parts,
                                   int part_count, struct error *error) {
    if (parts->dtype != DTYPE_FP8 || sabotage.countdown-- != 0) {
        return faulty.sound->load_weight(backend, kind, parts, part_count, error);
    }
    struct tensor *copies = memory_copy(parts, part_count * sizeof *parts);
    uint8_t *elements = memory_new(parts->rows, parts->columns);
    float *scales = memory_copy(parts->quantization.scales, parts->rows * sizeof *scales);
    for (size_t row = 0; row < (size_t)parts->rows; row++) {
        memcpy(elements + row * parts->columns, (const uint8_t *)parts->data + row * parts->row_stride,
               parts->columns);
    }
    damage_matrix(elements, scales, parts->rows, parts->columns);
    copies->data = elements;
    copies->row_stride = parts->columns;
    copies->quantization.scales = scales;
    struct weight *weight = faulty.sound->load_weight(backend, kind, copies, part_count, error);
    free(copies);
    free(elements);
    free(scales);
    return weight;
}

static void plant_damage(struct backend_ops *ops) {
    ops->load_weight = load_damaged;
}

static void assert_damage_is_caught(struct model_config config, int weight, enum damage damage,
                                    const char *words) {
    sabotage.damage = damage;
    sabotage.countdown = weight;
    assert_caught(plant_damage, config, &FP8, words);
}

/* The weights, in the order that they are loaded. */
enum {
    EMBEDDINGS,
    QKV,
    OUTPUT,
    GATE,
    DOWN
};

static void damage_to_an_fp8_matrix_is_caught_at_its_own_operation(void **state) {
    (void)state;
    static const char *const STAGES[] = {
        [EMBEDDINGS] = "on the embedding",           [QKV] = "on the matrix product, 128 wide",
        [OUTPUT] = "on the matrix product, 72 wide", [GATE] = "on the activation",
        [DOWN] = "on the matrix product, 72 wide",
    };
    for (enum damage damage = 0; damage < DAMAGE_COUNT; damage++) {
        for (int weight = EMBEDDINGS; weight <= DOWN; weight++) {
            /* Only some tokens are embedded, but the head has every row. */
            bool of_few_rows = damage == WRONG_SCALE_OF_A_FEW_OUTPUTS || damage == SWAPPED_OUTPUTS;
            assert_damage_is_caught(dense_config(72, 104), weight, damage,
                                    weight == EMBEDDINGS && of_few_rows ? "disagrees" : STAGES[weight]);
        }
        assert_damage_is_caught(moe_config("mixtral"), DOWN, damage, "on the experts");
    }
}

static void sixteen_inputs_that_are_dropped_of_thousands_are_caught(void **state) {
    (void)state;
    assert_damage_is_caught(dense_config(4096, 64), QKV, DROPPED_INPUTS, "on the matrix product");
}

static int last_window;

static void attend_and_note(struct step *step, struct activation *out, const struct activation *queries,
                            const struct kv_pool *pool, int layer, float scale, int window,
                            const struct weight *sinks) {
    last_window = window;
    faulty.sound->attend(step, out, queries, pool, layer, scale, window, sinks);
}

static void mix_unless_sliding(struct step *step, struct activation *out, const struct activation *in,
                               const struct activation *scores, const struct experts *experts) {
    if (last_window == 0) {
        faulty.sound->moe(step, out, in, scores, experts);
    }
}

static void plant_in_sliding_experts(struct backend_ops *ops) {
    ops->attend = attend_and_note;
    ops->moe = mix_unless_sliding;
}

static void the_last_of_four_kinds_of_layer_is_tried(void **state) {
    (void)state;
    struct model_config config = moe_config("qwen3_moe");
    const struct layer_config moe = config.layers[0];
    const struct layer_config dense = family_config("qwen3_moe").layers[0];
    const struct layer_config layers[] = {dense, dense, dense, moe, moe};
    memcpy(config.layers, layers, sizeof layers);
    config.layer_count = COUNT_OF(layers);
    config.layers[2].mixer.window = config.layers[4].mixer.window = 21;
    assert_caught(plant_in_sliding_experts, config, &(struct model_settings){0}, "on the experts");
}

static struct weight *load_with_plain_gate_twice(struct backend *backend, enum weight_kind kind,
                                                 const struct tensor *parts, int part_count,
                                                 struct error *error) {
    const struct tensor twice[] = {*parts, *parts};
    bool is_plain_gate = kind == WEIGHT_GATED && parts->dtype == DTYPE_BF16;
    return faulty.sound->load_weight(backend, kind, is_plain_gate ? twice : parts, part_count, error);
}

static void plant_in_plain_gates(struct backend_ops *ops) {
    ops->load_weight = load_with_plain_gate_twice;
}

static void layers_that_a_quantized_checkpoint_may_leave_plain_are_tried(void **state) {
    (void)state;
    const struct model_config config =
        published(dense_config(64, 64), (struct quantization_scheme){QUANTIZATION_AWQ, .group = 32});
    assert_caught(plant_in_plain_gates, config, &(struct model_settings){0}, "on the activation");
}

static bool pool_is_fp8;

static struct kv_pool *new_noted_pool(struct backend *backend, const struct kv_layout *layout,
                                      int block_count, struct error *error) {
    pool_is_fp8 = layout->layers[0].shape.fp8;
    return faulty.sound->new_kv_pool(backend, layout, block_count, error);
}

static void attend_too_sharply_in_fp8(struct step *step, struct activation *out,
                                      const struct activation *queries, const struct kv_pool *pool, int layer,
                                      float scale, int window, const struct weight *sinks) {
    faulty.sound->attend(step, out, queries, pool, layer, pool_is_fp8 ? 1.1F * scale : scale, window, sinks);
}

static void plant_in_fp8_pools(struct backend_ops *ops) {
    ops->new_kv_pool = new_noted_pool;
    ops->attend = attend_too_sharply_in_fp8;
}

static void the_pool_has_the_type_that_the_worker_will_use(void **state) {
    (void)state;
    assert_caught(plant_in_fp8_pools, small_config(2, 1, 32), &(struct model_settings){.kv_fp8 = true},
                  "on the attention");
}

static void choose_without_weights(struct step *step, struct activation *out,
                                   const struct choose_entries_args *args) {
    faulty.sound->choose_entries(step, out,
                                 &(struct choose_entries_args){args->queries, NULL, args->pool, args->layer});
}

static void plant_in_choices(struct backend_ops *ops) {
    ops->choose_entries = choose_without_weights;
}

static void an_indexer_has_to_choose_although_the_prompt_is_short(void **state) {
    (void)state;
    assert_caught(plant_in_choices, indexed_mla_config(), &(struct model_settings){0},
                  "on the indexer's choice");
}

static bool in_whole_pass;

static void submit_noted(struct backend *backend, const struct batch *batch, forward_pass *pass,
                         void *model) {
    in_whole_pass = pass == forward_run;
    faulty.sound->submit_forward(backend, batch, pass, model);
}

/* As a fused kernel might. */
static void norm_otherwise_in_a_whole_pass(struct step *step, struct activation *out,
                                           const struct activation *in, const struct norm *norm) {
    faulty.sound->norm(step, out, in,
                       &(struct norm){norm->scale, norm->bias, in_whole_pass ? 1e-3F : norm->epsilon});
}

static void plant_in_whole_passes(struct backend_ops *ops) {
    ops->submit_forward = submit_noted;
    ops->norm = norm_otherwise_in_a_whole_pass;
}

static void a_fault_that_only_a_whole_pass_has_is_caught(void **state) {
    (void)state;
    assert_caught(plant_in_whole_passes, small_config(1, 1, 16), &FP8, "a whole pass has other bits");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_runs_stay_far_within_the_tolerances_for_each_type_of_weight),
        cmocka_unit_test(sound_runs_stay_far_within_the_tolerances_for_each_kind_of_layer),
        cmocka_unit_test(sound_runs_stay_far_within_the_tolerances_at_real_widths),
        cmocka_unit_test(sound_runs_stay_far_within_the_tolerances_over_an_fp8_pool),
        cmocka_unit_test(damage_to_an_fp8_matrix_is_caught_at_its_own_operation),
        cmocka_unit_test(sixteen_inputs_that_are_dropped_of_thousands_are_caught),
        cmocka_unit_test(the_last_of_four_kinds_of_layer_is_tried),
        cmocka_unit_test(layers_that_a_quantized_checkpoint_may_leave_plain_are_tried),
        cmocka_unit_test(the_pool_has_the_type_that_the_worker_will_use),
        cmocka_unit_test(an_indexer_has_to_choose_although_the_prompt_is_short),
        cmocka_unit_test(a_fault_that_only_a_whole_pass_has_is_caught),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
