#include "kernels/cuda/deferred.cuh"

void deferred_flush(step *step) {
    deferred *deferred = step->deferred;
    row_work_launch(step, &deferred->rows);
    if (deferred->rope_args.queries) {
        rope_launch(step, &deferred->rope_args);
    }
    *deferred = {};
}

row_work *deferred_row_work(step *step, extent extent) {
    deferred *deferred = step->deferred;
    if (deferred->rope_args.queries || deferred->rows.extent != extent) {
        deferred_flush(step);
    }
    deferred->rows.extent = extent;
    return &deferred->rows;
}
