#include "kernels/cpu/weight_pack.h"

static void shape_matrix(struct weight *matrix, const struct tensor *parts, int part_count) {
    matrix->inputs = parts->columns;
    bool stacks_parts = matrix->kind == WEIGHT_MATRIX || matrix->kind == WEIGHT_TABLE;
    for (int i = 0; i < (stacks_parts ? part_count : 1); i++) {
        matrix->outputs += parts[i].rows;
    }
    matrix->head_panels = divide_up(matrix->outputs, matrix->kind == WEIGHT_GATED ? LANES : PANEL_WIDTH);
    matrix->panel_count = matrix->head_panels * (matrix->kind == WEIGHT_HEADS ? part_count : 1);
}

static void size_panels(struct weight *matrix) {
    const struct weight_format *format = &WEIGHT_FORMATS[matrix->dtype];
    if (!format->is_quantized) {
        matrix->panel_bytes = (size_t)matrix->inputs * PANEL_WIDTH * sizeof(uint16_t);
        return;
    }
    for (int i = 0; format->layout && i < matrix->part_count; i++) {
        matrix->has_row_scales |= matrix->parts[i].quantization.scales != NULL;
    }
    matrix->group_runs =
        divide_up(format->layout ? format->block_size : matrix->parts->quantization.group, RUN_INPUTS);
    matrix->header_bytes = format->layout ? block_header_bytes(format) : matrix->format->header_bytes;
    matrix->run_bytes = format->layout ? block_run_bytes(format) : matrix->format->run_bytes;
    int runs = matrix_runs(matrix);
    matrix->panel_bytes = divide_up(runs, matrix->group_runs) * matrix->header_bytes +
                          runs * matrix->run_bytes +
                          (matrix->has_row_scales ? PANEL_WIDTH * sizeof(float) : 0);
}

static bool keep_order(struct weight *matrix, struct arena *arena, const int32_t *order,
                       struct error *error) {
    int32_t *copy = arena_take(arena, matrix->inputs * sizeof *copy, error);
    if (!copy) {
        return false;
    }
    matrix->order = memcpy(copy, order, matrix->inputs * sizeof *copy);
    return true;
}

static size_t panels_bytes(const struct weight *matrix, int count) {
    size_t last_bytes = matrix->panel_bytes * matrix_panel_width(matrix, count - 1) / PANEL_WIDTH;
    return (count - 1) * matrix->panel_bytes + last_bytes;
}

struct weight *weight_map(struct weight_packer *packer, struct arena *panel_arena, enum weight_kind kind,
                          const struct tensor *parts, int part_count, struct error *error) {
    struct arena *arena = &packer->arena;
    struct weight *matrix = arena_take(arena, sizeof *matrix + part_count * sizeof *parts, error);
    if (!matrix) {
        return NULL;
    }
    matrix->kind = kind;
    matrix->dtype = parts->dtype;
    matrix->format = packer->isa->formats[parts->dtype];
    matrix->parts = memcpy(matrix + 1, parts, part_count * sizeof *parts);
    matrix->part_count = part_count;
    shape_matrix(matrix, parts, part_count);
    size_panels(matrix);
    if (parts->quantization.columns && !keep_order(matrix, arena, parts->quantization.columns, error)) {
        return NULL;
    }
    if (!panel_arena) {
        return matrix;
    }
    matrix->panels = arena_take(panel_arena, panels_bytes(matrix, matrix->panel_count), error);
    return matrix->panels ? matrix : NULL;
}

static void pack_next_panel(const void *task, int item, int thread) {
    (void)thread;
    const struct weight *matrix = task;
    matrix->format->pack(matrix, matrix->packed_panels + item);
}

bool weight_pack_more(struct weight *matrix, struct arena *panel_arena, struct threads *threads) {
    int wanted = MAX((int)(arena_prefault_bytes(threads) / matrix->panel_bytes), threads_count(threads));
    int count = MIN(wanted, matrix->panel_count - matrix->packed_panels);
    arena_touch(panel_arena, threads, matrix->panels, panels_bytes(matrix, matrix->packed_panels + count));
    threads_run(threads, pack_next_panel, matrix, count);
    matrix->packed_panels += count;
    return matrix->packed_panels == matrix->panel_count;
}

static bool pack_vector(struct weight *vector, struct arena *arena, const struct tensor *parts,
                        int part_count, struct error *error) {
    vector->kind = WEIGHT_VECTOR;
    for (int i = 0; i < part_count; i++) {
        vector->outputs += parts[i].rows * parts[i].columns;
    }
    vector->values = arena_take(arena, roundup(vector->outputs, PANEL_WIDTH) * sizeof(float), error);
    if (!vector->values) {
        return false;
    }
    float *out = vector->values;
    for (const struct tensor *part = parts; part < parts + part_count; part++) {
        for (int row = 0; row < part->rows; row++, out += part->columns) {
            tensor_read_row(out, part, row);
        }
    }
    return true;
}

static struct weight *pack_matrix(struct weight_packer *packer, enum weight_kind kind,
                                  const struct tensor *parts, int part_count, struct error *error) {
    struct weight *matrix = weight_map(packer, &packer->arena, kind, parts, part_count, error);
    while (matrix && matrix->packed_panels < matrix->panel_count) {
        weight_pack_more(matrix, &packer->arena, packer->threads);
    }
    return matrix;
}

static bool pack_pieces(struct weight *whole, struct weight_packer *packer, const struct tensor *parts,
                        int part_count, struct error *error) {
    whole->kind = WEIGHT_MATRIX;
    shape_matrix(whole, parts, part_count);
    for (int piece = 0, first = 0; first < part_count; piece++) {
        int count = tensors_count_alike(parts + first, part_count - first);
        whole->pieces[piece] = pack_matrix(packer, WEIGHT_MATRIX, parts + first, count, error);
        if (!whole->pieces[piece]) {
            return false;
        }
        first += count;
    }
    return true;
}

struct weight *weight_pack(struct weight_packer *packer, enum weight_kind kind, const struct tensor *parts,
                           int part_count, struct error *error) {
    struct arena *arena = &packer->arena;
    if (kind == WEIGHT_VECTOR) {
        struct weight *vector = arena_take(arena, sizeof *vector, error);
        return vector && pack_vector(vector, arena, parts, part_count, error) ? vector : NULL;
    }
    if (tensors_count_alike(parts, part_count) < part_count) {
        struct weight *whole = arena_take(arena, sizeof *whole, error);
        return whole && pack_pieces(whole, packer, parts, part_count, error) ? whole : NULL;
    }
    return pack_matrix(packer, kind, parts, part_count, error);
}

/* Packs a LoRA adapter's terms: every `a` as one matrix, and the `b`s in slices that match the panels of the
 * base matrix. */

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
    struct lora_slice slice = {0};
    int shrunk = 0;
    for (const struct lora_term *term = terms.items; term < terms.items + terms.count; term++) {
        struct lanes reached = lanes_in_term(lanes, term);
        if (reached.first < reached.end) {
            slice.first = slice.rank == 0 ? shrunk : slice.first;
            slice.rank = shrunk + term->a.rows - slice.first;
        }
        shrunk += term->a.rows;
    }
    return slice;
}

static void fill_lora_slice(bf16_pair *pairs, const struct lora_slice *slice, struct lanes lanes,
                            struct terms terms) {
    int shrunk = -slice->first;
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
