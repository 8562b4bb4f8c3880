/* Where a product's sums go, and the epilogue on the way. Every kernel that ends a product does it here, so
 * that they all round alike. */
#pragma once

#include "kernels/cuda/layout.cuh"

/* Neighbours that move as one access. */
template <class Item, int COUNT> struct alignas(COUNT * sizeof(Item)) neighbours { Item items[COUNT]; };

using quad = neighbours<float, 4>;

struct destination {
    void *data;
    dtype type;
    int stride;
    enum epilogue epilogue;
    const float *bias; /* or NULL */
};

/* How many of a bucket's rows are the batch's own. */
DEVICE_FUNCTION int batch_rows(const device_batch *batch, extent extent) {
    return extent == EXTENT_ROWS ? batch->row_count : batch->output_count;
}

SHARED_FUNCTION bool epilogue_is_gated(epilogue epilogue) {
    return epilogue == EPILOGUE_SILU_GATE || epilogue == EPILOGUE_GELU_GATE;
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
    default:
        return sum;
    }
}

/* Only a gated epilogue looks at `ups`. */
template <int COUNT>
DEVICE_FUNCTION void destination_put(const destination &to, size_t row, int column,
                                     neighbours<float, COUNT> sums, neighbours<float, COUNT> ups) {
    size_t place = (row * to.stride + column) / COUNT;
    neighbours<float, COUNT> *floats = (neighbours<float, COUNT> *)to.data;
    neighbours<float, COUNT> before = to.epilogue == EPILOGUE_ADD ? floats[place] : sums;
    neighbours<uint16_t, COUNT> rounded;
    UNROLLED
    for (int i = 0; i < COUNT; i++) {
        float sum = to.epilogue == EPILOGUE_ADD ? sums.items[i] + before.items[i] : sums.items[i];
        sum = to.bias ? sum + to.bias[column + i] : sum;
        sums.items[i] = epilogue_activate(to.epilogue, sum, ups.items[i]);
        rounded.items[i] = (uint16_t)round_pair(to.type, sums.items[i], 0);
    }
    if (to.type == DTYPE_F32) {
        floats[place] = sums;
    } else {
        ((neighbours<uint16_t, COUNT> *)to.data)[place] = rounded;
    }
}
