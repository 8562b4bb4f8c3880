#include "kernels/sampling.h"
#include "tests/support/backend_rig.h"

static void exp_is_accurate_and_saturates(void **state) {
    (void)state;
    for (int i = -80000; i <= 80000; i++) {
        float power = (float)i / 1000;
        assert_near(math_exp2(power) / exp2((double)power), 1, 2.5e-7);
        assert_near(math_exp(power) / exp((double)power), 1, 2.5e-7 + 1e-7 * fabs((double)power));
    }
    assert_true(math_exp(0) == 1);
    assert_true(math_exp(-INFINITY) == 0);
    assert_true(math_exp(1000) == INFINITY);
    assert_true(isnan(math_exp(NAN)));
}

static void log_is_accurate(void **state) {
    (void)state;
    for (uint32_t bits = math_bits(FLT_MIN); bits <= math_bits(FLT_MAX); bits += 9973) {
        double value = math_from_bits(bits);
        assert_near(math_log((float)value), log(value), 3e-7 * fabs(log(value)));
        if (value < 1 && value > 1e-30) {
            assert_near(math_log_complement((float)value) / log1p(-value), 1, 5e-7);
        }
    }
    assert_true(math_log(1) == 0);
}

static void sine_and_cosine_are_accurate_far_from_zero(void **state) {
    (void)state;
    for (int i = -20000; i <= 20000; i++) {
        float angle = (float)i * (float)i * (float)i * 1e-6F;
        float sine;
        float cosine;
        math_sincos(&sine, &cosine, angle);
        assert_near(sine, sin((double)angle), 4e-8);
        assert_near(cosine, cos((double)angle), 4e-8);
    }
}

static void bf16_rounds_ties_to_even_and_keeps_nan(void **state) {
    (void)state;
    assert_int_equal(math_to_bf16(math_from_bits(0x3F808000)), 0x3F80);
    assert_int_equal(math_to_bf16(math_from_bits(0x3F808001)), 0x3F81);
    assert_int_equal(math_to_bf16(math_from_bits(0xBF818000)), 0xBF82);
    assert_int_equal(math_to_bf16(FLT_MAX), 0x7F80);
    assert_true(isnan(math_from_bf16(math_to_bf16(math_from_bits(0x7F800001)))));
    assert_true(isnan(math_from_bf16(math_to_bf16(math_from_bits(0xFFFFFFFF)))));
}

static void every_f16_is_widened_exactly(void **state) {
    (void)state;
    for (int bits = 0; bits < 0x7C00; bits++) {
        int exponent = bits >> 10;
        double expected = exponent == 0 ? ldexp(bits, -24) : ldexp(1024 + bits % 1024, exponent - 25);
        assert_near(math_from_f16(bits), expected, 0);
        assert_near(math_from_f16(bits | 0x8000), -expected, 0);
    }
    assert_true(math_from_f16(0xFC00) == -INFINITY);
    assert_true(isnan(math_from_f16(0x7C01)));
}

static void noise_is_gumbel_and_within_its_bounds(void **state) {
    (void)state;
    for (uint32_t bits = math_bits(0x1p-32F); bits < math_bits(1); bits += 4099) {
        double uniform = math_from_bits(bits);
        float noise = sampling_gumbel((float)uniform);
        assert_near(noise, -log(-log1p(-uniform)), 3e-6);
        assert_true(noise < SAMPLING_NOISE_BOUND);
    }
    assert_true(isfinite(sampling_gumbel(nextafterf(1, 0))));
}

/* Pairs of uniforms whose keys or tokens differ by one fall evenly on a grid. */
static void neighbouring_samples_are_independent(void **state) {
    (void)state;
    enum {
        SIDE = 16,
        PER_CELL = 200
    };
    for (int varied = 0; varied < 4; varied++) {
        int cells[SIDE * SIDE] = {0};
        for (int token = 0; token < 2 * SIDE * SIDE * PER_CELL; token += 2) {
            float first = sampling_uniform(sampling_key(0, 0, 0), token);
            float second =
                sampling_uniform(sampling_key(varied == 0, varied == 1, varied == 2), token + (varied == 3));
            cells[(int)(first * SIDE) * SIDE + (int)(second * SIDE)]++;
        }
        double chi_square = 0;
        for (int cell = 0; cell < SIDE * SIDE; cell++) {
            chi_square += pow(cells[cell] - PER_CELL, 2) / PER_CELL;
        }
        assert_near(chi_square, 255, 4 * sqrt(2 * 255));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_is_accurate_and_saturates),
        cmocka_unit_test(log_is_accurate),
        cmocka_unit_test(sine_and_cosine_are_accurate_far_from_zero),
        cmocka_unit_test(bf16_rounds_ties_to_even_and_keeps_nan),
        cmocka_unit_test(every_f16_is_widened_exactly),
        cmocka_unit_test(noise_is_gumbel_and_within_its_bounds),
        cmocka_unit_test(neighbouring_samples_are_independent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
