#include "kernels/cuda/operations.cuh"

/* Not written yet: no model asks for it. */
void cuda_store_latent(step *, activation *, kv_pool *, int, const latent *) {
    abort();
}
