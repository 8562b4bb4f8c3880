/* The whole contract between a model and a device.
 *
 * One step is:
 *
 *     submit_forward(batch, pass)    the pass calls the operations below, and leaves logits on the device
 *     submit_sample(logits, rows)    picks a token from each of those rows
 *     wait(results)                  only the tokens come back
 *
 * A back end that `overlaps_steps` takes the next submit_forward before this step's wait, so the device has
 * work while the host thinks:
 *
 *     forward 1, sample 1, forward 2, wait 1, sample 2, forward 3, wait 2, sample 3, ...
 *
 * Forward 2 names tokens that the host has not seen yet with batch_sampled_token. The host has seen them all
 * by sample 2, so a sampler keeps no state. Every back end accepts both orders, and runs what it is given in
 * the order given. Each call copies what it needs from its arguments before it returns.
 *
 * THE SAME BITS. A row's result depends on its own sequence's tokens and on the weights, and on nothing else:
 * not on the other rows, on where chunks were cut, on the block size, or on the number of threads.
 *
 * A back end trusts its arguments, and belongs to one thread at a time. What it creates lives until
 * `destroy`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "kernels/elementwise.h"
#include "kernels/experts.h"
#include "kernels/gating.h"
#include "kernels/kv_layout.h"
#include "kernels/ngrams.h"
#include "kernels/qkv_layout.h"
#include "kernels/query_scaling.h"
#include "kernels/recurrent.h"
#include "kernels/sample_row.h"
#include "kernels/sparse.h"
#include "kernels/streams.h"
#include "kernels/tensor.h"

/* Quantized parts stay quantized. A weight's parts are all alike, as tensors_are_alike says, except that a
 * WEIGHT_MATRIX for `matmul` may have up to MOST_PIECES runs of alike ones, which start at multiples of
 * PIECE_ROWS and have no order of columns. */
enum weight_kind {
    WEIGHT_VECTOR, /* the parts' elements end to end, kept as f32 */
    WEIGHT_MATRIX, /* [outputs, inputs]: the parts' rows one after another, rounded to the operand type */
    WEIGHT_GATED,  /* two matrices of one shape, gate then up, for the gated epilogues */
    /* Unquantized matrices of one shape, with a multiple of 16 rows and columns. Part h makes the h-th run of
     * outputs from the h-th run of inputs, for EPILOGUE_STORE without a bias. */
    WEIGHT_HEADS,
    WEIGHT_TABLE, /* like a WEIGHT_MATRIX, but no matmul reads it. If it is mapped, it is never packed */
};

/* A LoRA term, which an adapter adds to some outputs of a matmul: operand(in * transposed a) * transposed
 * b. */
struct lora_term {
    /* Counting the parts' rows one after another. A multiple of 8, as are b's rows unless they end the
     * matrix. */
    int first_output;
    struct tensor a; /* [rank, inputs], unquantized. The rank is a multiple of 8, up to MAX_LORA_RANK */
    struct tensor b; /* [outputs, rank], unquantized */
};

enum {
    MAX_LORA_RANK = 512,
    MAX_ADAPTERS = 64
};

/* How many rows an activation has in a step. */
enum extent {
    EXTENT_ROWS,    /* one for each row of the batch */
    EXTENT_OUTPUTS, /* one for each of its output rows */
};

enum precision {
    PRECISION_F32,
    PRECISION_OPERAND, /* rounded to the operand type, and laid out as the back end's matmuls like it */
    PRECISION_EITHER,  /* one of those two, as the back end likes: only from matmul to rope_store_kv */
};

/* The most that one step can hold. */
struct step_limits {
    int rows;
    int spans;     /* also the most output rows */
    int positions; /* in one sequence */
};

enum {
    NO_BLOCK = -1,
    NO_STATE = -1
};

/* Consecutive rows of a batch that are consecutive positions of one sequence. */
struct span {
    int32_t first_row;
    int32_t row_count;
    int32_t first_position;
    int32_t first_block; /* position p is in KV block blocks[group][first_block + p / block_size] */
    int32_t adapter;     /* from 1, or 0 for none */
    /* With recurrent state: where the blocks of two states start in the batch's `state_blocks`. `state_in` is
     * the state before the first row, or NO_STATE for zeros. All of `state_out` is written, with the state
     * after `state_rows` rows: at least 1. Later rows leave no trace in it. The two have the same blocks or
     * none in common, and no span reads or writes another's `state_out`. */
    int32_t state_in;
    int32_t state_out;
    int32_t state_rows;
};

/* Decode rows, which are spans of one row, come first. Spans may share the blocks that precede their own
 * rows, even blocks that another span of this batch fills. No two rows store to the same place.
 *
 * After group 0, a block that no row of its span attends to may be NO_BLOCK. Where spans share a block of
 * group 0, a back end may read either one's block of another group for both. */
struct batch {
    const int32_t *tokens; /* [row_count] ids, or batch_sampled_token */
    int row_count;
    const struct span *spans; /* [span_count] in row order, covering every row */
    int span_count;
    const int32_t *blocks; /* [group_count][block_count] */
    int block_count;
    const int32_t *output_rows; /* [output_count] ascending: the rows that need logits; perhaps none */
    int output_count;
    const int32_t *state_blocks; /* [state_block_count] up to two states for each span */
    int state_block_count;
};

/* Stands for the token from row `sample_index` of the latest submit_sample, or for token 0 if that row fails.
 * Its own inverse. */
static inline int32_t batch_sampled_token(int32_t sample_index) {
    return -1 - sample_index;
}

struct weight;
struct activation;
struct kv_pool;
struct experts;
struct step; /* a batch, as the device holds it */
struct backend;

struct embedding {
    const struct weight *tokens; /* a matrix, of a format without zero points */
    float scale;
    const struct weight *positions; /* an unquantized matrix, or NULL */
};

/* Without a bias, RMSNorm: in / sqrt(mean(in^2) + epsilon) * scale. With one, LayerNorm: the mean is taken
 * from `in` first, and the bias is added last. */
struct norm {
    const struct weight *scale;
    const struct weight *bias;
    float epsilon;
    /* The rest is only for the operation `norm`, without a bias. There, a NULL scale is 1. */
    int group; /* columns that are normed together, or 0 for all. A scale this long serves every group */
    int first_input;
    int first_output;
    int width;   /* 0: that of `out`, whose other columns stay as they are */
    bool stores; /* an f32 `out` is set, and then its columns may be the input's own */
};

/* What is done to each head of the queries and keys: QK-norm, and then RoPE. */
struct rope_args {
    struct norm query_norm; /* over the head, without a bias. None if its epsilon is 0; a NULL scale is 1 */
    struct norm key_norm;
    /* [rows, 2n], or NULL. NeoX style: element i is rotated with element i + n. n is a multiple of 4. */
    const struct activation *rope_table;
    struct query_scaling query_scaling; /* after RoPE */
    float value_epsilon;                /* unless 0, each value is normed, without a scale */
    enum kv_inputs kv;
    bool has_gates; /* a head that is not read follows each query in `qkv` */
};

/* MLA (multi-head latent attention), in its absorbed form. With n RoPE frequencies, the rank l and the head
 * size l + 2n: a query is its head of `absorbed` and then its head of `rope_queries`, and the key is
 * `compressed` with its first l elements normed. In the last 2n elements of both, RoPE rotates element 2i
 * with element 2i + 1. */
struct mla {
    const struct activation *absorbed;     /* [rows, query_heads * l] */
    const struct activation *rope_queries; /* [rows, query_heads * 2n] */
    const struct activation *compressed;   /* [rows, l + 2n] */
    struct norm norm;                      /* without a bias */
    const struct activation *rope_table;   /* [rows, 2n] */
    struct query_scaling query_scaling;
};

/* Fills `out` from `in` and `scores`, all of them f32 [rows, their activation's width]. */
typedef void host_function(void *context, float *out, const float *in, const float *scores, int rows);

/* A forward pass. It makes the same calls for every batch, and never allocates, waits or reads results, so
 * that a back end may record it once and replay it. */
typedef void forward_pass(void *model, struct step *step);

struct backend_ops {
    void (*destroy)(struct backend *backend);

    /* Setting up. A weight's parts are needed only during the call; matrices have a multiple of 8 columns. */

    struct weight *(*load_weight)(struct backend *backend, enum weight_kind kind, const struct tensor *parts,
                                  int part_count, struct error *error);
    /* Like load_weight, for an unquantized matrix, but it copies nothing yet: steps read the parts' data
     * where it lies, more slowly and to the same bits. NULL in a back end that cannot. */
    struct weight *(*map_weight)(struct backend *backend, enum weight_kind kind, const struct tensor *parts,
                                 int part_count, struct error *error);
    /* Between steps: copies a few megabytes more of a mapped matrix. True once it needs its parts no more. It
     * is quickest with matrices in the order that they were mapped in. */
    bool (*pack_mapped)(struct backend *backend, struct weight *matrix);
    /* Before `reserve`: from now on, matmuls with `matrix` add these terms for the rows of `adapter`, which
     * is from 1 to MAX_ADAPTERS. Their outputs may overlap. Not for WEIGHT_HEADS or an expert. */
    bool (*load_adapter)(struct backend *backend, struct weight *matrix, int adapter,
                         const struct lora_term *terms, int term_count, struct error *error);
    /* Called once, before any activation or pool is made. */
    bool (*reserve)(struct backend *backend, const struct step_limits *limits, struct error *error);
    struct activation *(*new_activation)(struct backend *backend, enum extent extent, int width,
                                         enum precision precision, struct error *error);
    /* After `reserve`. All layers' experts share their scratch memory. */
    struct experts *(*new_experts)(struct backend *backend, const struct expert_weights *weights,
                                   struct error *error);
    /* How large the KV pool should be when the user has not said. Ask after all else is made. */
    size_t (*kv_budget_bytes)(struct backend *backend, int windowed_groups);
    /* A block's unwritten slots may hold anything. */
    struct kv_pool *(*new_kv_pool)(struct backend *backend, const struct kv_layout *layout, int block_count,
                                   struct error *error);

    /* Running a step. Each submit_sample, even of no rows, is answered by one wait. */

    void (*submit_forward)(struct backend *backend, const struct batch *batch, forward_pass *pass,
                           void *model);
    /* Each row samples from a row of `logits` of its own, which it may overwrite. After the wait, other rows
     * of the same logits may be sampled, if no forward pass has been submitted since. */
    void (*submit_sample)(struct backend *backend, struct activation *logits, const struct sample_row *rows,
                          int row_count);
    /* False means that the device has failed, and nothing more can run on it. */
    bool (*wait)(struct backend *backend, struct sample_result *results, struct error *error);

    /* Copying KV blocks to and from the host, between submits and in order with them. A block there has
     * `block_bytes`, in an order that only a back end with the same `medium` and layout can read. A copy may
     * still be under way when its call returns: the host's side is in memory from new_host_memory, and
     * the host leaves it alone until finish_copies. */

    void *(*new_host_memory)(struct backend *backend, size_t bytes, struct error *error);
    void (*export_block)(struct backend *backend, void *host, const struct kv_pool *pool, int block);
    void (*import_block)(struct backend *backend, struct kv_pool *pool, int block, const void *host);
    /* False means that the device has failed. */
    bool (*finish_copies)(struct backend *backend, struct error *error);

    /* The operations of a pass. Activations are f32 unless said otherwise. */

    /* out = the token's row of the table * scale + the position's row. */
    void (*embed)(struct step *step, struct activation *out, const struct embedding *embedding);
    /* RoPE's table: out [rows, 2n] = n cosines, then n sines, of the f32 product of each position and
     * `frequencies` [n], all times `magnitude`. */
    void (*rope_table)(struct step *step, struct activation *out, const struct weight *frequencies,
                       float magnitude);
    /* An operand `out` is set to the norm of `in`. An f32 `out` has it added. */
    void (*norm)(struct step *step, struct activation *out, const struct activation *in,
                 const struct norm *norm);
    /* See kernels/elementwise.h. */
    void (*elementwise)(struct step *step, struct activation *out, const struct elementwise *args);
    /* See kernels/streams.h, and for the last kernels/ngrams.h. */
    void (*weigh_streams)(struct step *step, struct activation *out, const struct stream_weighing *args);
    void (*mix_streams)(struct step *step, struct activation *out, const struct stream_mixing *args);
    void (*match_streams)(struct step *step, struct activation *out, const struct stream_matching *args);
    void (*embed_ngrams)(struct step *step, struct activation *out, const struct ngram_embedding *args);
    /* See kernels/recurrent.h. */
    void (*convolve)(struct step *step, struct activation *out, const struct convolution *convolution);
    void (*scan)(struct step *step, struct activation *out, const struct scan *scan);
    /* sums = operand in * transposed weight + the row's adapter's terms + bias. `bias` may be NULL; a gated
     * weight has none. A quantized weight may be multiplied by a quantized copy of each row, or be rounded to
     * the operand type, as may its scales. Unless `out` is f32, the sums may be rounded so too, before the
     * adapter's terms and before the bias. */
    void (*matmul)(struct step *step, struct activation *out, const struct activation *in,
                   const struct weight *weight, const struct weight *bias, enum epilogue epilogue);
    /* `qkv` has a qkv_layout, and is f32 or of PRECISION_EITHER. Queries go to operand `queries`, and keys
     * and values to the pool. Heads have up to 512 elements. */
    void (*rope_store_kv)(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                          const struct activation *qkv, const struct rope_args *rope_args);
    /* The same, for MLA. */
    void (*mla_store_kv)(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                         const struct mla *mla);
    /* Paged, causal attention: operand out = softmax(scale * operand queries . keys) . values, over positions
     * up to the row's own: the last `window` of them, unless that is 0. With `sinks` [query_heads], each
     * head's softmax has one more logit, whose value is zero. */
    void (*attend)(struct step *step, struct activation *out, const struct activation *queries,
                   const struct kv_pool *pool, int layer, float scale, int window,
                   const struct weight *sinks);
    /* See kernels/sparse.h. */
    void (*compress)(struct step *step, struct activation *out, const struct compress_args *args);
    void (*rope_heads)(struct step *step, struct activation *out, const struct rope_heads_args *args);
    void (*choose_entries)(struct step *step, struct activation *out, const struct choose_entries_args *args);
    void (*attend_sparse)(struct step *step, struct activation *out, const struct attend_sparse_args *args);
    /* out += the sum, in the order of their ids, of each chosen expert's output for operand `in` times its
     * routing weight. kernels/gating.h chooses by the first columns of `scores`, which may be wider. */
    void (*moe)(struct step *step, struct activation *out, const struct activation *in,
                const struct activation *scores, const struct experts *experts);
    /* out += what `function` makes of operand `in` and of `scores`, on the host and on some other thread.
     * NULL in a back end that is the host. */
    void (*add_from_host)(struct step *step, struct activation *out, const struct activation *in,
                          const struct activation *scores, host_function *function, void *context);
    /* Copies the output rows between an activation of each extent, either way. Both have the same precision.
     * Other rows of `out` stay as they are. */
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
    /* Two back ends with the same text and operand type give the same bits. It has the hashes of results that
     * tests/cuda/test_arithmetic.c takes: after a ';', that of the kernels which only newer models need. */
    char arithmetic[192];
    const char *medium; /* where KV blocks live, as KV events name it: "CPU" or "GPU" */
    enum dtype operand; /* a 16-bit type */
    bool overlaps_steps;
    struct step_limits suggested; /* rows and spans that suit the device, for when the user has not said */
};

/* Takes NULL. */
static inline void backend_free(struct backend *backend) {
    if (backend) {
        backend->ops->destroy(backend);
    }
}
