/* A forward pass as a list of its operations, each of which can then run alone. */
#pragma once

#include "model/forward.h"

enum operation_kind {
    OPERATION_EMBED,
    OPERATION_ROPE_TABLE,
    OPERATION_NORM,
    OPERATION_MATMUL,
    OPERATION_ROPE_STORE_KV,
    OPERATION_MLA_STORE_KV,
    OPERATION_ATTEND,
    OPERATION_MOE,
    OPERATION_ADD_FROM_HOST,
    OPERATION_GATHER,
};

/* One call. The members are named as the parameters in kernels/backend.h, and zero where it has none. */
struct operation {
    enum operation_kind kind;
    struct activation *out;
    const struct activation *in;
    const struct activation *scores;
    const struct weight *weight;
    const struct weight *bias;
    enum epilogue epilogue;
    struct kv_pool *pool;
    int layer;
    float scale; /* or RoPE's magnitude */
    int window;
    struct embedding embedding;
    struct norm norm;
    struct rope_args rope_args;
    struct mla mla;
    const struct experts *experts;
    host_function *function;
    void *context;
    const struct backend_ops *ops;
};

/* Free its `operations`. */
struct trace {
    struct operation *operations;
    size_t count;
    size_t capacity;
};

/* Runs nothing. The trace points into `forward`. */
struct trace trace_record(struct forward *forward);

/* A forward_pass over a `struct operation`. */
void trace_run_operation(void *context, struct step *step);
