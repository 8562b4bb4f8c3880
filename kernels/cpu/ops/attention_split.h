/* Attention of up to TILE_ROWS queries over one split of the KV cache, with an online softmax. A query's
 * result for a split depends on nothing but that split, and is then merged into its running result, so it is
 * the same whichever queries share the tile. */
#pragma once

#include <float.h>

#include "kernels/cpu/ops/kv_pages.h"
#include "kernels/cpu/vector/vec_math.h"

/* Leaves room, above and below, for the weights to be multiplied by values and summed in f32. */
static const float MODERATE_SUM = 0x1p60F;

/* Heads; or positions, or pairs of them, counted from a split's `first_position`. */
struct range {
    int first;
    int end;
};

/* The weights and their sum, by lane, are divided by 2^max_score. */
struct softmax_stats {
    vec exp_sum;
    float max_score;
};

/* Masks what is unseen in the first and last vectors of scores. */
ALWAYS_INLINE void mask_unseen(float *scores, struct range seen) {
    int first = seen.first & -LANES;
    int last = seen.end & -LANES;
    if (seen.first > first) {
        vec_store(scores + first,
                  vec_select(first_lanes(seen.first - first), vec_all(-INFINITY), vec_load(scores + first)));
    }
    if (seen.end > last) {
        vec_store(scores + last,
                  vec_select(first_lanes(seen.end - last), vec_load(scores + last), vec_all(-INFINITY)));
    }
}

ALWAYS_INLINE float find_max_score(const float *scores, struct range seen) {
    vec max_score = vec_all(-INFINITY);
    for (int i = seen.first & -LANES; i < seen.end; i += LANES) {
        max_score = vec_max(max_score, vec_load(scores + i));
    }
    return vec_largest(max_score);
}

ALWAYS_INLINE struct softmax_stats softmax_from_max(operand *weights, const float *scores, struct range seen,
                                                    float scale, float max_score) {
    vec exp_sum = vec_all(0);
    for (int i = seen.first & -LANES; i < seen.end; i += LANES) {
        vec weight = vec_rough_exp2(vec_fma(vec_load(scores + i), vec_all(scale), vec_all(-max_score)));
        exp_sum = vec_add(exp_sum, weight);
        vec_store_operands(weights + i, weight);
    }
    return (struct softmax_stats){exp_sum, max_score};
}

ALWAYS_INLINE bool is_moderate(vec exp_sum) {
    return vec_less(exp_sum, vec_all(MODERATE_SUM)) == ALL_LANES &&
           vec_less(vec_all(1 / MODERATE_SUM), exp_sum) != 0;
}

/* bf16 has the range of f32, so most weights are as precise without subtracting the largest score, which
 * takes a pass of its own to find. `scale` turns a score into a power of two. */
ALWAYS_INLINE struct softmax_stats softmax(operand *weights, float *scores, struct range seen, float scale) {
    mask_unseen(scores, seen);
    struct softmax_stats plain = softmax_from_max(weights, scores, seen, scale, 0);
    if (is_moderate(plain.exp_sum)) {
        return plain;
    }
    return softmax_from_max(weights, scores, seen, scale, find_max_score(scores, seen) * scale);
}

enum {
    SPLIT_PAGES = SPLIT_POSITIONS / PAGE_POSITIONS,
    SPLIT_HALVES = 2 * SPLIT_PAGES
};

struct query {
    struct partial result; /* over the splits so far */
    const struct row *row;
    int head;
    int first_seen; /* the position where its window starts */
};

/* The pages of a split that some of the queries see. */
struct split {
    int first_position; /* of the first such page */
    int end_position;
    int head_size;
    int value_size;
    float scale;               /* from a dot product to a power of two */
    const void *const *keys;   /* by page */
    const void *const *values; /* follow the keys */
    int lookahead;             /* how far along that list to prefetch */
    bool fp8;                  /* the pages are e4m3 */
};

struct split_scratch {
    _Alignas(LINE_BYTES) float scores[TILE_ROWS][SPLIT_POSITIONS];
    operand weights[TILE_ROWS][SPLIT_POSITIONS];
    float sums[TILE_ROWS][MAX_KEY_SIZE];
};

/* Where a wide tile has only one vector left, it takes that one twice. */

ALWAYS_INLINE void score_tile(struct split_scratch *scratch, const struct split *split,
                              const operand *queries, int positions, bool fp8, int rows) {
    const void *const *ahead = split->keys + split->lookahead;
    int pages = divide_up(positions, PAGE_POSITIONS);
    for (int page = 0; page < pages; page += tile_vectors(rows)) {
        int second = MIN(page + 1, pages - 1);
        struct columns keys = {
            {split->keys[page], split->keys[second]}, LANES, {ahead[page], ahead[second]}, LANES, fp8};
        struct tile tile;
        tile_clear(&tile, rows);
        tile_accumulate(&tile, queries, MAX_KEY_SIZE, &keys, split->head_size / 2, rows);
        tile_store(&scratch->scores[0][page * PAGE_POSITIONS], SPLIT_POSITIONS, &tile, rows);
    }
}

ALWAYS_INLINE void resume_tile(struct tile *tile, const struct split_scratch *scratch, int element,
                               int rows) {
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int vector = 0; vector < tile_vectors(rows); vector++) {
            tile->sums[row][vector] = vec_load(&scratch->sums[row][element + vector * LANES]);
        }
    }
}

/* Sums the values of pairs of positions from the start of a page: on top of the sums so far, unless they are
 * the first. */
ALWAYS_INLINE void sum_values_tile(struct split_scratch *scratch, const struct split *split,
                                   struct range steps, bool fp8, int rows) {
    for (int element = 0; element < split->value_size; element += tile_vectors(rows) * LANES) {
        size_t first = element * PAGE_STEPS * pair_bytes(fp8);
        size_t second = MIN(element + LANES, split->value_size - LANES) * PAGE_STEPS * pair_bytes(fp8);
        struct tile tile;
        if (steps.first == 0) {
            tile_clear(&tile, rows);
        } else {
            resume_tile(&tile, scratch, element, rows);
        }
        for (int page = steps.first / PAGE_STEPS; page * PAGE_STEPS < steps.end; page++) {
            const char *own = split->values[page];
            const char *ahead = split->values[page + split->lookahead];
            struct columns values = {
                {own + first, own + second}, LANES, {ahead + first, ahead + second}, LANES, fp8};
            tile_accumulate(&tile, &scratch->weights[0][page * PAGE_POSITIONS], SPLIT_POSITIONS, &values,
                            MIN(PAGE_STEPS, steps.end - page * PAGE_STEPS), rows);
        }
        tile_store(&scratch->sums[0][element], MAX_KEY_SIZE, &tile, rows);
    }
}

NEVER_INLINE void score_bf16(struct split_scratch *scratch, const struct split *split, const operand *queries,
                             int positions, int rows) {
    WITH_CONSTANT_ROWS(rows, score_tile, scratch, split, queries, positions, false);
}

NEVER_INLINE void score_fp8(struct split_scratch *scratch, const struct split *split, const operand *queries,
                            int positions, int rows) {
    WITH_CONSTANT_ROWS(rows, score_tile, scratch, split, queries, positions, true);
    for (int first = 0; first < positions; first += PAGE_POSITIONS) {
        propagate_nan(&scratch->scores[0][first], SPLIT_POSITIONS, split->keys[first / PAGE_POSITIONS], rows);
    }
}

NEVER_INLINE void sum_values_bf16(struct split_scratch *scratch, const struct split *split,
                                  struct range steps, int rows) {
    WITH_CONSTANT_ROWS(rows, sum_values_tile, scratch, split, steps, false);
}

NEVER_INLINE void sum_values_fp8(struct split_scratch *scratch, const struct split *split, struct range steps,
                                 int rows) {
    WITH_CONSTANT_ROWS(rows, sum_values_tile, scratch, split, steps, true);
}

/* Adds positions that one query sees and others of its tile do not. What lies outside them is never
 * multiplied, not even by a weight of zero, for it may be NaN. */
ALWAYS_INLINE void sum_values_alone(float *sums, const operand *weights, const struct split *split,
                                    struct range positions, bool fp8) {
    for (int step = positions.first / 2; 2 * step < positions.end; step++) {
        const void *page = split->values[step / PAGE_STEPS];
        bf16_pair seen =
            (2 * step >= positions.first ? 0xFFFF : 0) | (2 * step + 1 < positions.end ? 0xFFFF0000 : 0);
        for (int first = 0; first < split->value_size; first += LANES) {
            const void *stored = pairs_from(page, first * PAGE_STEPS + step % PAGE_STEPS * LANES, fp8);
            bf16_pair widened[LANES];
            if (fp8) {
                widen_fp8_pairs(widened, stored);
            }
            const bf16_pair *values = fp8 ? widened : stored;
            bf16_pair pairs[LANES];
            VECTORISED
            for (int i = 0; i < LANES; i++) {
                pairs[i] = values[i] & seen;
            }
            vec sum = vec_load(sums + first);
            UNROLLED
            for (int phase = 0; phase < DOT_PHASES; phase++) {
                sum = vec_dot(sum, factor_of_operands(weights + 2 * step, phase),
                              factor_of_pairs(pairs, phase));
            }
            vec_store(sums + first, sum);
        }
    }
}

ALWAYS_INLINE void clear_partial(struct partial *partial, int value_size) {
    partial->max_score = -FLT_MAX;
    vec_store(partial->exp_sum, vec_all(0));
    for (int i = 0; i < value_size; i += LANES) {
        vec_store(partial->sums + i, vec_all(0));
    }
}

ALWAYS_INLINE void merge(struct partial *into, const float *sums, vec exp_sum, float max_score,
                         int value_size) {
    /* Whichever has the lower max_score is rescaled to the other's. */
    vec shrunk = vec_exp2(vec_all(-fabsf(max_score - into->max_score)));
    unsigned rises = vec_less(vec_all(into->max_score), vec_all(max_score));
    vec old_share = vec_select(rises, shrunk, vec_all(1));
    vec new_share = vec_select(rises, vec_all(1), shrunk);
    into->max_score = MAX(into->max_score, max_score);
    vec_store(into->exp_sum, vec_fma(vec_load(into->exp_sum), old_share, vec_mul(exp_sum, new_share)));
    for (int i = 0; i < value_size; i += LANES) {
        vec added = vec_mul(vec_load(sums + i), new_share);
        vec_store(into->sums + i, vec_fma(vec_load(into->sums + i), old_share, added));
    }
}

/* Each query's sum is one chain from its first position to its last. The tile does the pairs of positions
 * that all of them see, from a page's start, and each query does what comes before and after alone. */
ALWAYS_INLINE void sum_values_all(struct split_scratch *scratch, const struct split *split,
                                  const struct range *seen, int count, bool fp8) {
    struct range steps = {0, SPLIT_POSITIONS / 2};
    for (int i = 0; i < count; i++) {
        steps.first = MAX(steps.first, roundup(seen[i].first, PAGE_POSITIONS) / 2);
        steps.end = MIN(steps.end, seen[i].end / 2);
    }
    steps.end = MAX(steps.end, steps.first);
    if (steps.first > 0) {
        for (int i = 0; i < count; i++) {
            memset(scratch->sums[i], 0, roundup(split->value_size, MAX_TILE_VECTORS * LANES) * sizeof(float));
            struct range before = {seen[i].first, MIN(seen[i].end, 2 * steps.first)};
            sum_values_alone(scratch->sums[i], scratch->weights[i], split, before, fp8);
        }
    }
    (fp8 ? sum_values_fp8 : sum_values_bf16)(scratch, split, steps, count);
    for (int i = 0; i < count; i++) {
        sum_values_alone(scratch->sums[i], scratch->weights[i], split,
                         (struct range){2 * steps.end, seen[i].end}, fp8);
    }
}

/* `operands` are the queries' own, MAX_KEY_SIZE apart. Each query sees at least one of the positions. */
static void attend_split(struct query *queries, const operand *operands, int count,
                         const struct split *split) {
    struct split_scratch scratch;
    struct range seen[TILE_ROWS];
    int most = 0;
    for (int i = 0; i < count; i++) {
        seen[i].first = MAX(queries[i].first_seen - split->first_position, 0);
        seen[i].end = MIN(queries[i].row->position + 1, split->end_position) - split->first_position;
        most = MAX(most, seen[i].end);
    }
    (split->fp8 ? score_fp8 : score_bf16)(&scratch, split, operands, most, count);
    struct softmax_stats stats[TILE_ROWS];
    for (int i = 0; i < count; i++) {
        stats[i] = softmax(scratch.weights[i], scratch.scores[i], seen[i], split->scale);
    }
    if (split->fp8) {
        sum_values_all(&scratch, split, seen, count, true);
    } else {
        sum_values_all(&scratch, split, seen, count, false);
    }
    for (int i = 0; i < count; i++) {
        merge(&queries[i].result, scratch.sums[i], stats[i].exp_sum, stats[i].max_score, split->value_size);
    }
}
