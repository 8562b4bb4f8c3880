/* Matrices in host memory, on their way from a checkpoint to a back end. */
#pragma once

#include "kernels/backend.h"

/* A tensor, and the memory that was allocated for it. A zeroed one is empty. */
struct host_matrix {
    struct tensor tensor;
    void *elements; /* NULL when the tensor lies in a checkpoint's file */
    float *scales;
    uint8_t *zeros;
    int32_t *columns;
};

void host_matrix_free(struct host_matrix *matrix);

/* Replaces the matrix with the f32 values that it stands for, dense and in the inputs' order. */
void host_matrix_to_f32(struct host_matrix *matrix);

/* Fills a zeroed row and its scales: to the nearest, with each group's largest magnitude at the end of the
 * type's range. False if a value is not finite. Its inner loops have no branches and call no maths library,
 * so that they vectorise, and round alike everywhere. */
typedef bool row_quantizer(uint8_t *out, float *scales, const float *values, int columns);

/* For a row_quantizer. A group of tiny values gives 0 and stays zeros, since the inverse of its scale would
 * overflow. Magnitudes compare as their bits do, which puts infinity and NaN above all else. */
static inline float largest_magnitude(const float *values, int count) {
    int32_t largest = 0;
    for (int i = 0; i < count; i++) {
        int32_t magnitude = (int32_t)(math_bits(values[i]) & INT32_MAX);
        largest = magnitude > largest ? magnitude : largest;
    }
    return math_from_bits(largest) < 0x1p-100F ? 0 : math_from_bits(largest);
}

/* Replaces the matrix with `dtype`, in that format's groups or else with a scale a row. Fails if a
 * value is not finite; the caller still frees the matrix. */
bool host_matrix_quantize(struct host_matrix *matrix, enum dtype dtype, row_quantizer *quantize,
                          struct error *error);

/* About how much memory the tensor takes as a matrix of a back end. */
size_t tensor_device_bytes(const struct tensor *tensor);

/* [columns, rows] for the caller to free, from [rows, columns] of elements of 1, 2 or 4 bytes. */
void *elements_transpose(const void *elements, int rows, int columns, size_t element_bytes);
