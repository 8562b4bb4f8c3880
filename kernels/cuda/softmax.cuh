/* The arithmetic of attention, with an online softmax, for the 16 queries of one warp. A query's numbers
 * never meet another's, nor a value column's another's, so they are the same in any place of any task. Scores
 * are in powers of two. */
#pragma once

#include "kernels/cuda/destination.cuh"
#include "kernels/cuda/kv_tile.cuh"

/* The largest score before there is any. It is finite, so that merging in nothing multiplies by exactly 1. */
#define NO_SCORE (-1e30F)

/* Merges some positions into those before them. */
struct merge {
    float kept;
    float added;

    /* Updates the total's largest score and sum of exponentials. */
    DEVICE_FUNCTION merge(float2 &total, float2 part) {
        float max_score = fmaxf(total.x, part.x);
        kept = fast_exp2(total.x - max_score);
        added = fast_exp2(part.x - max_score);
        total = {max_score, apply(total.y, part.y)};
    }

    DEVICE_FUNCTION float apply(float total, float part) const {
        return fmaf(part, added, total * kept);
    }
};

/* Adding zero leaves one sign for a sum of zero. */
DEVICE_FUNCTION uint32_t normalised_pair(dtype operand, float2 sums, float inverse_sum) {
    return round_pair(operand, fmaf(sums.x, inverse_sum, 0), fmaf(sums.y, inverse_sum, 0));
}

/* The weights of 16 positions, from run `first_run` of 8, as the tensor cores take them. */
template <dtype OPERAND, int COUNT>
DEVICE_FUNCTION void round_weights(uint32_t (&out)[4], const float (&weights)[COUNT][4], int first_run) {
    UNROLLED
    for (int i = 0; i < 4; i++) {
        const float(&from)[4] = weights[first_run + i / 2];
        out[i] = round_pair(OPERAND, from[i % 2 * 2], from[i % 2 * 2 + 1]);
    }
}

/* Weighted sums of values, laid out as mma_sync leaves them. A lane has two queries, its `side`s. The
 * columns are STEPS runs of 16. A Number that is volatile keeps them in local memory, not in registers. */
template <int STEPS, class Number = float> struct weighted_sums {
    Number sums[2 * STEPS][4];
    Number max_scores[2]; /* so far */
    Number exp_sums[2];   /* in a split, of this lane's positions alone until they are added up */

    DEVICE_FUNCTION void clear() {
        UNROLLED
        for (int i = 0; i < 8 * STEPS; i++) {
            sums[i / 4][i % 4] = 0;
        }
        UNROLLED
        for (int side = 0; side < 2; side++) {
            max_scores[side] = NO_SCORE;
            exp_sums[side] = 0;
        }
    }

    template <class Other> DEVICE_FUNCTION void copy(const weighted_sums<STEPS, Other> &other) {
        UNROLLED
        for (int i = 0; i < 8 * STEPS; i++) {
            sums[i / 4][i % 4] = other.sums[i / 4][i % 4];
        }
        UNROLLED
        for (int side = 0; side < 2; side++) {
            max_scores[side] = other.max_scores[side];
            exp_sums[side] = other.exp_sums[side];
        }
    }

    template <class Other> DEVICE_FUNCTION void merge_in(const weighted_sums<STEPS, Other> &later) {
        float2 scales[] = {{max_scores[0], exp_sums[0]}, {max_scores[1], exp_sums[1]}};
        merge merges[] = {{scales[0], {later.max_scores[0], later.exp_sums[0]}},
                          {scales[1], {later.max_scores[1], later.exp_sums[1]}}};
        UNROLLED
        for (int side = 0; side < 2; side++) {
            max_scores[side] = scales[side].x;
            exp_sums[side] = scales[side].y;
        }
        UNROLLED
        for (int run = 0; run < 2 * STEPS; run++) {
            float merged[4];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                merged[i] = merges[i / 2].apply(sums[run][i], later.sums[run][i]);
            }
            UNROLLED
            for (int i = 0; i < 4; i++) {
                sums[run][i] = merged[i];
            }
        }
    }

    /* Turns the scores of the first SIDES into weights, for the tile that starts at `first`. All get 0 but
     * the `window` that end at the query's position. The sides go together, to hide each other's latency. */
    template <int SIDES, int COUNT>
    DEVICE_FUNCTION void softmax(float (&scores)[COUNT][4], const int (&positions)[2], int first, int window,
                                 float scale) {
        auto each_score = [&](auto action) {
            UNROLLED
            for (int i = 0; i < 2 * SIDES * COUNT; i++) {
                int run = i / (2 * SIDES);
                int place = i % (2 * SIDES);
                action(scores[run][place], place / 2, 8 * run + place % 2);
            }
        };
        each_score([&](float &score, int, int) { score *= scale; });
        if (MIN(positions[0], positions[SIDES - 1]) - first < 8 * COUNT - 1 ||
            MAX(positions[0], positions[SIDES - 1]) - first >= window) {
            int first_own = first + threadIdx.x % 4 * 2;
            each_score([&](float &score, int side, int column) {
                unsigned age = positions[side] - first_own - column;
                score = age < (unsigned)window ? score : -INFINITY;
            });
        }
        float highest[2][2] = {{max_scores[0], max_scores[0]}, {max_scores[1], max_scores[1]}};
        each_score([&](float score, int side, int column) {
            highest[side][column % 2] = fmaxf(highest[side][column % 2], score);
        });
        float kept[SIDES];
        UNROLLED
        for (int side = 0; side < SIDES; side++) {
            float max_score = fmaxf(highest[side][0], highest[side][1]);
            max_score = fmaxf(max_score, exchange(max_score, 1));
            max_score = fmaxf(max_score, exchange(max_score, 2));
            kept[side] = fast_exp2(max_scores[side] - max_score);
            max_scores[side] = max_score;
            exp_sums[side] *= kept[side];
        }
        each_score([&](float &score, int side, int) {
            score = fast_exp2(score - max_scores[side]);
            exp_sums[side] += score;
        });
        UNROLLED
        for (int i = 0; i < 4 * SIDES * STEPS; i++) {
            sums[i / (2 * SIDES)][i % (2 * SIDES)] *= kept[i % (2 * SIDES) / 2];
        }
    }

    /* The columns are the tile's steps from `first_step` on, PITCH apart. */
    template <dtype OPERAND, int PITCH, class Tile>
    DEVICE_FUNCTION void add_values(const float (&weights)[Tile::POSITIONS / 8][4], Tile &values,
                                    int first_step) {
        UNROLLED
        for (int group = 0; group < Tile::POSITIONS / 8; group += 2) {
            uint32_t rounded[4];
            round_weights<OPERAND>(rounded, weights, group);
            UNROLLED
            for (int step = 0; step < STEPS; step++) {
                uint32_t loaded[4];
                values.load_values(loaded, 8 * group, first_step, step * PITCH);
                mma_sync<OPERAND>(sums[2 * step], rounded, loaded[0], loaded[1]);
                mma_sync<OPERAND>(sums[2 * step + 1], rounded, loaded[2], loaded[3]);
            }
        }
    }

    DEVICE_FUNCTION void reduce_exp_sums() {
        UNROLLED
        for (int side = 0; side < 2; side++) {
            exp_sums[side] += exchange(exp_sums[side], 1);
            exp_sums[side] += exchange(exp_sums[side], 2);
        }
    }
};

/* A lane's part of 16 columns of its warp's queries, as mma_sync takes it. */
using query_fragment = aligned_array<uint32_t, 4>;

/* One of a lane's two queries: STEPS runs of 16 columns, PITCH steps apart. */
template <int PITCH, int STEPS>
DEVICE_FUNCTION void load_query(query_fragment (&fragments)[STEPS], int side, const uint16_t *head,
                                int head_size, int first_step) {
    const uint32_t *pairs = (const uint32_t *)(head + first_step * 16) + threadIdx.x % 4;
    UNROLLED
    for (int step = 0; step < STEPS; step++) {
        bool present = (first_step + step * PITCH) * 16 < head_size;
        fragments[step].items[side] = present ? pairs[step * PITCH * 8] : 0;
        fragments[step].items[2 + side] = present ? pairs[step * PITCH * 8 + 4] : 0;
    }
}

/* scores [16, 8 * GROUPS] += a warp's queries . the keys from `first_row` on, over the queries' steps. */
template <dtype OPERAND, int PITCH, int GROUPS, int STEPS, class Tile>
DEVICE_FUNCTION void add_scores(float (&scores)[GROUPS][4], const query_fragment (&queries)[STEPS],
                                Tile &keys, int first_row, int first_step) {
    UNROLLED
    for (int step = 0; step < STEPS; step++) {
        UNROLLED
        for (int group = 0; group < GROUPS; group += 2) {
            uint32_t loaded[4];
            keys.load_keys(loaded, first_row + 8 * group, first_step, step * PITCH);
            mma_sync<OPERAND>(scores[group], queries[step].items, loaded[0], loaded[1]);
            mma_sync<OPERAND>(scores[group + 1], queries[step].items, loaded[2], loaded[3]);
        }
    }
}

/* Scores on their way from one warp to others, GROUPS of 8 positions from each. A lane reads what the same
 * lane wrote. */
template <int WARPS, int GROUPS> struct score_exchange {
    float4 scores[WARPS][GROUPS][WARP];

    DEVICE_FUNCTION void write(const float (&own)[GROUPS][4]) {
        UNROLLED
        for (int i = 0; i < GROUPS; i++) {
            scores[threadIdx.x / WARP][i][threadIdx.x % WARP] = {own[i][0], own[i][1], own[i][2], own[i][3]};
        }
    }

    DEVICE_FUNCTION void read(float (&out)[4], int warp, int group) const {
        float4 given = scores[warp][group][threadIdx.x % WARP];
        out[0] = given.x;
        out[1] = given.y;
        out[2] = given.z;
        out[3] = given.w;
    }

    /* For each SHARERS warps that take turns at the steps of a head. They all end with the same scores. It is
     * a barrier. */
    template <dtype OPERAND, int SHARERS = WARPS, int STEPS, class Tile>
    DEVICE_FUNCTION void score(float (&out)[GROUPS][4], const query_fragment (&fragments)[STEPS],
                               Tile &keys) {
        float own[GROUPS][4] = {};
        int first = SHARERS == WARPS ? 0 : threadIdx.x / WARP / SHARERS * SHARERS;
        add_scores<OPERAND, SHARERS>(own, fragments, keys, 0, threadIdx.x / WARP - first);
        write(own);
        __syncthreads();
        UNROLLED
        for (int group = 0; group < GROUPS; group++) {
            read(out[group], first, group);
            UNROLLED
            for (int warp = 1; warp < SHARERS; warp++) {
                float share[4];
                read(share, first + warp, group);
                UNROLLED
                for (int i = 0; i < 4; i++) {
                    out[group][i] += share[i];
                }
            }
        }
    }
};
