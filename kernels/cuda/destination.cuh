/* Where a matmul's sums go, and the epilogue on the way. Every kernel that ends a matmul does it here, so
 * that they all round alike. */
#pragma once

#include "kernels/cuda/layout.cuh"

/* Neighbours that move as one access, or as several of 16 bytes. */
template <class Item, int COUNT> struct alignas(MIN(COUNT * sizeof(Item), sizeof(uint4))) aligned_array {
    Item items[COUNT];
};

using quad = aligned_array<float, 4>;

struct destination {
    void *data;
    dtype type;
    int stride;
    enum epilogue epilogue;
    const float *bias; /* or NULL */
};

/* The columns from `first` on. */
static inline destination destination_from(destination whole, int first) {
    whole.data = (char *)whole.data + dtype_bytes(whole.type, first);
    whole.bias = whole.bias ? whole.bias + first : NULL;
    return whole;
}

/* How many of a bucket's rows are the batch's own. */
DEVICE_FUNCTION int batch_rows(const device_batch *batch, extent extent) {
    return extent == EXTENT_ROWS ? batch->row_count : batch->output_count;
}

DEVICE_FUNCTION float epilogue_activate(epilogue epilogue, float sum, float up) {
    switch (epilogue) {
    case EPILOGUE_SILU_GATE:
        return math_silu(sum) * up;
    case EPILOGUE_GELU_GATE:
        return math_gelu(sum) * up;
    case EPILOGUE_GELU:
        return math_gelu(sum);
    case EPILOGUE_RELU:
        return math_relu(sum);
    case EPILOGUE_RELU2:
        return math_relu(sum) * math_relu(sum);
    default:
        return sum;
    }
}

/* From element `index` of f32 or of operands. */
template <int COUNT>
DEVICE_FUNCTION aligned_array<float, COUNT> load_floats(const void *data, dtype type, size_t index) {
    if (type == DTYPE_F32) {
        return ((const aligned_array<float, COUNT> *)data)[index / COUNT];
    }
    aligned_array<uint16_t, COUNT> given = ((const aligned_array<uint16_t, COUNT> *)data)[index / COUNT];
    aligned_array<float, COUNT> values;
    UNROLLED
    for (int i = 0; i < COUNT; i++) {
        values.items[i] = widen(type, given.items[i]);
    }
    return values;
}

DEVICE_FUNCTION float rounded_to(dtype type, float value) {
    return type == DTYPE_F32 ? value : widen(type, (uint16_t)round_pair(type, value, 0));
}

/* Sums are rounded to the destination's type first, since they may have come through memory of that type.
 * Only a gated epilogue looks at `ups`. */
template <int COUNT>
DEVICE_FUNCTION void destination_put(const destination &to, size_t row, int column,
                                     aligned_array<float, COUNT> sums, aligned_array<float, COUNT> ups) {
    size_t index = row * to.stride + column;
    bool adds = to.epilogue == EPILOGUE_ADD;
    aligned_array<float, COUNT> before = adds ? load_floats<COUNT>(to.data, to.type, index) : sums;
    aligned_array<uint16_t, COUNT> rounded;
    UNROLLED
    for (int i = 0; i < COUNT; i++) {
        float sum = rounded_to(to.type, adds ? sums.items[i] + before.items[i] : sums.items[i]);
        sum = to.bias ? sum + to.bias[column + i] : sum;
        sums.items[i] = epilogue_activate(to.epilogue, sum, rounded_to(to.type, ups.items[i]));
        rounded.items[i] = (uint16_t)round_pair(to.type, sums.items[i], 0);
    }
    if (to.type == DTYPE_F32) {
        ((aligned_array<float, COUNT> *)to.data)[index / COUNT] = sums;
    } else {
        ((aligned_array<uint16_t, COUNT> *)to.data)[index / COUNT] = rounded;
    }
}
