/* The arithmetic of attention, for the 16 queries of one warp. A query's numbers never meet another's, so
 * they are the same in any place of any task. Scores are in powers of two. */
#pragma once

#include "kernels/cuda/block.cuh"

/* The top score before there is any. It is finite, so that folding in nothing multiplies by exactly 1. */
#define NO_SCORE (-1e30F)

/* Folds one split into the splits before it. */
struct fold {
    float kept;
    float added;

    /* Updates the total's top score and mass. */
    DEVICE_FUNCTION fold(float2 &total, float2 split) {
        float top = fmaxf(total.x, split.x);
        kept = quick_exp2(total.x - top);
        added = quick_exp2(split.x - top);
        total = {top, apply(total.y, split.y)};
    }

    DEVICE_FUNCTION float apply(float total, float split) const {
        return fmaf(split, added, total * kept);
    }
};

/* Adding zero leaves one sign for a sum of zero. */
DEVICE_FUNCTION uint32_t normalised_pair(dtype operand, float first, float second, float mass) {
    float inverse = 1 / mass;
    return round_pair(operand, fmaf(first, inverse, 0), fmaf(second, inverse, 0));
}

/* Weighted sums of values, laid out as multiply_add leaves them. A lane has two queries, its `side`s. The
 * columns are in runs of 16, which start PITCH apart. */
template <int WIDTH, int PITCH> struct weighted_sums {
    float sums[WIDTH / 8][4];
    float2 scales[2]; /* the top score, and the mass: of this lane's positions alone, until it is folded */

    /* How many chunks of the head it is from the first of `sums` to the given one. */
    static DEVICE_FUNCTION int chunk_offset(int index) {
        return index / 2 * (PITCH / CHUNK) + index % 2;
    }

    DEVICE_FUNCTION void clear() {
        UNROLLED
        for (int i = 0; i < WIDTH / 2; i++) {
            sums[i / 4][i % 4] = 0;
        }
        scales[0] = scales[1] = {NO_SCORE, 0};
    }

    /* Turns one side's scores into weights. All get 0 but the `window` that end with `last_seen`, which is
     * counted from the tile's start. */
    template <int COUNT>
    DEVICE_FUNCTION void weigh(float (&scores)[COUNT][4], int side, int last_seen, int window, float scale) {
        int last_own = last_seen - (int)threadIdx.x % 4 * 2;
        float top = scales[side].x;
        UNROLLED
        for (int i = 0; i < 2 * COUNT; i++) {
            float &score = scores[i / 2][2 * side + i % 2];
            unsigned age = last_own - (i / 2 * 8 + i % 2);
            score = age < (unsigned)window ? score * scale : -INFINITY;
            top = fmaxf(top, score);
        }
        top = fmaxf(top, exchange(top, 1));
        top = fmaxf(top, exchange(top, 2));
        float kept = quick_exp2(scales[side].x - top);
        float mass = scales[side].y * kept;
        UNROLLED
        for (int i = 0; i < 2 * COUNT; i++) {
            float &score = scores[i / 2][2 * side + i % 2];
            score = quick_exp2(score - top);
            mass += score;
        }
        scales[side] = {top, mass};
        UNROLLED
        for (int i = 0; i < WIDTH / 4; i++) {
            sums[i / 2][2 * side + i % 2] *= kept;
        }
    }

    template <dtype OPERAND, int POSITIONS, int COLUMNS>
    DEVICE_FUNCTION void add_values(const float (&weights)[POSITIONS / 8][4],
                                    tile<POSITIONS, COLUMNS> &values, int first_chunk) {
        int lane = threadIdx.x % WARP;
        UNROLLED
        for (int group = 0; group < POSITIONS / 8; group += 2) {
            uint32_t rounded[4];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                const float(&from)[4] = weights[group + i / 2];
                rounded[i] = round_pair(OPERAND, from[i % 2 * 2], from[i % 2 * 2 + 1]);
            }
            UNROLLED
            for (int chunk = 0; chunk < WIDTH / CHUNK; chunk += 2) {
                uint32_t loaded[4];
                load_matrices_transposed(
                    loaded, values.at(8 * group + lane % 16, first_chunk + lane / 16, chunk_offset(chunk)));
                multiply_add<OPERAND>(sums[chunk], rounded, loaded[0], loaded[1]);
                multiply_add<OPERAND>(sums[chunk + 1], rounded, loaded[2], loaded[3]);
            }
        }
    }

    /* Leaves `split` clear. */
    DEVICE_FUNCTION void fold_in(weighted_sums &split) {
        UNROLLED
        for (int side = 0; side < 2; side++) {
            float2 scale = split.scales[side];
            scale.y += exchange(scale.y, 1);
            scale.y += exchange(scale.y, 2);
            fold folding(scales[side], scale);
            UNROLLED
            for (int i = 0; i < WIDTH / 4; i++) {
                float &sum = sums[i / 2][2 * side + i % 2];
                sum = folding.apply(sum, split.sums[i / 2][2 * side + i % 2]);
            }
        }
        split.clear();
    }
};

template <int WIDTH, int PITCH> struct running_sums {
    weighted_sums<WIDTH, PITCH> total; /* of the splits that have ended */
    weighted_sums<WIDTH, PITCH> split;

    DEVICE_FUNCTION running_sums() {
        total.clear();
        split.clear();
    }
};

/* scores [16, POSITIONS] += 16 columns of a warp's queries . those of the keys that start at chunk + offset
 */
template <dtype OPERAND, int POSITIONS, int WIDTH>
DEVICE_FUNCTION void add_score_step(float (&scores)[POSITIONS / 8][4], const uint32_t (&queries)[4],
                                    tile<POSITIONS, WIDTH> &keys, int chunk, int offset) {
    int lane = threadIdx.x % WARP;
    UNROLLED
    for (int group = 0; group < POSITIONS / 8; group += 2) {
        uint32_t key[4];
        load_matrices(key, keys.at(8 * (group + lane / 16) + lane % 8, chunk + lane / 8 % 2, offset));
        multiply_add<OPERAND>(scores[group], queries, key[0], key[1]);
        multiply_add<OPERAND>(scores[group + 1], queries, key[2], key[3]);
    }
}

/* scores [16, POSITIONS] += this warp's queries . keys */
template <dtype OPERAND, int QUERIES, int POSITIONS, int WIDTH>
DEVICE_FUNCTION void add_scores(float (&scores)[POSITIONS / 8][4], tile<QUERIES, WIDTH> &queries,
                                tile<POSITIONS, WIDTH> &keys) {
    int lane = threadIdx.x % WARP;
    UNROLLED
    for (int chunk = 0; chunk < WIDTH / CHUNK; chunk += 2) {
        uint32_t query[4];
        load_matrices(query, queries.at(threadIdx.x / WARP * 16 + lane % 16, chunk + lane / 16));
        add_score_step<OPERAND>(scores, query, keys, 0, chunk);
    }
}
