#include "model/quantized/parallel_rows.h"

#include "base/machine.h"
#include "base/memory.h"
#include "base/thread.h"

enum {
    FEWEST_ELEMENTS = 1 << 18 /* that are worth starting a thread for */
};

struct share {
    parallel_rows_function *function;
    const void *task;
    size_t first;
    size_t end;
    pthread_t thread;
    bool has_thread;
    bool succeeded;
};

static void *run_share(void *argument) {
    struct share *share = argument;
    share->succeeded = share->function(share->task, share->first, share->end);
    return NULL;
}

bool parallel_rows(parallel_rows_function *function, const void *task, size_t rows, size_t row_elements) {
    size_t worthwhile = MIN(rows, rows * row_elements / FEWEST_ELEMENTS);
    if (worthwhile < 2) {
        return function(task, 0, rows);
    }
    size_t cores = machine_cores("");
    size_t count = MIN(worthwhile, cores);
    struct share *shares = memory_new(count, sizeof *shares);
    for (size_t i = 0; i < count; i++) {
        shares[i] = (struct share){function, task, rows * i / count, rows * (i + 1) / count};
        shares[i].has_thread =
            i > 0 && thread_try_start(&shares[i].thread, "load", run_share, &shares[i]) == 0;
    }
    bool succeeded = true;
    for (struct share *share = shares; share < shares + count; share++) {
        if (share->has_thread) {
            pthread_join(share->thread, NULL);
        } else {
            run_share(share);
        }
        succeeded = succeeded && share->succeeded;
    }
    free(shares);
    return succeeded;
}
