#include "kernels/cpu/weights.h"

#include "kernels/cpu/packing.h"
#include "kernels/scalar_math.h"

enum {
    CHUNK_PAIRS = 64 /* a panel is transposed this many pairs at a time, to stay in the nearest cache */
};

ALWAYS_INLINE float element_at(const void *data, enum dtype dtype, size_t index) {
    if (dtype == DTYPE_F32) {
        float value;
        memcpy(&value, (const char *)data + index * sizeof value, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, (const char *)data + index * sizeof bits, sizeof bits);
    return dtype == DTYPE_F16 ? math_from_f16(bits) : math_from_bf16(bits);
}

static struct source source_row(const struct tensor *tensor, int row) {
    return (struct source){row < tensor->rows ? tensor : NULL, row};
}

struct source packing_source(const struct packing *packing, int panel, int column) {
    const struct weight *matrix = packing->matrix;
    if (matrix->kind == WEIGHT_GATED) {
        return source_row(&packing->parts[column / LANES], panel * LANES + column % LANES);
    }
    if (matrix->kind == WEIGHT_HEADS) {
        return source_row(&packing->parts[panel / matrix->head_panels],
                          panel % matrix->head_panels * PANEL_WIDTH + column);
    }
    const struct tensor *part = packing->parts;
    int row = panel * PANEL_WIDTH + column;
    while (row >= part->rows && part + 1 < packing->parts + packing->part_count) {
        row -= part->rows;
        part++;
    }
    return source_row(part, row);
}

void packing_read_bf16(uint16_t *restrict out, struct source source, size_t first, size_t count) {
    const struct tensor *tensor = source.tensor;
    if (!tensor) {
        memset(out, 0, count * sizeof *out);
        return;
    }
    size_t start = source.row * tensor->row_stride + first;
    if (tensor->dtype == DTYPE_BF16) {
        memcpy(out, (const char *)tensor->data + start * sizeof *out, count * sizeof *out);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        out[i] = math_to_bf16(element_at(tensor->data, tensor->dtype, start + i));
    }
}

ALWAYS_INLINE void pack_columns(const struct packing *packing, int panel, int width) {
    const struct weight *matrix = packing->matrix;
    struct source sources[PANEL_WIDTH];
    for (int column = 0; column < width; column++) {
        sources[column] = packing_source(packing, panel, column);
    }
    bf16_pair *out = (bf16_pair *)matrix_panel(matrix, panel);
    size_t pair_count = matrix->inputs / 2;
    for (size_t first = 0; first < pair_count; first += CHUNK_PAIRS) {
        size_t count = MIN(CHUNK_PAIRS, pair_count - first);
        bf16_pair chunk[PANEL_WIDTH][CHUNK_PAIRS];
        for (int column = 0; column < width; column++) {
            packing_read_bf16((uint16_t *)chunk[column], sources[column], 2 * first, 2 * count);
        }
        for (size_t pair = 0; pair < count; pair++) {
            for (int column = 0; column < width; column++) {
                *out++ = chunk[column][pair];
            }
        }
    }
}

/* A constant width lets the compiler vectorise the transposition. */
static void pack_panel(const void *task, int panel, int thread) {
    (void)thread;
    const struct packing *packing = task;
    if (matrix_panel_width(packing->matrix, panel) == PANEL_WIDTH) {
        pack_columns(packing, panel, PANEL_WIDTH);
    } else {
        pack_columns(packing, panel, LANES);
    }
}

static void shape_matrix(struct weight *matrix, const struct tensor *parts, int part_count) {
    matrix->inputs = parts->columns;
    for (int i = 0; i < (matrix->kind == WEIGHT_MATRIX ? part_count : 1); i++) {
        matrix->outputs += parts[i].rows;
    }
    matrix->head_panels = divide_up(matrix->outputs, matrix->kind == WEIGHT_GATED ? LANES : PANEL_WIDTH);
    matrix->panel_count = matrix->head_panels * (matrix->kind == WEIGHT_HEADS ? part_count : 1);
    if (parts->dtype < DTYPE_I8) {
        matrix->dtype = DTYPE_BF16;
        matrix->panel_bytes = (size_t)matrix->inputs * PANEL_WIDTH * sizeof(uint16_t);
        return;
    }
    matrix->dtype = parts->dtype;
    matrix->group_runs = divide_up(parts->quantization.group, RUN_INPUTS);
    int runs = matrix_runs(matrix);
    matrix->panel_bytes = divide_up(runs, matrix->group_runs) * matrix_header_bytes(matrix->dtype) +
                          runs * matrix_run_bytes(matrix->dtype);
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

static bool pack_matrix(struct arena *arena, struct threads *threads, const struct packing *packing,
                        struct error *error) {
    struct weight *matrix = packing->matrix;
    shape_matrix(matrix, packing->parts, packing->part_count);
    const int32_t *order = packing->parts->quantization.columns;
    if (order && !keep_order(matrix, arena, order, error)) {
        return false;
    }
    int last = matrix->panel_count - 1;
    size_t last_bytes = matrix->panel_bytes * matrix_panel_width(matrix, last) / PANEL_WIDTH;
    char *panels = arena_take(arena, last * matrix->panel_bytes + last_bytes, error);
    if (!panels) {
        return false;
    }
    pages_fill(&arena->pages, threads, panels, arena->spare - panels, arena->spare_bytes);
    matrix->panels = panels;
    threads_run(threads, matrix->dtype == DTYPE_BF16 ? pack_panel : packing_quantized_panel, packing,
                matrix->panel_count);
    return true;
}

static bool pack_vector(struct weight *vector, struct arena *arena, const struct tensor *parts,
                        int part_count, struct error *error) {
    for (int i = 0; i < part_count; i++) {
        vector->outputs += parts[i].rows * parts[i].columns;
    }
    vector->values = arena_take(arena, roundup(vector->outputs, PANEL_WIDTH) * sizeof(float), error);
    if (!vector->values) {
        return false;
    }
    float *out = vector->values;
    for (const struct tensor *part = parts; part < parts + part_count; part++) {
        for (int row = 0; row < part->rows; row++) {
            for (int column = 0; column < part->columns; column++) {
                *out++ = element_at(part->data, part->dtype, row * part->row_stride + column);
            }
        }
    }
    return true;
}

struct weight *weight_pack(struct arena *arena, struct threads *threads, enum weight_kind kind,
                           const struct tensor *parts, int part_count, struct error *error) {
    struct weight *weight = arena_take(arena, sizeof *weight, error);
    if (!weight) {
        return NULL;
    }
    weight->kind = kind;
    struct packing packing = {weight, parts, part_count};
    bool packed = kind == WEIGHT_VECTOR ? pack_vector(weight, arena, parts, part_count, error)
                                        : pack_matrix(arena, threads, &packing, error);
    return packed ? weight : NULL;
}
