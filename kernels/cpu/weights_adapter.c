/* Packing an adapter's terms: every `a` as one matrix, and the `b`s as patches to the panels of the base. */
#include "kernels/cpu/packing.h"
#include "kernels/cpu/weights.h"

struct terms {
    const struct low_rank *items;
    int count;
};

/* The outputs that one vector of a panel holds, counted as struct low_rank does. */
struct lanes {
    int first;
    int end;
};

static struct lanes lanes_of_vector(const struct weight *matrix, int vector) {
    if (matrix->kind != WEIGHT_GATED) {
        return (struct lanes){vector * LANES, (vector + 1) * LANES};
    }
    int part = vector % PANEL_VECTORS * matrix->outputs;
    int row = vector / PANEL_VECTORS * LANES;
    return (struct lanes){part + row, part + MIN(row + LANES, matrix->outputs)};
}

static struct lanes lanes_in_term(struct lanes lanes, const struct low_rank *term) {
    return (struct lanes){MAX(lanes.first, term->first_output),
                          MIN(lanes.end, term->first_output + term->b.rows)};
}

/* Spans the reduced values of every term that reaches these lanes. */
static struct patch patch_for(struct lanes lanes, struct terms terms) {
    struct patch patch = {0};
    int reduced = 0;
    for (const struct low_rank *term = terms.items; term < terms.items + terms.count; term++) {
        struct lanes reached = lanes_in_term(lanes, term);
        if (reached.first < reached.end) {
            patch.first = patch.rank == 0 ? reduced : patch.first;
            patch.rank = reduced + term->a.rows - patch.first;
        }
        reduced += term->a.rows;
    }
    return patch;
}

static void fill_patch(bf16_pair *pairs, const struct patch *patch, struct lanes lanes, struct terms terms) {
    int reduced = -patch->first;
    for (const struct low_rank *term = terms.items; term < terms.items + terms.count; term++) {
        struct lanes reached = lanes_in_term(lanes, term);
        int rank = term->a.rows;
        for (int output = reached.first; output < reached.end; output++) {
            bf16_pair row[MAX_RANK_OF_ADAPTER / 2];
            packing_read_bf16((uint16_t *)row, (struct source){&term->b, output - term->first_output}, 0,
                              rank);
            for (int pair = 0; pair < rank / 2; pair++) {
                pairs[(reduced / 2 + pair) * LANES + output - lanes.first] = row[pair];
            }
        }
        reduced += rank;
    }
}

static struct patch *pack_patches(const struct weight *matrix, struct arena *arena, struct terms terms,
                                  struct error *error) {
    int vectors = matrix->panel_count * PANEL_VECTORS;
    size_t ranks = 0;
    for (int vector = 0; vector < vectors; vector++) {
        ranks += patch_for(lanes_of_vector(matrix, vector), terms).rank;
    }
    struct patch *patches = arena_take(arena, vectors * sizeof *patches, error);
    bf16_pair *pairs = patches ? arena_take(arena, ranks * sizeof(uint16_t) * LANES, error) : NULL;
    if (!pairs) {
        return NULL;
    }
    for (int vector = 0; vector < vectors; vector++) {
        struct lanes lanes = lanes_of_vector(matrix, vector);
        patches[vector] = patch_for(lanes, terms);
        patches[vector].pairs = pairs;
        fill_patch(pairs, &patches[vector], lanes, terms);
        pairs += patches[vector].rank / 2 * LANES;
    }
    return patches;
}

static struct weight *pack_reduction(struct arena *arena, struct threads *threads, struct terms terms,
                                     struct error *error) {
    struct tensor *parts = memory_new(terms.count, sizeof *parts);
    for (int i = 0; i < terms.count; i++) {
        parts[i] = terms.items[i].a;
    }
    struct weight *reduction = weight_pack(arena, threads, WEIGHT_MATRIX, parts, terms.count, error);
    free(parts);
    return reduction;
}

bool weight_add_adapter(struct weight *matrix, struct arena *arena, struct threads *threads, int adapter,
                        const struct low_rank *terms, int term_count, struct error *error) {
    if (term_count == 0) {
        return true;
    }
    if (!matrix->adapters) {
        matrix->adapters = arena_take(arena, (1 + MAX_ADAPTERS) * sizeof *matrix->adapters, error);
    }
    struct terms all = {terms, term_count};
    const struct weight *reduction = matrix->adapters ? pack_reduction(arena, threads, all, error) : NULL;
    const struct patch *patches = reduction ? pack_patches(matrix, arena, all, error) : NULL;
    if (!patches) {
        return false;
    }
    matrix->adapters[adapter] = (struct adapter){reduction, patches};
    return true;
}
