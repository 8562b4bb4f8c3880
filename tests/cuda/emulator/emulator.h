/* Runs the CUDA back end's own sources on the CPU, for tests.
 *
 * A CUDA thread is a fiber. Blocks, warps and lanes run in a seeded order, and a warp runs as far ahead of
 * the others as barriers let it. Fresh memory holds NaN, and so does the target of an asynchronous copy until
 * its wait. A stream does nothing until the host waits for it. Breaking a rule of CUDA aborts, with a
 * message.
 *
 * Sums are truncated as tensor cores do. It cannot show speed, memory ordering, the overlap of dependent
 * launches, or the order in which cuBLASLt sums. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* How the twin of cuBLASLt orders its sums. */
enum emulated_blas {
    BLAS_AS_TENSOR_CORES,
    BLAS_BY_ALGORITHM, /* each has its own order, and each number of rows has its own algorithms */
    BLAS_BY_ROW_COUNT, /* even with one algorithm */
    BLAS_BY_ROW,       /* even within one matmul */
    BLAS_WRONG,        /* it leaves out a term */
    BLAS_MISSING,
};

/* Tests may change this between calls. */
struct emulated_machine {
    int devices;
    int driver_version; /* 0 if there is no driver */
    int capability;
    int minor_capability;
    int processors;
    size_t memory_bytes;
    enum emulated_blas blas;
    int algorithms;           /* that it has for a shape. The last is never usable */
    int fastest_algorithm;    /* among them, from 0 */
    int failing_algorithm;    /* from 1: it cannot be launched */
    int dissenting_algorithm; /* from 1: it alone has another order */
    bool loads_slowly;        /* the fastest stalls the host when it follows another */
    long failing_launch;      /* if not 0, the device fails when `launches` reaches this */
    long failing_graph;       /* or when `graph_launches` reaches this */
    bool no_room_for_graphs;

    /* Counted since the start: */
    long launches; /* kernels run, in graphs too */
    long graph_launches;
    long dependent_launches; /* as they are issued */
    long library_gemms;
    long fp8_gemms;       /* among those */
    int latest_algorithm; /* from 0 */
    long allocations;     /* of memory, events and graphs */
    long stream_waits;
    long live_resources;
};

extern struct emulated_machine emulated;
