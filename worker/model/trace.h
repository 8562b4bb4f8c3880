/* A forward pass as a list of its operations, each of which can then run alone. */
#pragma once

#include "model/forward.h"

/* The operations that take a step, `out`, and one struct of arguments. Each row makes one traceable, and
 * gives it its tolerance in the self-test: its kind, its member of backend_ops, its struct, and then the
 * name, the roundings and the tail of self_test.c's `struct error_model`. */
/* clang-format off */
#define STRUCT_OPERATIONS(X) \
    X(WEIGH_STREAMS, weigh_streams, struct stream_weighing, "weights of the streams", 0.1, 2) \
    X(MIX_STREAMS, mix_streams, struct stream_mixing, "mixing of the streams", 2, 2) \
    X(MATCH_STREAMS, match_streams, struct stream_matching, "matching of the streams", 0.1, 2) \
    X(EMBED_NGRAMS, embed_ngrams, struct ngram_embedding, "n-gram embedding", 2, 2) \
    X(CONVOLVE, convolve, struct convolution, "convolution", 0.1, 2) \
    X(SCAN, scan, struct scan, "scan", 0.1, 2) \
    X(COMPRESS, compress, struct compress_args, "pooling", 1, 2) \
    X(ROPE_HEADS, rope_heads, struct rope_heads_args, "rotation", 4, 2) \
    X(CHOOSE_ENTRIES, choose_entries, struct choose_entries_args, "indexer's choice", 0, 0) \
    X(ATTEND_SPARSE, attend_sparse, struct attend_sparse_args, "sparse attention", 14, 3) \
    X(ELEMENTWISE, elementwise, struct elementwise, "elementwise operation", 4, 2)

/* clang-format on */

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
#define X(KIND, ...) OPERATION_##KIND,
    STRUCT_OPERATIONS(X)
#undef X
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
    const struct weight *sinks;
    struct embedding embedding;
    struct norm norm;
    struct rope_args rope_args;
    struct mla mla;
    const struct experts *experts;
    host_function *function;
    void *context;
    union {
#define X(KIND, name, type, ...) type name;
        STRUCT_OPERATIONS(X)
#undef X
    } args;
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
