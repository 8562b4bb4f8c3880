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

/* Words are shared between items, and start as zeros. */
template <dtype TYPE>
DEVICE_FUNCTION void put_pair(const matrix_view &matrix, int row, int column, uint32_t first,
                              uint32_t second) {
    constexpr uint32_t MASK = (1 << ELEMENT_BITS<TYPE>)-1;
    packed_place to = matrix_pair_place<TYPE>(matrix, row, column);
    atomicAdd(const_cast<uint32_t *>(to.word), ((first & MASK) | (second & MASK) << 16)
                                                   << to.index * ELEMENT_BITS<TYPE>);
}

/* An item is 8 columns, and a row has `row_items`. */
template <dtype TYPE> struct as_packed {
    matrix_view matrix;
    int row_items;

    DEVICE_FUNCTION void operator()(void *, size_t place, const void *piece, int index) const {
        constexpr int bits = ELEMENT_BITS<TYPE>;
        uint64_t elements = bits == 4 ? ((const uint32_t *)piece)[index] : ((const uint64_t *)piece)[index];
        for (int column = 0; column < ITEM_COLUMNS; column += 2, elements >>= 2 * bits) {
            put_pair<TYPE>(matrix, place / row_items, place % row_items * ITEM_COLUMNS + column, elements,
                           elements >> bits);
        }
    }
};

/* An item is a block, and a row has `row_items`. */
struct as_blocks {
    matrix_view matrix;
    int row_items;
    block_layout layout;
    int block_size;
    int block_bytes;
    dtype operand;
    const float *row_scales; /* or NULL */

    DEVICE_FUNCTION void put_elements(int row, int column, uint32_t first, uint32_t second) const {
        if (matrix.type == DTYPE_I8) {
            put_pair<DTYPE_I8>(matrix, row, column, first, second);
        } else {
            put_pair<PACKED_NIBBLES>(matrix, row, column, first, second);
        }
        if (matrix.high) {
            int shift = first_high_bit(matrix.decoding, column / SEGMENT) + column % SEGMENT / 8 * 2;
            atomicAdd(const_cast<uint32_t *>(matrix_high_word(matrix, row, column)),
                      (first >> 4 | second >> 4 << 16) << shift);
        }
    }

    DEVICE_FUNCTION void put_terms(int row, int column, const uint8_t *block, int group) const {
        float row_scale = row_scales ? row_scales[row] : 1;
        uint32_t terms = round_pair(operand, block_term(&layout, block, group, 0) * row_scale,
                                    block_term(&layout, block, group, 1) * row_scale);
        size_t place = matrix_group_place(matrix, row, column);
        const_cast<uint16_t *>(matrix.scales)[place] = (uint16_t)terms;
        if (matrix.offsets) {
            const_cast<uint16_t *>(matrix.offsets)[place] = (uint16_t)(terms >> 16);
        }
    }

    DEVICE_FUNCTION void operator()(void *, size_t place, const void *piece, int index) const {
        const uint8_t *block = (const uint8_t *)piece + (size_t)index * block_bytes;
        int row = place / row_items;
        int first = place % row_items * block_size;
        UNROLLED_BY(1)
        for (int i = 0; i < MIN(block_size, matrix.inputs - first); i += 2) {
            put_elements(row, first + i, block_bits(&layout, block, i), block_bits(&layout, block, i + 1));
            if (i % matrix.group == 0) {
                put_terms(row, first + i, block, i / matrix.group);
            }
        }
    }
};

template <class Convert> constexpr int THREAD_ITEMS = 16;
template <> constexpr int THREAD_ITEMS<as_blocks> = 1;

/* A piece is the items from `first` of a source's rows laid end to end. */
template <class Convert> struct convert_kernel {
    static constexpr int THREADS = 256;
    static constexpr int ITEMS = THREAD_ITEMS<Convert> * THREADS;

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

/* `row_scales` has room for one for each row of the matrix. */
static void upload_blocks(gpu *gpu, staging *staging, const matrix_view *to, row_place place,
                          const tensor *from, float *row_scales) {
    const weight_format *format = &WEIGHT_FORMATS[from->dtype];
    const float *given = from->quantization.scales;
    if (given) {
        upload(gpu, staging, {row_scales, 1, 1, place}, {given, sizeof *given, from->rows, 1, sizeof *given},
               as_it_is<float>{});
    }
    int row_items = howmany(from->columns, format->block_size);
    upload(gpu, staging, {to->data, (size_t)row_items, 1, place},
           {from->data, (size_t)format->block_bytes, from->rows, row_items,
            dtype_bytes(from->dtype, from->row_stride)},
           as_blocks{*to, row_items, *format->layout, format->block_size, format->block_bytes, gpu->operand,
                     given ? row_scales : NULL});
}

matrix_view matrix_new(gpu *gpu, dtype type, int rows, int inputs) {
    const weight_format *format = &WEIGHT_FORMATS[type];
    int row_bytes = format->layout
                        ? roundup(inputs, SEGMENT) / 2
                        : dtype_bytes(type, format->is_quantized ? roundup(inputs, SEGMENT) : inputs);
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

static void add_block_terms(gpu *gpu, matrix_view *matrix, const weight_format *format) {
    const block_layout *layout = format->layout;
    size_t bytes = (size_t)howmany(matrix->inputs, format->group) * matrix->rows * sizeof(uint16_t);
    matrix->group = format->group;
    matrix->scales = (const uint16_t *)gpu_take_zeros(gpu, bytes);
    matrix->offsets = layout->factors > 1 ? (const uint16_t *)gpu_take_zeros(gpu, bytes) : NULL;
    matrix->decoding.zero = layout->zero;
    for (int i = 0; block_has_table(layout) && i < 16; i++) {
        matrix->decoding.table[i / 4] |= (uint32_t)(uint8_t)block_element(layout, i) << i % 4 * 8;
    }
    if (layout->low.bits == 4 && layout->high.bits > 0) {
        matrix->decoding.high_bits = layout->high.bits;
        size_t chunks = (size_t)matrix->rows / MMA_OUTPUTS * matrix_high_chunks(*matrix);
        matrix->high = (const uint4 *)gpu_take_zeros(gpu, chunks * sizeof(uint4));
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

static int count_rows(const tensor *parts, int part_count) {
    int rows = 0;
    for (int i = 0; i < part_count; i++) {
        rows += parts[i].rows;
    }
    return rows;
}

static matrix_view upload_alike(gpu *gpu, staging *staging, bool gated, const tensor *parts, int part_count) {
    const weight_format *format = &WEIGHT_FORMATS[parts->dtype];
    int rows = gated ? 2 * padded_width(parts->rows) : padded_width(count_rows(parts, part_count));
    matrix_view view = matrix_new(gpu, format->is_quantized ? packed_type(parts->dtype) : gpu->operand, rows,
                                  parts->columns);
    if (format->layout) {
        add_block_terms(gpu, &view, format);
    } else if (format->is_quantized) {
        add_quantization(gpu, staging, &view, &parts->quantization);
    }
    float *row_scales = NULL;
    for (int i = 0; i < part_count; i++) {
        row_place place = gated ? row_place{0, true, i} : row_place{count_rows(parts, i)};
        if (format->layout && parts[i].quantization.scales && !row_scales) {
            row_scales = gpu_new<float>(gpu, rows, MEMORY_WEIGHTS);
        }
        with_types(gpu, view.type, [&]<dtype OPERAND, dtype TYPE>() {
            if (format->layout) {
                upload_blocks(gpu, staging, &view, place, &parts[i], row_scales);
            } else if constexpr (TYPE == OPERAND) {
                upload_rows(gpu, staging, &view, place, 0, &parts[i]);
            } else if constexpr (!FROM_BLOCKS<TYPE>) {
                upload_quantized<TYPE>(gpu, staging, &view, place, &parts[i]);
            }
        });
    }
    return view;
}

static matrix_view upload_pieces(gpu *gpu, staging *staging, weight *matrix, const tensor *parts,
                                 int part_count) {
    matrix_view whole = {.heads = 1,
                         .rows = padded_width(matrix->outputs),
                         .inputs = matrix->inputs,
                         .pieces = matrix->pieces};
    for (int first = 0; first < part_count;) {
        int count = tensors_count_alike(parts + first, part_count - first);
        matrix_view *piece = &matrix->pieces[whole.piece_count++];
        *piece = upload_alike(gpu, staging, false, parts + first, count);
        whole.type = piece->type == gpu->operand ? whole.type : piece->type;
        first += count;
    }
    return whole;
}

static void upload_matrix(gpu *gpu, staging *staging, weight *matrix, const tensor *parts, int part_count) {
    bool gated = matrix->kind == WEIGHT_GATED;
    matrix->inputs = parts->columns;
    matrix->outputs = count_rows(parts, gated ? 1 : part_count);
    matrix_view *view = &matrix->view;
    *view = tensors_count_alike(parts, part_count) == part_count
                ? upload_alike(gpu, staging, gated, parts, part_count)
                : upload_pieces(gpu, staging, matrix, parts, part_count);
    matrix->data = const_cast<uint8_t *>(view->data);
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
