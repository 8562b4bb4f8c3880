/* The whole contract between a model and a device.
 *
 * One step is:
 *
 *     submit_forward(batch, pass)    the pass calls the operations below, and leaves logits on the device
 *     submit_sample(logits, rows)    draws a token from each of those rows
 *     wait(results)                  only the draws come back
 *
 * A back end that `overlaps_steps` takes the next submit_forward before this step's wait, so the device has
 * work while the host thinks:
 *
 *     forward 1, sample 1, forward 2, wait 1, sample 2, forward 3, wait 2, sample 3, ...
 *
 * Forward 2 names tokens that the host has not seen yet with batch_drawn_token. The host has seen them all by
 * sample 2, so a sampler keeps no state. Every back end accepts both orders, and runs what it is given in the
 * order given. Each call copies what it needs from its arguments before it returns.
 *
 * THE SAME BITS. A row's result depends on its own sequence's tokens and on the weights, and on nothing else:
 * not on the other rows, on where chunks were cut, on the block size, or on the number of threads.
 *
 * A back end trusts its arguments, and belongs to one thread at a time. What it creates lives until
 * `destroy`.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "kernels/sample_row.h"

enum dtype {
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
};

/* A matrix in host memory, or a slice of one. `data` may have any alignment. */
struct tensor {
    const void *data;
    enum dtype dtype;
    int rows;
    int columns;
    size_t row_stride; /* in elements */
};

enum weight_kind {
    WEIGHT_VECTOR, /* the parts' elements end to end, kept as f32 */
    WEIGHT_MATRIX, /* [outputs, inputs]: the parts' rows one after another, rounded to the operand type */
    WEIGHT_GATED,  /* two matrices of one shape, gate then up, for EPILOGUE_SILU_GATE */
};

/* How many rows an activation has in a step. */
enum extent {
    EXTENT_ROWS,    /* one for each row of the batch */
    EXTENT_OUTPUTS, /* one for each of its output rows */
};

enum precision {
    PRECISION_F32,
    PRECISION_OPERAND, /* rounded to the operand type, and laid out as the back end's products like it */
};

enum epilogue {
    EPILOGUE_STORE,     /* f32 out = product */
    EPILOGUE_ADD,       /* f32 out += product */
    EPILOGUE_SILU_GATE, /* operand out = silu(gate product) * up product */
};

/* The most that one step can hold. */
struct step_limits {
    int rows;
    int spans;     /* also the most output rows */
    int positions; /* in one sequence */
};

/* Query heads are a multiple of KV heads. Head sizes are multiples of 16, up to 256.
 * The block size is a power of two from 16 to 256. */
struct kv_shape {
    int layers;
    int query_heads;
    int kv_heads;
    int head_size;
    int block_size;
};

/* Consecutive rows of a batch that are consecutive positions of one sequence. */
struct span {
    int32_t first_row;
    int32_t row_count;
    int32_t first_position;
    int32_t first_block; /* position p is in KV block blocks[first_block + p / block_size] */
};

/* Decode rows, which are spans of one row, come first. Spans may share the blocks that precede their own
 * rows, even blocks that another span of this batch fills. No two rows store to the same place. */
struct batch {
    const int32_t *tokens; /* [row_count] ids, or batch_drawn_token */
    int row_count;
    const struct span *spans; /* [span_count] in row order, covering every row */
    int span_count;
    const int32_t *blocks; /* [block_count] */
    int block_count;
    const int32_t *output_rows; /* [output_count] ascending: the rows that need logits; perhaps none */
    int output_count;
};

/* Stands for the token that row `sample_index` of the latest submit_sample draws, or for token 0 if that
 * draw fails. Its own inverse. */
static inline int32_t batch_drawn_token(int32_t sample_index) {
    return -1 - sample_index;
}

struct weight;
struct activation;
struct kv_pool;
struct step; /* a batch, as the device holds it */
struct backend;

/* A forward pass. It makes the same calls for every batch, and never allocates, waits or reads results, so
 * that a back end may record it once and replay it. */
typedef void forward_pass(void *model, struct step *step);

struct backend_ops {
    void (*destroy)(struct backend *backend);

    /* Setting up. A weight's parts are needed only during the call; matrices have a multiple of 8 columns. */

    struct weight *(*load_weight)(struct backend *backend, enum weight_kind kind, const struct tensor *parts,
                                  int part_count, struct error *error);
    /* Called once, before any activation or pool is made. */
    bool (*reserve)(struct backend *backend, const struct step_limits *limits, struct error *error);
    struct activation *(*new_activation)(struct backend *backend, enum extent extent, int width,
                                         enum precision precision, struct error *error);
    /* How large the KV pool should be when the user has not said. Ask after all else is made. */
    size_t (*kv_budget_bytes)(struct backend *backend);
    /* Keys and values have the operand type. A block's unwritten slots may hold anything. */
    struct kv_pool *(*new_kv_pool)(struct backend *backend, const struct kv_shape *shape, int block_count,
                                   struct error *error);

    /* Running a step. Each submit_sample, even of no rows, is answered by one wait. */

    void (*submit_forward)(struct backend *backend, const struct batch *batch, forward_pass *pass,
                           void *model);
    /* Row i samples from row i of `logits`, which it may overwrite. */
    void (*submit_sample)(struct backend *backend, struct activation *logits, const struct sample_row *rows,
                          int row_count);
    /* False means that the device has failed, and nothing more can run on it. */
    bool (*wait)(struct backend *backend, struct sample_result *results, struct error *error);

    /* Copying KV blocks to and from the host, between submits and in order with them. A block there has
     * kv_block_bytes, in a layout that only a back end with the same `medium` and shape can read. A copy may
     * still be under way when its call returns: the host's side is in memory from new_host_memory, and
     * the host leaves it alone until finish_copies. */

    void *(*new_host_memory)(struct backend *backend, size_t bytes, struct error *error);
    void (*export_block)(struct backend *backend, void *host, const struct kv_pool *pool, int block);
    void (*import_block)(struct backend *backend, struct kv_pool *pool, int block, const void *host);
    /* False means that the device has failed. */
    bool (*finish_copies)(struct backend *backend, struct error *error);

    /* The operations of a pass. Activations are f32 unless said otherwise. */

    /* out = the row of `table`, a matrix, for each token. */
    void (*embed)(struct step *step, struct activation *out, const struct weight *table);
    /* out [rows, 2n] = n cosines, then n sines, of the f32 product of each position and `frequencies` [n]. */
    void (*angles)(struct step *step, struct activation *out, const struct weight *frequencies);
    /* operand out = in / sqrt(mean(in^2) + epsilon) * scale */
    void (*rms_norm)(struct step *step, struct activation *out, const struct activation *in,
                     const struct weight *scale, float epsilon);
    /* product = operand in * transposed weight + bias. `bias` may be NULL; a gated weight has none. */
    void (*matmul)(struct step *step, struct activation *out, const struct activation *in,
                   const struct weight *weight, const struct weight *bias, enum epilogue epilogue);
    /* `qkv` is [rows, (query_heads + 2 kv_heads) * head_size]. Rotates element i of each query and key with
     * element i + head_size / 2. Queries go to operand `queries`, and keys and values to the pool. */
    void (*rotate_and_store)(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                             const struct activation *qkv, const struct activation *angles);
    /* operand out = softmax(scale * operand queries . keys) . values, over positions up to the row's own. */
    void (*attend)(struct step *step, struct activation *out, const struct activation *queries,
                   const struct kv_pool *pool, int layer, float scale);
    /* out = the output rows of `in`. Both have the same precision. */
    void (*gather)(struct step *step, struct activation *out, const struct activation *in);

    /* For checks, between steps: the first `rows` rows as f32 [rows, width]. Both wait for the device. */

    void (*write)(struct backend *backend, struct activation *out, const float *values, int rows);
    void (*read)(struct backend *backend, float *values, const struct activation *in, int rows);
};

/* The start of each back end's own struct. */
struct backend {
    const struct backend_ops *ops;
    char device[16];       /* "cpu", "cuda:0" */
    char description[128]; /* for the log: the processor, the instruction set, the threads */
    const char *medium;    /* where KV blocks live, as KV events name it: "CPU" or "GPU" */
    enum dtype operand;    /* a 16-bit type */
    bool overlaps_steps;
    struct step_limits suggested; /* rows and spans that suit the device, for when the user has not said */
};

static inline size_t kv_block_bytes(const struct kv_shape *shape) {
    return (size_t)shape->layers * 2 * shape->kv_heads * shape->head_size * shape->block_size *
           sizeof(uint16_t);
}
