/* Lets a test say what machine the emulated worker runs on. */
#include <stdlib.h>

#include "tests/cuda/emulator/emulator.h"

static long number_in(const char *variable, long otherwise) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : otherwise;
}

__attribute__((constructor)) static void read_machine(void) {
    emulated.devices = (int)number_in("EMULATED_DEVICES", emulated.devices);
    emulated.blas = getenv("EMULATED_WRONG_MATMULS") ? BLAS_WRONG : emulated.blas;
    emulated.blas = getenv("EMULATED_OTHER_ORDER") ? BLAS_BY_ALGORITHM : emulated.blas;
    emulated.dissenting_algorithm = (int)number_in("EMULATED_DISSENTING_ALGORITHM", 0);
    emulated.failing_graph = number_in("EMULATED_FAILING_GRAPH", 0);
}
