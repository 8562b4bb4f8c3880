#include "kernels/cpu/weight_pack.h"

#include "kernels/cpu/huge_pages.h"

static void shape_matrix(struct weight *matrix, const struct tensor *parts, int part_count) {
    matrix->inputs = parts->columns;
    for (int i = 0; i < (matrix->kind == WEIGHT_MATRIX ? part_count : 1); i++) {
        matrix->outputs += parts[i].rows;
    }
    matrix->head_panels = divide_up(matrix->outputs, matrix->kind == WEIGHT_GATED ? LANES : PANEL_WIDTH);
    matrix->panel_count = matrix->head_panels * (matrix->kind == WEIGHT_HEADS ? part_count : 1);
    if (!WEIGHT_FORMATS[parts->dtype].is_quantized) {
        matrix->panel_bytes = (size_t)matrix->inputs * PANEL_WIDTH * sizeof(uint16_t);
        return;
    }
    matrix->group_runs = divide_up(parts->quantization.group, RUN_INPUTS);
    int runs = matrix_runs(matrix);
    matrix->panel_bytes =
        divide_up(runs, matrix->group_runs) * matrix->format->header_bytes + runs * matrix->format->run_bytes;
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
    matrix->format = packer->isa->formats[parts->dtype];
    matrix->parts = memcpy(matrix + 1, parts, part_count * sizeof *parts);
    matrix->part_count = part_count;
    shape_matrix(matrix, parts, part_count);
    if (parts->quantization.columns && !keep_order(matrix, arena, parts->quantization.columns, error)) {
        return NULL;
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
    int wanted = MAX((int)(huge_pages_round_bytes(threads) / matrix->panel_bytes), threads_count(threads));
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

struct weight *weight_pack(struct weight_packer *packer, enum weight_kind kind, const struct tensor *parts,
                           int part_count, struct error *error) {
    struct arena *arena = &packer->arena;
    if (kind == WEIGHT_VECTOR) {
        struct weight *vector = arena_take(arena, sizeof *vector, error);
        return vector && pack_vector(vector, arena, parts, part_count, error) ? vector : NULL;
    }
    struct weight *matrix = weight_map(packer, arena, kind, parts, part_count, error);
    while (matrix && matrix->packed_panels < matrix->panel_count) {
        weight_pack_more(matrix, arena, packer->threads);
    }
    return matrix;
}
