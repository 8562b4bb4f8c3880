#include "kernels/tensor.h"

#include "base/memory.h"

enum {
    DECODED_COLUMNS = 32 /* at a time: whole blocks */
};

struct tensor tensor_dense(const void *data, enum dtype dtype, int rows, int columns) {
    return (struct tensor){data, dtype, rows, columns, .row_stride = columns};
}

int tensor_groups(const struct tensor *tensor) {
    return tensor->quantization.scales ? howmany(tensor->columns, tensor->quantization.group) : 0;
}

struct tensor tensor_slice_rows(const struct tensor *tensor, int first, int count) {
    struct tensor slice = *tensor;
    size_t first_group = (size_t)first * tensor_groups(tensor);
    slice.rows = count;
    slice.data = (const char *)tensor->data + dtype_bytes(tensor->dtype, first * tensor->row_stride);
    if (slice.quantization.scales) {
        slice.quantization.scales += first_group;
    }
    if (slice.quantization.zeros) {
        slice.quantization.zeros += first_group;
    }
    return slice;
}

static void read_blocks(float *out, const struct tensor *row) {
    const struct weight_format *format = &WEIGHT_FORMATS[row->dtype];
    const struct block_layout *layout = format->layout;
    float row_scale = row->quantization.scales ? row->quantization.scales[0] : 1;
    for (int first = 0; first < row->columns; first += format->group) {
        const uint8_t *block = (const uint8_t *)row->data + dtype_bytes(row->dtype, first);
        int place = first % format->block_size;
        float scale = block_term(layout, block, place / format->group, 0);
        float offset = block_term(layout, block, place / format->group, 1);
        uint8_t low[DECODED_COLUMNS] = {0};
        uint8_t high[DECODED_COLUMNS] = {0};
        bit_field_read_run(low, layout->low, block, place, format->group);
        if (layout->high.bits > 0) {
            bit_field_read_run(high, layout->high, block, place, format->group);
        }
        for (int i = 0; i < MIN(format->group, row->columns - first); i++) {
            int element = block_element(layout, low[i] | high[i] << layout->low.bits);
            out[first + i] = ((float)element * scale + offset) * row_scale;
        }
    }
}

void tensor_read_row(float *out, const struct tensor *tensor, int row) {
    const struct tensor slice = tensor_slice_rows(tensor, row, 1);
    const struct weight_format *format = &WEIGHT_FORMATS[slice.dtype];
    if (!format->is_quantized) {
        format->decode(out, slice.data, slice.columns);
        return;
    }
    if (format->layout) {
        read_blocks(out, &slice);
        return;
    }
    const struct quantization *quantization = &slice.quantization;
    for (int first = 0; first < slice.columns; first += DECODED_COLUMNS) {
        float elements[DECODED_COLUMNS];
        int count = MIN(DECODED_COLUMNS, slice.columns - first);
        format->decode(elements, (const uint8_t *)slice.data + dtype_bytes(slice.dtype, first), count);
        for (int column = first; column < first + count; column++) {
            int group = column / quantization->group;
            float zero = quantization->zeros ? (float)quantization->zeros[group] : 0;
            int input = quantization->columns ? quantization->columns[column] : column;
            out[input] = (elements[column - first] - zero) * quantization->scales[group];
        }
    }
}

bool tensors_are_alike(const struct tensor *left, const struct tensor *right) {
    const struct weight_format *format = &WEIGHT_FORMATS[left->dtype];
    if (!format->is_quantized) {
        return !WEIGHT_FORMATS[right->dtype].is_quantized;
    }
    if (left->dtype != right->dtype ||
        (!format->layout && left->quantization.group != right->quantization.group)) {
        return false;
    }
    const int32_t *left_order = left->quantization.columns;
    const int32_t *right_order = right->quantization.columns;
    if (!left_order || !right_order) {
        return left_order == right_order;
    }
    return memcmp(left_order, right_order, left->columns * sizeof *left_order) == 0;
}

int tensors_count_alike(const struct tensor *tensors, int count) {
    int alike = 1;
    while (alike < count && tensors_are_alike(tensors, tensors + alike)) {
        alike++;
    }
    return alike;
}

void block_tame(uint8_t *block, enum dtype dtype) {
    const struct weight_format *format = &WEIGHT_FORMATS[dtype];
    const struct block_layout *layout = format->layout;
    for (int term = 0; term < layout->factors; term++) {
        uint8_t *upper = block + layout->factors_start + 2 * term + 1;
        *upper = (*upper & 0x87) | 0x18; /* from 2^-9 to 2^-7, of either sign */
    }
    for (int i = 0; layout->factors == 0 && i < format->block_size / format->group; i++) {
        uint8_t *bits = block + layout->multiplier_low.start + i;
        *bits = layout->multiplier == MULTIPLIER_E8M0 ? 120 + *bits % 3 : *bits % 32;
    }
}
