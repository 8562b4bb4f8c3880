/* Quantizing at load: to the nearest, with the largest value of each group at the end of the type's range. */
#pragma once

#include "model/quantized/host_matrix.h"

/* Replaces a plain matrix with DTYPE_I8 in groups of INT8_GROUP, or DTYPE_FP8 with a scale a row.
 * Fails if a value is not finite; the caller still frees the matrix. */
bool host_matrix_quantize(struct host_matrix *matrix, enum dtype dtype, struct error *error);
