/* Linked in place of the back end when there is no nvcc. */
#include "kernels/cuda/cuda.h"

int cuda_count_devices(struct error *reason) {
    error_set(reason, ERROR_SETUP, "this build has no CUDA back end (make found no nvcc)");
    return 0;
}

struct backend *cuda_backend_new(const struct cuda_settings *settings, struct error *error) {
    (void)settings;
    cuda_count_devices(error);
    return NULL;
}
