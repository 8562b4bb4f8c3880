/* What only the emulator can stage or count: faults, other libraries, and the host's calls. */
#include "base/memory.h"
#include "hub/directory_source.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/subjects.h"
#include "tests/support/forward_rig.h"
#include "tests/support/matmul_case.h"
#include "tests/support/refusal.h"
#include "tests/support/tiny_model.h"

enum {
    MIB = 1 << 20,
    STREAMS = 5
};

static const struct model_settings SMALL = {{64, 24, 64}, 16, MIB};

struct fixture {
    char *directory;
    struct emulated_machine machine;
};

static int set_up(void **state) {
    struct fixture fixture = {tiny_model_write(&(struct tiny_model){.seed = 1}), emulated};
    *state = memory_copy(&fixture, sizeof fixture);
    return 0;
}

/* Every test gives back all that it took, after failures too. */
static int tear_down(void **state) {
    struct fixture *fixture = *state;
    long leaked = emulated.live_resources - fixture->machine.live_resources;
    emulated = fixture->machine;
    folder_remove(fixture->directory);
    free(fixture);
    return leaked == 0 ? 0 : -1;
}

static struct model *load(void **state, const void *cuda, struct model_settings settings,
                          struct error *error) {
    const char *directory = ((struct fixture *)*state)->directory;
    struct model_config config;
    assert_true(model_config_read(&config, DIRECTORY_SOURCE(directory), error));
    struct backend *backend = cuda_backend_new(cuda, error);
    struct model *model =
        backend ? model_load(backend, DIRECTORY_SOURCE(directory), &config, &settings, error) : NULL;
    if (backend && !model) {
        backend->ops->destroy(backend);
    }
    return model;
}

static void submit_decode(struct model *model, int position) {
    int32_t tokens[STREAMS];
    int32_t in_order[STREAMS];
    struct span spans[STREAMS];
    for (int i = 0; i < STREAMS; i++) {
        tokens[i] = position == 0 ? i : batch_sampled_token(i);
        in_order[i] = i;
        spans[i] = (struct span){i, 1, position, i};
    }
    model_submit_forward(
        model, &(struct batch){tokens, STREAMS, spans, STREAMS, in_order, STREAMS, in_order, STREAMS});
}

/* In the overlapped order. Each wait leaves the next pass's kernels still to run. */
static bool decode(struct model *model, int steps, struct error *error) {
    struct backend *backend = model_backend(model);
    const struct sample_row greedy[STREAMS] = {0};
    struct sample_result results[STREAMS];
    submit_decode(model, 0);
    for (int position = 1; position <= steps; position++) {
        backend->ops->submit_sample(backend, model_logits(model), greedy, STREAMS);
        long launches = emulated.launches;
        submit_decode(model, position);
        assert_true(position == 1 || emulated.launches == launches);
        if (!backend->ops->wait(backend, results, error)) {
            return false;
        }
        assert_true(results[0].sampled.token >= 0);
    }
    return true;
}

static void decoding_neither_allocates_nor_stalls(void **state) {
    for (int eager = 0; eager < 2; eager++) {
        struct error error;
        struct model *model = load(state, eager ? EAGER.settings : BF16.settings, SMALL, &error);
        assert_true(model && self_test_first_step(model, &error));
        struct emulated_machine before = emulated;
        assert_true(decode(model, 6, &error));
        assert_int_equal(emulated.allocations, before.allocations);
        assert_int_equal(emulated.stream_waits, before.stream_waits);
        assert_int_equal(emulated.graph_launches - before.graph_launches, eager ? 0 : 7);
        forward_rig_close(model);
    }
}

/* Appends the bits of each stream's log-probability. */
static void sample_decode(struct buffer *out, struct model *model) {
    struct backend *backend = model_backend(model);
    const struct sample_row greedy[STREAMS] = {0};
    struct sample_result results[STREAMS];
    struct error error;
    backend->ops->submit_sample(backend, model_logits(model), greedy, STREAMS);
    assert_true(backend->ops->wait(backend, results, &error));
    for (int i = 0; i < STREAMS; i++) {
        buffer_format(out, "%d %a\n", results[i].sampled.token, results[i].sampled.logprob);
    }
}

/* As a draft model and its target would. */
static void two_models_on_one_gpu_keep_their_own_graphs_and_results(void **state) {
    struct fixture draft = {
        tiny_model_write(&(struct tiny_model){.seed = 2, .hidden_size = 32, .layers = 1})};
    void *fixtures[] = {*state, &draft};
    struct model *models[2];
    struct buffer alone[2] = {0};
    struct buffer together[2] = {0};
    for (int i = 0; i < 2; i++) {
        struct error error;
        models[i] = load(&fixtures[i], BF16.settings, SMALL, &error);
        assert_non_null(models[i]);
        for (int position = 0; position < 3; position++) {
            submit_decode(models[i], position);
            sample_decode(&alone[i], models[i]);
        }
    }
    struct emulated_machine before = emulated;
    for (int position = 0; position < 3; position++) {
        submit_decode(models[0], position);
        submit_decode(models[1], position);
        sample_decode(&together[0], models[0]);
        sample_decode(&together[1], models[1]);
    }
    assert_int_equal(emulated.allocations, before.allocations);
    assert_int_equal(emulated.graph_launches - before.graph_launches, 6);
    assert_string_not_equal(alone[0].data, alone[1].data);
    for (int i = 0; i < 2; i++) {
        assert_string_equal(together[i].data, alone[i].data);
        buffer_free(&alone[i]);
        buffer_free(&together[i]);
        forward_rig_close(models[i]);
    }
    folder_remove(draft.directory);
}

static void drafted_rows_replay_a_graph_but_a_prompt_does_not(void **state) {
    struct error error;
    struct model *model = load(state, BF16.settings, SMALL, &error);
    assert_true(model && self_test_first_step(model, &error));
    struct backend *backend = model_backend(model);
    const int32_t numbers[] = {0, 1, 2, 3};
    const struct span spans[] = {{0, 1, 0, 0}, {1, 3, 0, 1}};
    for (int outputs = 2; outputs <= 4; outputs++) {
        long before = emulated.graph_launches;
        model_submit_forward(model, &(struct batch){numbers, 4, spans, 2, numbers, 2, numbers, outputs});
        assert_true(backend->ops->finish_copies(backend, &error));
        assert_int_equal(emulated.graph_launches - before, outputs > 2);
    }
    forward_rig_close(model);
}

struct lone_matmul {
    struct backend_rig rig;
    struct weight *matrix;
    struct activation *in;
    struct activation *out;
};

static void multiply_once(void *context, struct step *step) {
    const struct lone_matmul *matmul = context;
    matmul->rig.ops->matmul(step, matmul->out, matmul->in, matmul->matrix, NULL, EPILOGUE_STORE);
}

static void only_a_batch_with_an_adapter_pays_for_it(void **state) {
    (void)state;
    struct error error;
    struct lone_matmul matmul = {backend_rig_open(&BF16, 1)};
    struct backend_rig *rig = &matmul.rig;
    struct random_matrix square = random_matrix_new(rig, (struct matrix_type){DTYPE_F32}, 16, 16, 1);
    matmul.matrix = random_matrix_load(rig, &square, WEIGHT_MATRIX, 1);
    assert_true(rig->ops->load_adapter(rig->backend, matmul.matrix, 1,
                                       &(struct lora_term){0, square.tensor, square.tensor}, 1, &error));
    backend_rig_reserve(rig, 1, 1, 1);
    matmul.in = backend_rig_activation(rig, EXTENT_ROWS, 16, PRECISION_OPERAND);
    matmul.out = backend_rig_activation(rig, EXTENT_ROWS, 16, PRECISION_F32);
    assert_true(rig->ops->finish_copies(rig->backend, &error));
    for (int adapter = 0; adapter < 2; adapter++) {
        const int32_t zero = 0;
        long before = emulated.launches;
        backend_rig_run(rig, &(struct batch){&zero, 1, &(struct span){0, 1, .adapter = adapter}, 1, &zero, 1},
                        multiply_once, &matmul);
        assert_true(rig->ops->finish_copies(rig->backend, &error));
        assert_int_equal(emulated.launches - before > 1, adapter);
    }
    random_matrix_free(&square);
    backend_rig_close(rig);
}

static void experts_are_not_planned_for_the_library(void **state) {
    (void)state;
    struct error error;
    struct backend_rig rig = backend_rig_open(&BF16, 1);
    struct random_matrix pair = random_matrix_new(&rig, (struct matrix_type){DTYPE_F32}, 128, 64, 1);
    struct random_matrix single = random_matrix_new(&rig, (struct matrix_type){DTYPE_F32}, 64, 64, 1);
    struct weight *gate_up = random_matrix_load(&rig, &pair, WEIGHT_GATED, 2);
    struct weight *down = random_matrix_load(&rig, &single, WEIGHT_MATRIX, 1);
    backend_rig_reserve(&rig, 4, 4, 1);
    const struct expert_weights weights = {
        {.experts = 1, .chosen = 1}, NULL, &gate_up, &down, EPILOGUE_SILU_GATE};
    assert_non_null(rig.ops->new_experts(rig.backend, &weights, &error));
    long before = emulated.library_gemms;
    backend_rig_activation(&rig, EXTENT_ROWS, 64, PRECISION_F32);
    assert_int_equal(emulated.library_gemms, before);
    random_matrix_free(&pair);
    random_matrix_free(&single);
    backend_rig_close(&rig);
}

/* A wrong kernel of ours would fail its probe, and the library would quietly do its work in every other test.
 */
static void few_rows_take_our_own_matmul(void **state) {
    struct fixture *fixture = *state;
    folder_remove(fixture->directory);
    fixture->directory = tiny_model_write(&(struct tiny_model){.intermediate_size = 1704, .layers = 1});
    const struct subject *subjects[] = {&BF16, &F16};
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        struct error error;
        struct model *model = load(state, subjects[i]->settings, SMALL, &error);
        assert_non_null(model);
        long library_gemms = emulated.library_gemms;
        assert_true(self_test_first_step(model, &error) && decode(model, 1, &error));
        assert_int_equal(emulated.library_gemms, library_gemms);
        forward_rig_close(model);
    }
}

/* Of one step of `rows` rows that end a context of `positions`. */
static long count_kernels(void **state, int layers, int rows, int positions) {
    struct fixture *fixture = *state;
    folder_remove(fixture->directory);
    fixture->directory = tiny_model_write(&(struct tiny_model){.layers = layers, .context_length = 2048});
    struct error error;
    struct model *model = load(state, BF16.settings, (struct model_settings){{8, 8, 2048}, 256, MIB}, &error);
    assert_true(model && self_test_first_step(model, &error));
    const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    long before = emulated.launches + emulated.library_gemms;
    model_submit_forward(model, &(struct batch){numbers, rows, &(struct span){0, rows, positions - rows}, 1,
                                                numbers, COUNT_OF(numbers), numbers, rows});
    assert_true(model_backend(model)->ops->finish_copies(model_backend(model), &error));
    forward_rig_close(model);
    return emulated.launches + emulated.library_gemms - before;
}

static void a_layer_of_few_rows_is_five_kernels_or_six_with_a_fold(void **state) {
    for (int rows = 1; rows <= 8; rows += 7) {
        assert_int_equal(count_kernels(state, 2, rows, 20) - count_kernels(state, 1, rows, 20), 5);
        assert_int_equal(count_kernels(state, 2, rows, 2048) - count_kernels(state, 1, rows, 2048), 6);
    }
}

static void a_fault_in_a_step_is_reported_and_final(void **state) {
    struct error error;
    struct model *model = load(state, BF16.settings, SMALL, &error);
    assert_true(model && self_test_first_step(model, &error));
    emulated.failing_launch = emulated.launches + 40;
    assert_false(decode(model, 6, &error));
    assert_says(&error, "GPU 0 failed while running a step: an illegal memory access");
    emulated.failing_launch = 0;
    assert_false(decode(model, 1, &error));
    forward_rig_close(model);
}

static void a_fault_anywhere_in_starting_is_reported(void **state) {
    struct error error;
    long before = emulated.launches;
    forward_rig_close(load(state, BF16.settings, SMALL, &error));
    for (long launches = emulated.launches - before; launches > 0; launches -= 7) {
        emulated.failing_launch = emulated.launches + launches;
        assert_null(load(state, BF16.settings, SMALL, &error));
        assert_says(&error, "GPU 0 failed");
    }
}

static void the_pool_takes_what_the_share_leaves(void **state) {
    size_t bytes[2];
    for (int i = 0; i < 2; i++) {
        struct error error;
        struct cuda_settings cuda = {1, DTYPE_BF16, 0.5 + 0.25 * i};
        struct model *model = load(state, &cuda, (struct model_settings){SMALL.limits, 16}, &error);
        assert_non_null(model);
        assert_string_equal(model_backend(model)->device, "cuda:1");
        bytes[i] = model_info(model)->kv_bytes;
        forward_rig_close(model);
    }
    assert_in_range(bytes[0], MIB, emulated.memory_bytes / 2);
    assert_int_equal(bytes[1] - bytes[0], emulated.memory_bytes / 4);
}

/* The block tables of its windowed groups are larger than the GPU's margin. */
static void the_pool_leaves_room_for_the_tables_of_every_cache_group(void **state) {
    struct fixture *fixture = *state;
    folder_remove(fixture->directory);
    fixture->directory =
        tiny_model_write(&(struct tiny_model){.layers = 3, .context_length = 32768, .window = 64});
    struct error error;
    const struct cuda_settings whole_gpu = {0, DTYPE_BF16, 1, .quiet = true};
    struct model *model = load(state, &whole_gpu, (struct model_settings){{64, 48, 32768}, 16}, &error);
    assert_non_null(model);
    forward_rig_close(model);
}

static void running_out_of_memory_says_how_much_and_what_to_lower(void **state) {
    struct error error;
    assert_null(load(state, &(struct cuda_settings){0, DTYPE_BF16, 0.9, 500 * MIB}, SMALL, &error));
    assert_says(&error, "500 MiB are needed for the weights");
    assert_says(&error, "It has 128 MiB");
    assert_null(load(state, BF16.settings, (struct model_settings){{1 << 20, 8, 64}, 16}, &error));
    assert_says(&error, "lower --max-num-batched-tokens");
    assert_null(load(state, BF16.settings, (struct model_settings){SMALL.limits, 16, 200 * MIB}, &error));
    assert_says(&error, "200 MiB are needed for the KV cache");
    assert_says(&error, "lower --kv-cache-mib");
}

static void running_out_of_memory_for_graphs_says_what_to_change(void **state) {
    struct error error;
    struct model *model = load(state, BF16.settings, SMALL, &error);
    assert_non_null(model);
    emulated.no_room_for_graphs = true;
    assert_false(self_test_first_step(model, &error));
    assert_says(&error, "--enforce-eager");
    assert_says(&error, "lower --gpu-memory-utilization");
    forward_rig_close(model);
}

static void a_machine_that_cannot_serve_says_why(void **state) {
    struct error error;
    emulated.blas = BLAS_MISSING;
    assert_null(load(state, BF16.settings, SMALL, &error));
    assert_says(&error, "LD_LIBRARY_PATH");
    emulated.capability = 7;
    assert_int_equal(cuda_count_devices(&error), 0);
    assert_says(&error, "compute capability 7.x");
    emulated.devices = 0;
    assert_int_equal(cuda_count_devices(&error), 0);
    assert_says(&error, "finds no GPU");
    emulated.driver_version = 11040;
    assert_int_equal(cuda_count_devices(&error), 0);
    assert_says(&error, "the NVIDIA driver is for CUDA 11.4");
    emulated.driver_version = 0;
    assert_int_equal(cuda_count_devices(&error), 0);
    assert_says(&error, "there is no NVIDIA driver");
}

static void bits_hold_whatever_the_library_does_between_batch_sizes(void **state) {
    (void)state;
    for (emulated.blas = BLAS_BY_ALGORITHM; emulated.blas <= BLAS_BY_ROW_COUNT; emulated.blas++) {
        check_matmuls(&BF16);
        assert_string_equal(run_self_test(&BF16, small_config(3, 1, 16)).message, "");
    }
}

static void a_library_that_gives_equal_rows_other_bits_is_not_used(void **state) {
    (void)state;
    emulated.blas = BLAS_BY_ROW;
    check_matmuls(&BF16);
    assert_string_equal(run_self_test(&BF16, small_config(2, 1, 16)).message, "");
}

static void a_library_that_is_wrong_is_refused(void **state) {
    (void)state;
    emulated.blas = BLAS_WRONG;
    struct error error = run_self_test(&BF16, small_config(2, 1, 16));
    assert_says(&error, "disagrees with the CPU on the matrix product");
}

static void fp8_takes_the_library_where_the_gpu_and_the_scales_allow(void **state) {
    (void)state;
    static const struct {
        int capability;
        int group;
        enum emulated_blas blas;
        bool by_library;
    } CASES[] = {
        {86, 72, BLAS_AS_TENSOR_CORES, false},
        {89, 72, BLAS_AS_TENSOR_CORES, true},
        {90, 32, BLAS_AS_TENSOR_CORES, false},
        {90, 72, BLAS_BY_ROW_COUNT, true},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        emulated.capability = CASES[i].capability / 10;
        emulated.minor_capability = CASES[i].capability % 10;
        emulated.blas = CASES[i].blas;
        emulated.fp8_gemms = 0;
        matmul_cases_check(&BF16, &(struct matmul_shape){40, 72, 48, .type = {DTYPE_FP8, CASES[i].group}}, 1);
        assert_int_equal(emulated.fp8_gemms > 0, CASES[i].by_library);
    }
}

static void many_matrices_share_allocations(void **state) {
    (void)state;
    enum {
        MATRICES = 4000
    };
    struct backend_rig rig = backend_rig_open(&BF16, 1);
    struct random_matrix matrix = random_matrix_new(&rig, (struct matrix_type){DTYPE_F32}, 16, 8, 1);
    long before = emulated.allocations;
    for (int i = 0; i < MATRICES; i++) {
        random_matrix_load(&rig, &matrix, WEIGHT_MATRIX, 1);
    }
    assert_in_range(emulated.allocations - before, 1, MATRICES / 3);
    random_matrix_free(&matrix);
    backend_rig_close(&rig);
}

static void skip_the_host(struct step *step, struct activation *out, const struct activation *in,
                          const struct activation *scores, host_function *function, void *context) {
    (void)step, (void)out, (void)in, (void)scores, (void)function, (void)context;
}

static bool skip_the_adapter(struct backend *backend, struct weight *matrix, int adapter,
                             const struct lora_term *terms, int term_count, struct error *error) {
    (void)backend, (void)matrix, (void)adapter, (void)terms, (void)term_count, (void)error;
    return true;
}

static struct backend *make_careless(const void *settings, struct error *error) {
    static struct backend_ops ops;
    struct backend *backend = make_cuda(settings, error);
    ops = *backend->ops;
    ops.add_from_host = skip_the_host;
    ops.load_adapter = skip_the_adapter;
    backend->ops = &ops;
    return backend;
}

static void the_self_test_follows_the_settings(void **state) {
    (void)state;
    const struct subject careless = {make_careless, BF16.settings};
    struct model_config config = small_config(1, 1, 16);
    config.family = family_find("mixtral");
    config.layers[0].mlp = (struct mlp_config){MLP_MOE, .expert_size = 16};
    config.gating = (struct gating){
        .experts = 2, .chosen = 2, .groups = 1, .chosen_groups = 1, .group_top_k = 1, .scale = 1};
    struct backend untouched = {0};
    struct model_settings settings = {.experts_on_cpu = &untouched};
    struct error error = run_self_test_with(&careless, config, &settings);
    assert_says(&error, "on the experts");
    settings.adapters.directory = "unread";
    error = run_self_test_with(&careless, config, &settings);
    assert_says(&error, "on the matrix product");
    assert_string_equal(run_self_test_with(&BF16, config, &settings).message, "");
}

/* With one SM, a task merges its own splits; with many, each split is a task. */
static void bits_do_not_depend_on_how_attention_is_spread(void **state) {
    (void)state;
    emulated.processors = 1;
    assert_string_equal(run_self_test(&BF16, small_config(2, 2, 16)).message, "");
    emulated.processors = 132;
    assert_string_equal(run_self_test(&BF16, small_config(2, 2, 16)).message, "");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(decoding_neither_allocates_nor_stalls),
        TEST(two_models_on_one_gpu_keep_their_own_graphs_and_results),
        TEST(drafted_rows_replay_a_graph_but_a_prompt_does_not),
        TEST(only_a_batch_with_an_adapter_pays_for_it),
        TEST(experts_are_not_planned_for_the_library),
        TEST(few_rows_take_our_own_matmul),
        TEST(a_layer_of_few_rows_is_five_kernels_or_six_with_a_fold),
        TEST(a_fault_in_a_step_is_reported_and_final),
        TEST(a_fault_anywhere_in_starting_is_reported),
        TEST(the_pool_takes_what_the_share_leaves),
        TEST(the_pool_leaves_room_for_the_tables_of_every_cache_group),
        TEST(running_out_of_memory_says_how_much_and_what_to_lower),
        TEST(running_out_of_memory_for_graphs_says_what_to_change),
        TEST(a_machine_that_cannot_serve_says_why),
        TEST(bits_hold_whatever_the_library_does_between_batch_sizes),
        TEST(a_library_that_gives_equal_rows_other_bits_is_not_used),
        TEST(a_library_that_is_wrong_is_refused),
        TEST(fp8_takes_the_library_where_the_gpu_and_the_scales_allow),
        TEST(many_matrices_share_allocations),
        TEST(the_self_test_follows_the_settings),
        TEST(bits_do_not_depend_on_how_attention_is_spread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
