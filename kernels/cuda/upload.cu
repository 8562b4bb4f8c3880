#include "kernels/cuda/upload.cuh"

constexpr int ITEM_COLUMNS = 8;

/* Items in host memory. */
struct source {
    const void *data;
    size_t item_bytes;
    int rows;
    int columns;
    size_t row_bytes;
};

/* Where they go. The strides are in items. */
struct target {
    const void *data;
    size_t row_stride;
    size_t column_stride;
    row_place place;
};

/* The ways to turn item `index` of a piece into item `place` on the device. */

struct as_numbers {
    dtype to_type;
    dtype piece_type;
    float factor = 1;

    DEVICE_FUNCTION void operator()(void *to, size_t place, const void *piece, int index) const {
        float value = element_at(piece, piece_type, index) * factor;
        if (to_type == DTYPE_F32) {
            ((float *)to)[place] = value;
        } else {
            ((uint16_t *)to)[place] = (uint16_t)round_pair(to_type, value, 0);
        }
    }
};

template <class Item> struct as_it_is {
    DEVICE_FUNCTION void operator()(void *to, size_t place, const void *piece, int index) const {
        ((Item *)to)[place] = ((const Item *)piece)[index];
    }
};

/* An item is 8 columns, and a row has `row_items`. Words are shared between items, and start as zeros. */
template <dtype TYPE> struct as_packed {
    matrix_view matrix;
    int row_items;

    DEVICE_FUNCTION void operator()(void *, size_t place, const void *piece, int index) const {
        constexpr int bits = ELEMENT_BITS<TYPE>;
        uint64_t elements = bits == 4 ? ((const uint32_t *)piece)[index] : ((const uint64_t *)piece)[index];
        uint32_t mask = (1 << bits) - 1;
        for (int column = 0; column < ITEM_COLUMNS; column += 2, elements >>= 2 * bits) {
            packed_place to =
                matrix_pair_place<TYPE>(matrix, place / row_items, place % row_items * ITEM_COLUMNS + column);
            uint32_t pair = (elements & mask) | (elements >> bits & mask) << 16;
            atomicAdd(const_cast<uint32_t *>(to.word), pair << to.shift);
        }
    }
};

/* A piece is the items from `first` of a source's rows laid end to end. */
template <class Convert> struct convert_kernel {
    static constexpr int THREADS = 256;
    static constexpr int ITEMS = 16 * THREADS;

    target to;
    const void *piece;
    size_t first;
    int count;
    int columns;
    Convert convert;

    DEVICE_FUNCTION void run() const {
        int end = MIN(count, (int)(blockIdx.x + 1) * ITEMS);
        for (int i = blockIdx.x * ITEMS + threadIdx.x; i < end; i += THREADS) {
            int row = to.place.first + (first + i) / columns;
            row = to.place.gated ? matrix_gate_row(row) + to.place.half * GATED_RUN : row;
            size_t place = row * to.row_stride + (first + i) % columns * to.column_stride;
            convert(const_cast<void *>(to.data), place, piece, i);
        }
    }
};

static void copy_piece(char *piece, const source &from, size_t first, size_t count) {
    size_t bytes = from.item_bytes;
    for (size_t done = 0; done < count;) {
        size_t row = (first + done) / from.columns;
        size_t column = (first + done) % from.columns;
        size_t length = MIN(count - done, from.columns - column);
        memcpy(piece + done * bytes, (const char *)from.data + row * from.row_bytes + column * bytes,
               length * bytes);
        done += length;
    }
}

template <class Convert>
static void upload(gpu *gpu, staging *staging, target to, source from, Convert convert) {
    size_t total = (size_t)from.rows * from.columns;
    size_t most = staging->capacity / from.item_bytes;
    for (size_t first = 0; first < total && gpu->failure.code == ERROR_NONE; first += most) {
        int count = MIN(most, total - first);
        staging_begin(gpu, staging);
        copy_piece(staging_take<char>(staging, count * from.item_bytes), from, first, count);
        staging_send(gpu, staging);
        launch(gpu, howmany(count, convert_kernel<Convert>::ITEMS),
               convert_kernel<Convert>{to, staging->on_device, first, count, from.columns, convert});
    }
}

static void upload_numbers(gpu *gpu, staging *staging, target to, dtype type, const tensor *from) {
    size_t bytes = dtype_bytes(from->dtype, 1);
    upload(gpu, staging, to, {from->data, bytes, from->rows, from->columns, from->row_stride * bytes},
           as_numbers{type, from->dtype});
}

void upload_bytes(gpu *gpu, staging *staging, void *to, const void *from, size_t bytes) {
    upload(gpu, staging, {to, 0, 1}, {from, sizeof(uint32_t), 1, (int)(bytes / sizeof(uint32_t))},
           as_it_is<uint32_t>{});
}

void upload_tensor(gpu *gpu, staging *staging, void *to, dtype type, size_t stride, const tensor *from) {
    upload_numbers(gpu, staging, {to, stride, 1}, type, from);
}

void upload_rows(gpu *gpu, staging *staging, const matrix_view *to, row_place place, int first_column,
                 const tensor *from) {
    upload_numbers(gpu, staging, {(const uint16_t *)to->data + first_column, (size_t)to->inputs, 1, place},
                   to->type, from);
}

template <class Item, class Convert>
static void upload_by_group(gpu *gpu, staging *staging, const matrix_view *matrix, const void *to,
                            row_place place, const Item *from, int rows, Convert convert) {
    int groups = howmany(matrix->inputs, matrix->group);
    if (to) {
        upload(gpu, staging, {to, 1, (size_t)matrix->rows, place},
               {from, sizeof(Item), rows, groups, groups * sizeof(Item)}, convert);
    }
}

template <dtype TYPE>
static void upload_quantized(gpu *gpu, staging *staging, const matrix_view *to, row_place place,
                             const tensor *from) {
    int row_items = from->columns / ITEM_COLUMNS;
    upload(gpu, staging, {to->data, (size_t)row_items, 1, place},
           {from->data, dtype_bytes(to->type, ITEM_COLUMNS), from->rows, row_items,
            dtype_bytes(to->type, from->row_stride)},
           as_packed<TYPE>{*to, row_items});
    const quantization *given = &from->quantization;
    upload_by_group(gpu, staging, to, to->scales, place, given->scales, from->rows,
                    as_numbers{gpu->operand, DTYPE_F32, packed_format<TYPE>::SCALE_FACTOR});
    upload_by_group(gpu, staging, to, to->row_scales, place, given->scales, from->rows, as_it_is<float>{});
    upload_by_group(gpu, staging, to, to->zeros, place, given->zeros, from->rows, as_it_is<uint8_t>{});
}

matrix_view matrix_new(gpu *gpu, dtype type, int rows, int inputs) {
    int row_bytes = dtype_bytes(type, WEIGHT_FORMATS[type].is_quantized ? roundup(inputs, SEGMENT) : inputs);
    return {.data = (const uint8_t *)gpu_take_zeros(gpu, (size_t)rows * row_bytes),
            .type = type,
            .heads = 1,
            .rows = rows,
            .inputs = inputs,
            .row_bytes = row_bytes};
}

static void add_quantization(gpu *gpu, staging *staging, matrix_view *matrix, const quantization *given) {
    size_t count = (size_t)howmany(matrix->inputs, given->group) * matrix->rows;
    matrix->group = given->group;
    matrix->scales = (const uint16_t *)gpu_take_zeros(gpu, count * sizeof(uint16_t));
    if (matrix->type == DTYPE_FP8 && given->group >= matrix->inputs) {
        matrix->row_scales = (const float *)gpu_take_zeros(gpu, count * sizeof(float));
    }
    if (WEIGHT_FORMATS[matrix->type].has_zeros) {
        matrix->zeros = (const uint8_t *)gpu_take_zeros(gpu, count);
    }
    if (given->columns) {
        int32_t *columns = gpu_new<int32_t>(gpu, matrix->inputs, MEMORY_WEIGHTS);
        upload_bytes(gpu, staging, columns, given->columns, matrix->inputs * sizeof *columns);
        matrix->columns = columns;
    }
}

static void upload_vector(gpu *gpu, staging *staging, weight *vector, const tensor *parts, int part_count) {
    vector->inputs = 1;
    for (int i = 0; i < part_count; i++) {
        vector->outputs += parts[i].rows * parts[i].columns;
    }
    vector->data = gpu_take_zeros(gpu, padded_width(vector->outputs) * sizeof(float));
    float *to = (float *)vector->data;
    for (const tensor *part = parts; to && part < parts + part_count; part++) {
        upload_tensor(gpu, staging, to, DTYPE_F32, part->columns, part);
        to += part->rows * part->columns;
    }
}

static void upload_matrix(gpu *gpu, staging *staging, weight *matrix, const tensor *parts, int part_count) {
    bool gated = matrix->kind == WEIGHT_GATED;
    bool quantized = WEIGHT_FORMATS[parts->dtype].is_quantized;
    matrix->inputs = parts->columns;
    for (int i = 0; i < (gated ? 1 : part_count); i++) {
        matrix->outputs += parts[i].rows;
    }
    matrix_view *view = &matrix->view;
    *view = matrix_new(gpu, quantized ? parts->dtype : gpu->operand,
                       (gated ? 2 : 1) * padded_width(matrix->outputs), matrix->inputs);
    matrix->data = const_cast<uint8_t *>(view->data);
    if (quantized) {
        add_quantization(gpu, staging, view, &parts->quantization);
    }
    int first = 0;
    for (int i = 0; i < part_count; i++) {
        row_place place = gated ? row_place{0, true, i} : row_place{first};
        with_types(gpu, view->type, [&]<dtype OPERAND, dtype TYPE>() {
            if constexpr (TYPE == OPERAND) {
                upload_rows(gpu, staging, view, place, 0, &parts[i]);
            } else {
                upload_quantized<TYPE>(gpu, staging, view, place, &parts[i]);
            }
        });
        first += parts[i].rows;
    }
    if (matrix->kind == WEIGHT_HEADS) {
        view->heads = part_count;
        view->rows = parts->rows;
    }
}

void upload_weight(gpu *gpu, staging *staging, weight *weight, weight_kind kind, const tensor *parts,
                   int part_count) {
    weight->kind = kind;
    (kind == WEIGHT_VECTOR ? upload_vector : upload_matrix)(gpu, staging, weight, parts, part_count);
}
