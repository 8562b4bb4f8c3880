/* Each PTX primitive against the emulator's twin of it. On a GPU this says whether the emulated tests mean
 * anything; under the emulator it checks only that lanes reach the twins. */
#include <setjmp.h>
#include <stdarg.h>

#include "kernels/cuda/kv_tile.cuh"
#include "tests/cuda/emulator/fragments.h"

extern "C" {
#include <cmocka.h>
}

/* In both operand types. */
constexpr uint32_t SUBNORMALS = 0x807F807F;
constexpr uint32_t LARGE_POWERS = 0x78007800;

constexpr int LAST_MODELLED_CAPABILITY = 10;

struct lane_data {
    uint4 chunk;
    twin::mma_fragments fragments;
    twin::mma_fragments inexact;
    float pair[2];
    float fp8_pair[2];
    float power;

    uint4 copied;
    uint32_t loaded[2][4]; /* plain, then transposed */
    uint32_t loaded_two[2][2];
    uint32_t rounded;
    uint32_t rounded_to_fp8;
    uint32_t fused[2]; /* of whole numbers, then of subnormals */
    int warp;
    uint64_t exchanged;
    float exponential;
};

SHARED_FUNCTION int row_named_by(int lane) {
    return lane * 5 % WARP;
}

template <dtype OPERAND> struct primitives_kernel {
    static constexpr int THREADS = WARP;
    struct shared {
        uint4 rows[WARP];
        uint4 zeroed[WARP];
    };

    lane_data *lanes;

    DEVICE_FUNCTION void run() const {
        shared &tiles = shared_memory<shared>();
        int lane = threadIdx.x;
        lane_data &mine = lanes[lane];
        tiles.zeroed[lane] = {1, 1, 1, 1};
        __syncthreads();
        cp_async(&tiles.rows[lane], &mine.chunk, true);
        cp_async(&tiles.zeroed[lane], &mine.chunk, lane % 2);
        cp_async_commit();
        cp_async_commit();
        cp_async_wait<1>();
        __syncthreads();
        mine.copied = tiles.zeroed[lane];
        ldmatrix(mine.loaded[0], &tiles.rows[row_named_by(lane)]);
        ldmatrix_trans(mine.loaded[1], &tiles.rows[row_named_by(lane)]);
        ldmatrix(mine.loaded_two[0], &tiles.rows[row_named_by(lane)]);
        ldmatrix_trans(mine.loaded_two[1], &tiles.rows[row_named_by(lane)]);
        mma_sync<OPERAND>(mine.fragments.sums, mine.fragments.a, mine.fragments.b[0], mine.fragments.b[1]);
        mma_sync<OPERAND>(mine.inexact.sums, mine.inexact.a, mine.inexact.b[0], mine.inexact.b[1]);
        mine.rounded = round_pair(OPERAND, mine.pair[0], mine.pair[1]);
        mine.rounded_to_fp8 = round_pair_to_fp8(mine.fp8_pair[0], mine.fp8_pair[1]);
        const uint32_t *numbers = mine.fragments.a;
        mine.fused[0] = fma_pairs<OPERAND>(numbers[0], numbers[1], numbers[2]);
        mine.fused[1] = fma_pairs<OPERAND>(mine.chunk.x & SUBNORMALS, LARGE_POWERS, 0);
        mine.exchanged = exchange((uint64_t)mine.chunk.x << 32 | mine.chunk.y, 6);
        mine.warp = warp_index() + 1;
        mine.exponential = fast_exp2(mine.power);
    }
};

/* Whole numbers, whose sums are exact in any order. */
static uint32_t small_pair(dtype operand, uint32_t *counter) {
    uint32_t bits = sampling_mix_32(++*counter);
    return twin::round_pair(operand, (int)(bits % 15) - 7, (int)(bits / 15 % 15) - 7);
}

/* Of many sizes, so that sums lose bits. */
static float inexact_value(uint32_t *counter) {
    float fraction = sampling_uniform(2, ++*counter) - 0.5F;
    return ldexpf(fraction, (int)(sampling_mix_32(*counter) % 12) - 6);
}

static uint32_t inexact_pair(dtype operand, uint32_t *counter) {
    float low = inexact_value(counter);
    return twin::round_pair(operand, low, inexact_value(counter));
}

static void fill(lane_data (&lanes)[WARP], dtype operand) {
    const float edges[] = {0,     -0.0F, 1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-11F, 1 + 0x3p-11F,
                           65519, 65520, 0x3p-25F};
    const float fp8_edges[] = {0, -0.0F, 1 + 0x1p-4F, 1 + 0x3p-4F, 0x1p-10F, 0x3p-10F, -448, 448.001F};
    const float powers[] = {0, -INFINITY, -1e30F, -127};
    uint32_t counter = 0;
    for (size_t lane = 0; lane < WARP; lane++) {
        lane_data &data = lanes[lane];
        uint32_t bits = sampling_mix_32(++counter);
        data.chunk = {bits, bits * 3, bits * 5, bits * 7};
        for (int i = 0; i < 4; i++) {
            data.fragments.a[i] = small_pair(operand, &counter);
            data.fragments.b[i / 2] = small_pair(operand, &counter);
            data.fragments.sums[i] = (float)(counter % 100);
            data.inexact.a[i] = inexact_pair(operand, &counter);
            data.inexact.b[i / 2] = inexact_pair(operand, &counter);
            data.inexact.sums[i] = inexact_value(&counter);
        }
        data.pair[0] = edges[lane % COUNT_OF(edges)];
        data.pair[1] = -100 * sampling_uniform(1, lane);
        data.fp8_pair[0] = fp8_edges[lane % COUNT_OF(fp8_edges)];
        data.fp8_pair[1] = data.pair[1];
        data.power = lane < COUNT_OF(powers) ? powers[lane] : data.pair[1];
    }
}

/* Runs one block of a kernel whose one argument is `data`. Returns the major compute capability. */
template <class Kernel, class Data, size_t COUNT>
static int run_on_device(Data (&data)[COUNT], bool needs_wgmma = false) {
    gpu gpu = {};
    cuda_settings settings = {0, DTYPE_BF16, 0.9};
    settings.wgmma = true;
    char name[128];
    if (gpu_open(&gpu, &settings, name, sizeof name) && (!needs_wgmma || gpu.wgmma)) {
        Data *pinned = gpu_new<Data>(&gpu, COUNT, MEMORY_PINNED);
        Data *on_device = gpu_new<Data>(&gpu, COUNT, MEMORY_SCRATCH);
        assert_non_null(on_device);
        memcpy(pinned, data, sizeof data);
        cudaMemcpyAsync(on_device, pinned, sizeof data, cudaMemcpyHostToDevice, gpu.stream);
        launch(&gpu, 1, Kernel{on_device});
        gpu_read(&gpu, data, on_device, sizeof data);
    }
    assert_string_equal(gpu.failure.message, "");
    gpu_close(&gpu);
    return gpu.capability / 10;
}

template <dtype OPERAND> static void primitives_match_their_twins(void **) {
    lane_data lanes[WARP] = {};
    fill(lanes, OPERAND);
    twin::mma_fragments products[WARP];
    const void *rows[WARP];
    for (int lane = 0; lane < WARP; lane++) {
        products[lane] = lanes[lane].fragments;
        rows[lane] = &lanes[row_named_by(lane)].chunk;
    }
    uint32_t loaded[2][WARP][4];
    twin::ldmatrix(loaded[0], rows, false);
    twin::ldmatrix(loaded[1], rows, true);

    int capability = run_on_device<primitives_kernel<OPERAND>>(lanes);
    twin::mma_sync(capability, OPERAND, products);
    for (int lane = 0; lane < WARP; lane++) {
        const lane_data &data = lanes[lane];
        uint4 copied = lane % 2 ? data.chunk : uint4{};
        assert_memory_equal(&data.copied, &copied, sizeof copied);
        for (int transposed = 0; transposed < 2; transposed++) {
            assert_memory_equal(data.loaded[transposed], loaded[transposed][lane], sizeof data.loaded[0]);
            assert_memory_equal(data.loaded_two[transposed], loaded[transposed][lane],
                                sizeof data.loaded_two[0]);
        }
        assert_memory_equal(data.fragments.sums, products[lane].sums, sizeof data.fragments.sums);
        assert_int_equal(data.rounded, twin::round_pair(OPERAND, data.pair[0], data.pair[1]));
        assert_int_equal(data.rounded_to_fp8, fp8_round(data.fp8_pair[0]) | fp8_round(data.fp8_pair[1]) << 8);
        const uint32_t *numbers = data.fragments.a;
        assert_int_equal(data.fused[0], twin::fma_pairs(OPERAND, numbers[0], numbers[1], numbers[2]));
        assert_int_equal(data.fused[1], twin::fma_pairs(OPERAND, data.chunk.x & SUBNORMALS, LARGE_POWERS, 0));
        assert_int_equal(data.exchanged, (uint64_t)lanes[lane ^ 6].chunk.x << 32 | lanes[lane ^ 6].chunk.y);
        assert_int_equal(data.warp, 1);
        float expected = twin::fast_exp2(data.power);
        assert_true(fabsf(data.exponential - expected) <= (data.power == 0 ? 0 : 0x1p-21F * expected));
    }
}

/* A failure here is the emulator's, not the back end's. */
template <dtype OPERAND> static void sums_are_truncated_as_in_the_emulator(void **) {
    lane_data lanes[WARP] = {};
    fill(lanes, OPERAND);
    twin::mma_fragments expected[WARP];
    for (int lane = 0; lane < WARP; lane++) {
        expected[lane] = lanes[lane].inexact;
    }
    int capability = run_on_device<primitives_kernel<OPERAND>>(lanes);
    if (capability > LAST_MODELLED_CAPABILITY) {
        skip();
    }
    twin::mma_sync(capability, OPERAND, expected);
    int differing = 0;
    for (int i = 0; i < 4 * WARP; i++) {
        float sum = lanes[i / 4].inexact.sums[i % 4];
        if (math_bits(sum) != math_bits(expected[i / 4].sums[i % 4])) {
            print_message("lane %d, sum %d: %a, not %a\n", i / 4, i % 4, sum, expected[i / 4].sums[i % 4]);
            differing++;
        }
    }
    assert_int_equal(differing, 0);
}

/* A thread's part of a tile of 64 positions by 128 columns, and of its products as keys and as values. */
struct wgmma_data {
    uint4 chunks[8];
    uint32_t a[8][4];
    float scores[2][8][4]; /* by wgmma, then by mma_sync */
    float values[2][16][4];
};

template <dtype OPERAND> struct wgmma_kernel {
    static constexpr int THREADS = WARPGROUP;
    using shared = kv_tile<OPERAND, false, 64, 128>;

    wgmma_data *threads;

    DEVICE_FUNCTION void by_wgmma(wgmma_data &mine, shared &tile) const {
        uint32_t a[8][4];
        float scores[8][4];
        float values[16][4];
        memcpy(a, mine.a, sizeof a);
        memcpy(values, mine.values[0], sizeof values);
        wgmma_pin(values);
        wgmma_begin();
        wgmma_start<OPERAND, false, false>(scores, a[0], tile.descriptor(0, 0));
        wgmma_start<OPERAND, true, false>(scores, a[5], tile.descriptor(0, 10));
        wgmma_start<OPERAND, true, true>(values, a[3], tile.descriptor(48, 0));
        wgmma_commit();
        wgmma_wait<0>();
        wgmma_pin(scores);
        wgmma_pin(values);
        memcpy(mine.scores[0], scores, sizeof scores);
        memcpy(mine.values[0], values, sizeof values);
    }

    DEVICE_FUNCTION void by_multiply_add(wgmma_data &mine, shared &tile) const {
        uint32_t b[4];
        for (int group = 0; group < 8; group += 2) {
            for (int step = 0; step <= 5; step += 5) {
                tile.load_keys(b, 8 * group, step, 0);
                mma_sync<OPERAND>(mine.scores[1][group], mine.a[step], b[0], b[1]);
                mma_sync<OPERAND>(mine.scores[1][group + 1], mine.a[step], b[2], b[3]);
            }
        }
        for (int step = 0; step < 8; step++) {
            tile.load_values(b, 48, step, 0);
            mma_sync<OPERAND>(mine.values[1][2 * step], mine.a[3], b[0], b[1]);
            mma_sync<OPERAND>(mine.values[1][2 * step + 1], mine.a[3], b[2], b[3]);
        }
    }

    DEVICE_FUNCTION void run() const {
        shared &tile = shared_memory<shared>();
        wgmma_data &mine = threads[threadIdx.x];
        for (int i = 0; i < 8; i++) {
            *tile.at(threadIdx.x / 2, threadIdx.x % 2 * 8 + i) = mine.chunks[i];
        }
        wgmma_publish();
        named_barrier<THREADS>();
        by_wgmma(mine, tile);
        by_multiply_add(mine, tile);
    }
};

/* A row's attention has the same bits in prefill and in decode only if this holds. */
template <dtype OPERAND> static void wgmma_has_the_bits_of_multiply_add(void **) {
    wgmma_data threads[WARPGROUP] = {};
    uint32_t counter = 0;
    for (wgmma_data &data : threads) {
        for (int i = 0; i < 32; i++) {
            ((uint32_t *)data.chunks)[i] = inexact_pair(OPERAND, &counter);
            data.a[i / 4][i % 4] = inexact_pair(OPERAND, &counter);
        }
        for (int i = 0; i < 64; i++) {
            data.values[0][i / 4][i % 4] = data.values[1][i / 4][i % 4] = inexact_value(&counter);
        }
    }
    if (run_on_device<wgmma_kernel<OPERAND>>(threads, true) != 9) {
        skip();
    }
    for (const wgmma_data &data : threads) {
        assert_true(data.scores[0][0][0] != 0);
        assert_memory_equal(data.scores[0], data.scores[1], sizeof data.scores[0]);
        assert_memory_equal(data.values[0], data.values[1], sizeof data.values[0]);
    }
}

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(primitives_match_their_twins<DTYPE_BF16>),
        cmocka_unit_test(primitives_match_their_twins<DTYPE_F16>),
        cmocka_unit_test(sums_are_truncated_as_in_the_emulator<DTYPE_BF16>),
        cmocka_unit_test(sums_are_truncated_as_in_the_emulator<DTYPE_F16>),
        cmocka_unit_test(wgmma_has_the_bits_of_multiply_add<DTYPE_BF16>),
        cmocka_unit_test(wgmma_has_the_bits_of_multiply_add<DTYPE_F16>),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
