#include "kernels/cuda/upload.cuh"

/* A piece is the elements from `first` of a tensor's rows laid end to end. */
struct convert_kernel {
    static constexpr int THREADS = 256;
    static constexpr int ELEMENTS = 16 * THREADS;

    void *to;
    const void *piece;
    dtype to_type;
    dtype piece_type;
    size_t first;
    int count;
    int columns;
    size_t stride;

    DEVICE_FUNCTION void run() const {
        int end = MIN(count, (int)(blockIdx.x + 1) * ELEMENTS);
        for (int i = blockIdx.x * ELEMENTS + threadIdx.x; i < end; i += THREADS) {
            size_t place = (first + i) / columns * stride + (first + i) % columns;
            float value = element_at(piece, piece_type, i);
            if (to_type == DTYPE_F32) {
                ((float *)to)[place] = value;
            } else {
                ((uint16_t *)to)[place] = (uint16_t)round_pair(to_type, value, 0);
            }
        }
    }
};

static void copy_piece(char *piece, const tensor *from, size_t first, size_t count) {
    size_t bytes = dtype_bytes(from->dtype);
    for (size_t done = 0; done < count;) {
        size_t row = (first + done) / from->columns;
        size_t column = (first + done) % from->columns;
        size_t length = MIN(count - done, from->columns - column);
        memcpy(piece + done * bytes, (const char *)from->data + (row * from->row_stride + column) * bytes,
               length * bytes);
        done += length;
    }
}

void upload_tensor(gpu *gpu, staging *staging, void *to, dtype type, size_t stride, const tensor *from) {
    size_t total = (size_t)from->rows * from->columns;
    size_t most = staging->capacity / dtype_bytes(from->dtype);
    for (size_t first = 0; first < total; first += most) {
        int count = MIN(most, total - first);
        staging_begin(gpu, staging);
        copy_piece(staging_take<char>(staging, count * dtype_bytes(from->dtype)), from, first, count);
        staging_send(gpu, staging);
        launch(
            gpu, howmany(count, convert_kernel::ELEMENTS),
            convert_kernel{to, staging->on_device, type, from->dtype, first, count, from->columns, stride});
    }
}

void upload_weight(gpu *gpu, staging *staging, weight *weight, weight_kind kind, const tensor *parts,
                   int part_count) {
    bool is_vector = kind == WEIGHT_VECTOR;
    bool is_gated = kind == WEIGHT_GATED;
    weight->kind = kind;
    weight->inputs = is_vector ? 1 : parts[0].columns;
    for (int i = 0; i < (is_gated ? 1 : part_count); i++) {
        weight->outputs += parts[i].rows * (is_vector ? parts[i].columns : 1);
    }
    dtype type = is_vector ? DTYPE_F32 : gpu->operand;
    size_t matrix_bytes = (size_t)padded_width(weight->outputs) * weight->inputs * dtype_bytes(type);
    size_t bytes = is_gated ? 2 * matrix_bytes : matrix_bytes;
    weight->data = gpu_take(gpu, bytes, MEMORY_WEIGHTS);
    if (!weight->data || !gpu_check(gpu, cudaMemsetAsync(weight->data, 0, bytes, gpu->stream), "clearing")) {
        return;
    }
    char *to = (char *)weight->data;
    for (const tensor *part = parts; part < parts + part_count; part++) {
        upload_tensor(gpu, staging, to, type, part->columns, part);
        to += is_gated ? matrix_bytes : (size_t)part->rows * part->columns * dtype_bytes(type);
    }
}
