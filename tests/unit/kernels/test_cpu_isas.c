/* Every ISA that this processor runs passes the checks, with the same bits as on every other machine. A
 * change to a pinned hash changes answers: workers before and after it cannot resume each other's exactly.
 * tests/cuda/test_arithmetic.c then asks for a new version of the kernels, by which they notice. */
#include <fenv.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/scalar_math.h"
#include "tests/support/backend_rig.h"
#include "tests/support/cpu_subject.h"

/* Each ISA gets its own number of threads, so the hash pins that too. */
static void check_every_isa(uint64_t (*check)(const struct subject *subject), uint64_t pinned) {
    for (int i = 0; cpu_isa_name(i); i++) {
        struct cpu_settings settings = {.threads = 1 + i, .isa = cpu_isa_name(i)};
        struct subject subject = cpu_subject(&settings);
        uint64_t hash = check(&subject);
        if (hash != pinned) {
            fail_msg("%s gives 0x%016" PRIX64, settings.isa, hash);
        }
    }
}

static void matmuls_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_matmuls, 0x3BF64CE82D860B12);
}

static void epilogues_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_epilogues, 0x8F93DECA67AFA74A);
}

static void quantized_matmuls_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_quantized_matmuls, 0xAD68F6075A9EC046);
}

static void block_matmuls_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_block_matmuls, 0x7B6E8E77A955E401);
    check_every_isa(check_extreme_block_matmuls, 0);
}

static void adapters_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_adapters, 0xA27F5987B0119427);
}

static void experts_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_experts, 0xCB8E38E483807789);
    check_every_isa(check_expert_variants, 0xB80C88F773BC223E);
}

static void row_operations_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_row_operations, 0x8493D3F1EA4A9369);
    check_every_isa(check_column_operations, 0x1318488ED3680672);
    check_every_isa(check_streams, 0x3B437392B7B45601);
    check_every_isa(check_ngrams, 0xDEB49F6A18BB94C7);
}

static void attention_has_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_attention, 0x3D56CFB980126222);
}

static void row_variants_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_row_variants, 0xF370FB0CC8F81CD7);
}

static void attention_variants_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_attention_variants, 0x3976FB9F41AB4AC2);
    check_every_isa(check_attention_of_families, 0x8E320988CC800516);
}

static void mla_attention_has_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_mla_attention, 0xCE5E0773C67F9910);
}

static void fp8_attention_has_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_fp8_attention, 0x5A23F17E163E1E0F);
}

static void sparse_attention_has_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_sparse_attention, 0xE778EC10DB1E85D4);
    check_every_isa(check_large_sparse_attention, 0x7575377A31669397);
}

static void recurrent_operations_have_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_recurrent, 0x689AC11C099F2D4D);
}

static void the_sampler_has_the_pinned_bits(void **state) {
    (void)state;
    check_every_isa(check_sampler, 0x1C00D64CABCE810B);
}

static void samples_follow_the_distribution(void **state) {
    (void)state;
    check_every_isa(check_sampler_distribution, 0x8CC58B6B015E331B);
}

static void steps_run_in_either_order(void **state) {
    (void)state;
    check_every_isa(check_step_orders, 0x86395166599F5CA0);
}

struct tiny_matmul {
    struct backend_rig rig;
    struct weight *weight;
    struct activation *in;
    struct activation *out;
};

static void multiply(void *model, struct step *step) {
    struct tiny_matmul *matmul = model;
    matmul->rig.ops->matmul(step, matmul->out, matmul->in, matmul->weight, NULL, EPILOGUE_STORE);
}

/* Operands, products and sums on both sides of the smallest normal number, while the caller rounds upwards.
 */
static uint64_t check_denormals(const struct subject *subject) {
    enum {
        SIZE = 64
    };
    struct tiny_matmul matmul = {backend_rig_open(subject, 0)};
    struct backend_rig *rig = &matmul.rig;
    float *weights = backend_rig_random_values(rig, SIZE * SIZE, 1);
    float *inputs = backend_rig_random_values(rig, SIZE * SIZE, 8 * FLT_MIN);
    matmul.weight =
        backend_rig_weight(rig, WEIGHT_MATRIX, &(struct tensor){weights, DTYPE_F32, SIZE, SIZE, SIZE}, 1);
    backend_rig_reserve(rig, SIZE, 1, SIZE);
    matmul.in = backend_rig_activation(rig, EXTENT_ROWS, SIZE, PRECISION_OPERAND);
    matmul.out = backend_rig_activation(rig, EXTENT_ROWS, SIZE, PRECISION_F32);
    rig->ops->write(rig->backend, matmul.in, inputs, SIZE);

    fesetround(FE_UPWARD);
    backend_rig_run_rows(rig, SIZE, multiply, &matmul);
    volatile float smallest = FLT_TRUE_MIN;
    volatile float rounded_up = smallest / 4;
    fesetround(FE_TONEAREST);
    assert_int_equal(math_bits(rounded_up), 1);

    float *out = backend_rig_read(rig, matmul.out, SIZE, SIZE);
    for (int i = 0; i < SIZE * SIZE; i++) {
        assert_int_not_equal(fpclassify(out[i]), FP_SUBNORMAL);
    }
    free(out);
    free(weights);
    free(inputs);
    return backend_rig_close(rig);
}

static void denormals_are_flushed_and_the_callers_mode_is_kept(void **state) {
    (void)state;
    check_every_isa(check_denormals, 0x41E9949571BCBFD9);
}

static void the_fastest_isa_is_the_default_and_an_unknown_one_is_refused(void **state) {
    (void)state;
    struct error error;
    struct backend *backend = cpu_backend_new(&(struct cpu_settings){0}, &error);
    assert_non_null(strstr(backend->description, cpu_isa_name(0)));
    assert_in_range(backend->ops->kv_budget_bytes(backend, 0), 1, (size_t)4 << 30);
    backend->ops->destroy(backend);
    assert_null(cpu_backend_new(&(struct cpu_settings){.isa = "mmx"}, &error));
    assert_non_null(strstr(error.message, "'mmx'"));
}

static void a_pool_that_cannot_be_mapped_is_an_error(void **state) {
    (void)state;
    struct cpu_settings settings = {.threads = 1};
    struct subject subject = cpu_subject(&settings);
    struct backend_rig rig = backend_rig_open(&subject, 0);
    backend_rig_reserve(&rig, 1, 1, 1);
    struct error error;
    struct kv_layout layout = {0};
    kv_layout_add_layer(&layout, &(struct kv_shape){640, 640, 128, 256}, 0);
    assert_null(rig.ops->new_kv_pool(rig.backend, &layout, INT32_MAX, &error));
    assert_non_null(strstr(error.message, "MiB of memory"));
    backend_rig_close(&rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmuls_have_the_pinned_bits),
        cmocka_unit_test(epilogues_have_the_pinned_bits),
        cmocka_unit_test(quantized_matmuls_have_the_pinned_bits),
        cmocka_unit_test(block_matmuls_have_the_pinned_bits),
        cmocka_unit_test(adapters_have_the_pinned_bits),
        cmocka_unit_test(experts_have_the_pinned_bits),
        cmocka_unit_test(row_operations_have_the_pinned_bits),
        cmocka_unit_test(attention_has_the_pinned_bits),
        cmocka_unit_test(row_variants_have_the_pinned_bits),
        cmocka_unit_test(attention_variants_have_the_pinned_bits),
        cmocka_unit_test(mla_attention_has_the_pinned_bits),
        cmocka_unit_test(fp8_attention_has_the_pinned_bits),
        cmocka_unit_test(sparse_attention_has_the_pinned_bits),
        cmocka_unit_test(recurrent_operations_have_the_pinned_bits),
        cmocka_unit_test(the_sampler_has_the_pinned_bits),
        cmocka_unit_test(samples_follow_the_distribution),
        cmocka_unit_test(steps_run_in_either_order),
        cmocka_unit_test(denormals_are_flushed_and_the_callers_mode_is_kept),
        cmocka_unit_test(the_fastest_isa_is_the_default_and_an_unknown_one_is_refused),
        cmocka_unit_test(a_pool_that_cannot_be_mapped_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
