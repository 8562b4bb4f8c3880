#include "kernels/cpu/weights.h"

#include "kernels/scalar_math.h"

enum {
    CHUNK_PAIRS = 64 /* a panel is transposed this many pairs at a time, to stay in the nearest cache */
};

struct packing {
    struct weight *matrix;
    enum weight_kind kind;
    const struct tensor *parts;
    int part_count;
};

/* One row of a tensor. */
struct source {
    const char *data; /* NULL for a row of zeros */
    enum dtype dtype;
};

static size_t element_bytes(enum dtype dtype) {
    return dtype == DTYPE_F32 ? sizeof(float) : sizeof(uint16_t);
}

static struct source source_row(const struct tensor *tensor, int row) {
    if (row >= tensor->rows) {
        return (struct source){0};
    }
    size_t offset = row * tensor->row_stride * element_bytes(tensor->dtype);
    return (struct source){(const char *)tensor->data + offset, tensor->dtype};
}

ALWAYS_INLINE float source_element(struct source source, size_t index) {
    if (source.dtype == DTYPE_F32) {
        float value;
        memcpy(&value, source.data + index * sizeof value, sizeof value);
        return value;
    }
    uint16_t bits;
    memcpy(&bits, source.data + index * sizeof bits, sizeof bits);
    return source.dtype == DTYPE_F16 ? math_from_f16(bits) : math_from_bf16(bits);
}

static struct source column_source(const struct packing *packing, int panel, int column) {
    if (packing->kind == WEIGHT_GATED) {
        return source_row(&packing->parts[column / LANES], panel * LANES + column % LANES);
    }
    const struct tensor *part = packing->parts;
    int row = panel * PANEL_WIDTH + column;
    while (row >= part->rows && part + 1 < packing->parts + packing->part_count) {
        row -= part->rows;
        part++;
    }
    return source_row(part, row);
}

static void read_as_bf16(uint16_t *restrict out, struct source source, size_t first, size_t count) {
    if (!source.data) {
        memset(out, 0, count * sizeof *out);
    } else if (source.dtype == DTYPE_BF16) {
        memcpy(out, source.data + first * sizeof *out, count * sizeof *out);
    } else {
        for (size_t i = 0; i < count; i++) {
            out[i] = math_to_bf16(source_element(source, first + i));
        }
    }
}

static void pack_panel(const void *task, int panel, int thread) {
    (void)thread;
    const struct packing *packing = task;
    const struct weight *matrix = packing->matrix;
    struct source sources[PANEL_WIDTH];
    for (int column = 0; column < PANEL_WIDTH; column++) {
        sources[column] = column_source(packing, panel, column);
    }
    bf16_pair *out = matrix->panels + panel * panel_pairs(matrix);
    size_t pair_count = matrix->inputs / 2;
    for (size_t first = 0; first < pair_count; first += CHUNK_PAIRS) {
        size_t count = MIN(CHUNK_PAIRS, pair_count - first);
        bf16_pair chunk[PANEL_WIDTH][CHUNK_PAIRS];
        for (int column = 0; column < PANEL_WIDTH; column++) {
            read_as_bf16((uint16_t *)chunk[column], sources[column], 2 * first, 2 * count);
        }
        for (size_t pair = 0; pair < count; pair++) {
            for (int column = 0; column < PANEL_WIDTH; column++) {
                *out++ = chunk[column][pair];
            }
        }
    }
}

static bool pack_matrix(struct arena *arena, struct threads *threads, const struct packing *packing,
                        struct error *error) {
    struct weight *matrix = packing->matrix;
    bool gated = packing->kind == WEIGHT_GATED;
    matrix->inputs = packing->parts[0].columns;
    for (int i = 0; i < (gated ? 1 : packing->part_count); i++) {
        matrix->outputs += packing->parts[i].rows;
    }
    matrix->panel_count = divide_up(matrix->outputs, gated ? LANES : PANEL_WIDTH);
    matrix->panels = arena_take(arena, matrix->panel_count * panel_pairs(matrix) * sizeof(bf16_pair), error);
    if (!matrix->panels) {
        return false;
    }
    threads_run(threads, pack_panel, packing, matrix->panel_count);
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
                *out++ = source_element(source_row(part, row), column);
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
    struct packing packing = {weight, kind, parts, part_count};
    bool packed = kind == WEIGHT_VECTOR ? pack_vector(weight, arena, parts, part_count, error)
                                        : pack_matrix(arena, threads, &packing, error);
    return packed ? weight : NULL;
}
