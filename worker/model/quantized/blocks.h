/* Making matrices of the formats that have a block_layout. */
#pragma once

#include "model/quantized/host_matrix.h"

/* Fills a zeroed matrix of MXFP4 or NVFP4. `pairs` is [rows, columns / 2], with the even column in the low
 * half, and `scales` has a byte for each group. Rows are whole groups. */
void blocks_of_fp4(struct host_matrix *matrix, enum dtype dtype, const void *pairs, const void *scales,
                   int rows, int columns);

/* Replaces a matrix of DTYPE_U4 whose zeros are all 8 with Q4_0, or one of DTYPE_I8 with Q8_0. Its scales may
 * be any: a row's only one is kept exactly, and otherwise each keeps 11 bits, which is all of an f16 or a
 * bf16. With `is_biased`, each byte is 128 more than its element. */
void blocks_of_integers(struct host_matrix *matrix, bool is_biased);

bool blocks_are_finite(const struct tensor *tensor);
