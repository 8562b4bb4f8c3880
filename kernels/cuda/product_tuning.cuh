/* Chooses each bucket's method at start, as products.cuh describes. */
#pragma once

#include "kernels/cuda/products.cuh"

/* Plans the shape's buckets up to `rows` rows. Unless `quiet`, it logs each choice with its time at the debug
 * level, and each slow fallback at the info level. */
void product_tune(products *products, product *shape, int rows);
