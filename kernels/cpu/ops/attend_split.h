/* Attention of a tile of queries over one split. A query's result for a split depends on nothing but that
 * split, and is then folded into its running result, so it is the same whichever queries share the tile. */
#pragma once

#include <float.h>

#include "kernels/cpu/ops/tile.h"

enum {
    SPLIT_PAGES = SPLIT_POSITIONS / PAGE_POSITIONS,
    SPLIT_HALVES = 2 * SPLIT_PAGES
};

struct query {
    struct partial result; /* over the splits so far */
    const struct row *row;
    int head;
};

struct split {
    int first_position;
    int head_size;
    float scale;                    /* from a product to a power of two */
    const bf16_pair *const *keys;   /* by page */
    const bf16_pair *const *values; /* follow the keys */
    int lookahead;                  /* how far along that list to prefetch */
};

struct split_scratch {
    _Alignas(LINE_BYTES) float scores[TILE_ROWS][SPLIT_POSITIONS];
    operand weights[TILE_ROWS][SPLIT_POSITIONS];
    float sums[TILE_ROWS][MAX_HEAD_SIZE];
};

/* Where a wide tile has only one vector left, it takes that one twice. */

ALWAYS_INLINE void score_tile(struct split_scratch *scratch, const struct split *split,
                              const operand *queries, int positions, int rows) {
    const bf16_pair *const *ahead = split->keys + split->lookahead;
    int pages = divide_up(positions, PAGE_POSITIONS);
    for (int page = 0; page < pages; page += tile_vectors(rows)) {
        int second = MIN(page + 1, pages - 1);
        struct columns keys = {
            {split->keys[page], split->keys[second]}, LANES, {ahead[page], ahead[second]}, LANES};
        struct tile tile;
        tile_clear(&tile, rows);
        tile_accumulate(&tile, queries, MAX_HEAD_SIZE, &keys, split->head_size / 2, rows);
        tile_store(&scratch->scores[0][page * PAGE_POSITIONS], SPLIT_POSITIONS, &tile, rows);
    }
}

/* Sums the values of the first `steps` pairs of positions. */
ALWAYS_INLINE void blend_tile(struct split_scratch *scratch, const struct split *split, int steps, int rows) {
    for (int element = 0; element < split->head_size; element += tile_vectors(rows) * LANES) {
        size_t first = element * PAGE_STEPS;
        size_t second = MIN(element + LANES, split->head_size - LANES) * PAGE_STEPS;
        struct tile tile;
        tile_clear(&tile, rows);
        for (int page = 0; page * PAGE_STEPS < steps; page++) {
            const bf16_pair *own = split->values[page];
            const bf16_pair *ahead = split->values[page + split->lookahead];
            struct columns values = {
                {own + first, own + second}, LANES, {ahead + first, ahead + second}, LANES};
            tile_accumulate(&tile, &scratch->weights[0][page * PAGE_POSITIONS], SPLIT_POSITIONS, &values,
                            MIN(PAGE_STEPS, steps - page * PAGE_STEPS), rows);
        }
        tile_store(&scratch->sums[0][element], MAX_HEAD_SIZE, &tile, rows);
    }
}

NEVER_INLINE void score(struct split_scratch *scratch, const struct split *split, const operand *queries,
                        int positions,
                        int rows){WITH_CONSTANT_ROWS(rows, score_tile, scratch, split, queries, positions)}

NEVER_INLINE void blend(struct split_scratch *scratch, const struct split *split, int steps, int rows) {
    WITH_CONSTANT_ROWS(rows, blend_tile, scratch, split, steps)
}

/* Goes on from blend_tile to one query's own end. What lies past it is never multiplied, not even by a
 * weight of zero, for it may be NaN. */
static void blend_rest(float *sums, const operand *weights, const struct split *split, int first_step,
                       int positions) {
    for (int step = first_step; 2 * step < positions; step++) {
        const bf16_pair *values = split->values[step / PAGE_STEPS] + step % PAGE_STEPS * LANES;
        bf16_pair seen = 2 * step + 1 < positions ? 0xFFFFFFFF : 0xFFFF;
        for (int first = 0; first < split->head_size; first += LANES) {
            bf16_pair pairs[LANES];
            VECTORISED
            for (int i = 0; i < LANES; i++) {
                pairs[i] = values[first * PAGE_STEPS + i] & seen;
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

/* Masks the last vector of scores, and returns the largest. */
ALWAYS_INLINE float top_score(float *scores, int positions) {
    int last = (positions - 1) / LANES * LANES;
    vec top = vec_select(first_lanes(positions - last), vec_load(scores + last), vec_all(-INFINITY));
    vec_store(scores + last, top);
    for (int i = 0; i < last; i += LANES) {
        top = vec_max(top, vec_load(scores + i));
    }
    return vec_largest(top);
}

/* Returns the weights' mass, by lane. */
ALWAYS_INLINE vec weigh(operand *weights, const float *scores, int positions, float scale, float top) {
    vec mass = vec_all(0);
    for (int i = 0; i < positions; i += LANES) {
        vec weight = vec_exp2(vec_fma(vec_load(scores + i), vec_all(scale), vec_all(-top)));
        mass = vec_add(mass, weight);
        vec_store_operands(weights + i, weight);
    }
    return mass;
}

ALWAYS_INLINE void clear_partial(struct partial *partial, int head_size) {
    partial->top = -FLT_MAX;
    vec_store(partial->mass, vec_all(0));
    for (int i = 0; i < head_size; i += LANES) {
        vec_store(partial->sums + i, vec_all(0));
    }
}

ALWAYS_INLINE void fold(struct partial *into, const float *sums, vec mass, float top, int head_size) {
    /* Whichever has the lower top shrinks to the units of the other. */
    vec shrunk = vec_exp2(vec_all(-fabsf(top - into->top)));
    unsigned rises = vec_less(vec_all(into->top), vec_all(top));
    vec old_share = vec_select(rises, shrunk, vec_all(1));
    vec new_share = vec_select(rises, vec_all(1), shrunk);
    into->top = MAX(into->top, top);
    vec_store(into->mass, vec_fma(vec_load(into->mass), old_share, vec_mul(mass, new_share)));
    for (int i = 0; i < head_size; i += LANES) {
        vec added = vec_mul(vec_load(sums + i), new_share);
        vec_store(into->sums + i, vec_fma(vec_load(into->sums + i), old_share, added));
    }
}

/* `operands` are the queries' own, MAX_HEAD_SIZE apart. Each query sees at least one of the positions. */
static void attend_split(struct query *queries, const operand *operands, int count,
                         const struct split *split) {
    struct split_scratch scratch;
    int positions[TILE_ROWS];
    int fewest = SPLIT_POSITIONS;
    int most = 0;
    for (int i = 0; i < count; i++) {
        positions[i] = MIN(queries[i].row->position + 1 - split->first_position, SPLIT_POSITIONS);
        fewest = MIN(fewest, positions[i]);
        most = MAX(most, positions[i]);
    }
    score(&scratch, split, operands, most, count);
    float tops[TILE_ROWS];
    vec masses[TILE_ROWS];
    for (int i = 0; i < count; i++) {
        tops[i] = top_score(scratch.scores[i], positions[i]) * split->scale;
    }
    for (int i = 0; i < count; i++) {
        masses[i] = weigh(scratch.weights[i], scratch.scores[i], positions[i], split->scale, tops[i]);
    }
    blend(&scratch, split, fewest / 2, count);
    for (int i = 0; i < count; i++) {
        blend_rest(scratch.sums[i], scratch.weights[i], split, fewest / 2, positions[i]);
        fold(&queries[i].result, scratch.sums[i], masses[i], tops[i], split->head_size);
    }
}
