/* Packs a LoRA adapter's terms: every `a` as one matrix, and the `b`s in slices that match the panels of the
 * base matrix. */
#include "kernels/cpu/weight_pack.h"

struct terms {
    const struct lora_term *items;
    int count;
};

/* The outputs that one vector of a panel holds, counted as struct lora_term does. */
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

static struct lanes lanes_in_term(struct lanes lanes, const struct lora_term *term) {
    return (struct lanes){MAX(lanes.first, term->first_output),
                          MIN(lanes.end, term->first_output + term->b.rows)};
}

/* Spans the shrunk values of every term that reaches these lanes. */
static struct lora_slice lora_slice_for(struct lanes lanes, struct terms terms) {
    struct lora_slice lora_slice = {0};
    int shrunk = 0;
    for (const struct lora_term *term = terms.items; term < terms.items + terms.count; term++) {
        struct lanes reached = lanes_in_term(lanes, term);
        if (reached.first < reached.end) {
            lora_slice.first = lora_slice.rank == 0 ? shrunk : lora_slice.first;
            lora_slice.rank = shrunk + term->a.rows - lora_slice.first;
        }
        shrunk += term->a.rows;
    }
    return lora_slice;
}

static void fill_lora_slice(bf16_pair *pairs, const struct lora_slice *lora_slice, struct lanes lanes,
                            struct terms terms) {
    int shrunk = -lora_slice->first;
    for (const struct lora_term *term = terms.items; term < terms.items + terms.count; term++) {
        struct lanes reached = lanes_in_term(lanes, term);
        int rank = term->a.rows;
        for (int output = reached.first; output < reached.end; output++) {
            bf16_pair row[MAX_LORA_RANK / 2];
            matrix_read_bf16((uint16_t *)row, (struct source){&term->b, output - term->first_output}, 0,
                             rank);
            for (int pair = 0; pair < rank / 2; pair++) {
                pairs[(shrunk / 2 + pair) * LANES + output - lanes.first] = row[pair];
            }
        }
        shrunk += rank;
    }
}

static struct lora_slice *pack_lora_b(const struct weight *matrix, struct arena *arena, struct terms terms,
                                      struct error *error) {
    int vectors = matrix->panel_count * PANEL_VECTORS;
    size_t ranks = 0;
    for (int vector = 0; vector < vectors; vector++) {
        ranks += lora_slice_for(lanes_of_vector(matrix, vector), terms).rank;
    }
    struct lora_slice *lora_b = arena_take(arena, vectors * sizeof *lora_b, error);
    bf16_pair *pairs = lora_b ? arena_take(arena, ranks * sizeof(uint16_t) * LANES, error) : NULL;
    if (!pairs) {
        return NULL;
    }
    for (int vector = 0; vector < vectors; vector++) {
        struct lanes lanes = lanes_of_vector(matrix, vector);
        lora_b[vector] = lora_slice_for(lanes, terms);
        lora_b[vector].pairs = pairs;
        fill_lora_slice(pairs, &lora_b[vector], lanes, terms);
        pairs += lora_b[vector].rank / 2 * LANES;
    }
    return lora_b;
}

static struct weight *pack_lora_a(struct weight_packer *packer, struct terms terms, struct error *error) {
    struct tensor *parts = memory_new(terms.count, sizeof *parts);
    for (int i = 0; i < terms.count; i++) {
        parts[i] = terms.items[i].a;
    }
    struct weight *lora_a = weight_pack(packer, WEIGHT_MATRIX, parts, terms.count, error);
    free(parts);
    return lora_a;
}

bool weight_add_adapter(struct weight_packer *packer, struct weight *matrix, int adapter,
                        const struct lora_term *terms, int term_count, struct error *error) {
    if (term_count == 0) {
        return true;
    }
    if (!matrix->adapters) {
        matrix->adapters = arena_take(&packer->arena, (1 + MAX_ADAPTERS) * sizeof *matrix->adapters, error);
    }
    struct terms all = {terms, term_count};
    const struct weight *lora_a = matrix->adapters ? pack_lora_a(packer, all, error) : NULL;
    const struct lora_slice *lora_b = lora_a ? pack_lora_b(matrix, &packer->arena, all, error) : NULL;
    if (!lora_b) {
        return false;
    }
    matrix->adapters[adapter] = (struct adapter){lora_a, lora_b};
    return true;
}
