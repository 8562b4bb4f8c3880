#include "kernels/cpu/plain_ops.h"
#include "kernels/scalar_math.h"

void cpu_gather(struct step *step, struct activation *out, const struct activation *in) {
    const struct batch *batch = step->batch;
    for (int i = 0; i < batch->output_count; i++) {
        memcpy(activation_row(out, i), activation_row(in, batch->output_rows[i]),
               in->width * in->element_bytes);
    }
}

void cpu_write(struct backend *backend, struct activation *out, const float *values, int rows) {
    (void)backend;
    for (int row = 0; row < rows; row++) {
        void *to = activation_row(out, row);
        for (int i = 0; i < out->width; i++) {
            float value = *values++;
            if (out->precision == PRECISION_F32) {
                ((float *)to)[i] = value;
            } else if (out->element_bytes == sizeof(float)) {
                ((float *)to)[i] = math_from_bf16(math_to_bf16(value));
            } else {
                ((uint16_t *)to)[i] = math_to_bf16(value);
            }
        }
    }
}

void cpu_read(struct backend *backend, float *values, const struct activation *in, int rows) {
    (void)backend;
    bool is_float = in->element_bytes == sizeof(float);
    for (int row = 0; row < rows; row++) {
        const void *from = activation_row(in, row);
        for (int i = 0; i < in->width; i++) {
            *values++ = is_float ? ((const float *)from)[i] : math_from_bf16(((const uint16_t *)from)[i]);
        }
    }
}
