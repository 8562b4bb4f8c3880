#include "kernels/cuda/deferred.cuh"

void deferred_flush(step *step) {
    deferred *deferred = step->deferred;
    if (deferred->rotation.queries) {
        rotation_launch(step, &deferred->rotation);
    }
    *deferred = {};
}
