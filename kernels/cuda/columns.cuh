/* Some columns of an activation, as a kernel takes them: one element at a time, of any type. */
#pragma once

#include "kernels/cuda/layout.cuh"

struct columns_view {
    void *data; /* NULL without an activation */
    dtype type;
    int stride;
    struct column_range columns;

    DEVICE_FUNCTION float load(size_t row, int index) const {
        return element_at(data, type, row * stride + columns_place(&columns, index));
    }

    DEVICE_FUNCTION void store(size_t row, int index, float value) const {
        size_t place = row * stride + columns_place(&columns, index);
        if (type == DTYPE_F32) {
            ((float *)data)[place] = value;
        } else {
            ((uint16_t *)data)[place] = (uint16_t)round_pair(type, value, 0);
        }
    }
};

static inline columns_view view_of(const column_range &columns) {
    const activation *of = columns.of;
    return of ? columns_view{of->data, of->type, of->stride, columns} : columns_view{};
}
