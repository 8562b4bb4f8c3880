/* A checkpoint's linear layer or table of embeddings, however it is stored.
 *
 * Planning takes every layer, which reads no weights. Loading then converts them one at a time:
 *
 *     linear_convert, the back end's load_weight, host_matrix_free, linear_digest, linear_release
 */
#pragma once

#include "base/digest.h"
#include "model/quantized/scheme.h"
#include "model/shards.h"

enum {
    LINEAR_NAME_SIZE = 128
};

struct linear_shape {
    int outputs;
    int inputs;
    bool transposed; /* an unquantized or FP8 weight is stored as [inputs, outputs], as GPT-2's are */
};

enum linear_tensor {
    LINEAR_WEIGHT,
    LINEAR_SCALES,
    LINEAR_ZEROS,
    LINEAR_GROUPS,
    LINEAR_FACTOR, /* of all the scales */
    LINEAR_DIVISOR,
    LINEAR_TENSOR_COUNT
};

/* May be copied, and needs no freeing. Valid until shards_close. */
struct linear {
    char name[LINEAR_NAME_SIZE];
    struct linear_shape shape;
    struct quantization_scheme scheme; /* `published` is this layer's own: it may be left unquantized */
    const struct stored_tensor *tensors[LINEAR_TENSOR_COUNT]; /* NULL for those that its format lacks */
};

/* Takes the tensors of the module `name`, such as "model.layers.0.mlp.up_proj", but not its bias. Fails if
 * one is missing, or of the wrong shape or type. */
bool linear_take(struct linear *linear, struct shards *shards, const struct quantization_scheme *scheme,
                 const char *name, struct linear_shape shape, struct error *error);

/* shards_left_over, once all else is taken. It passes over what quantizers write and nothing here needs:
 * scales for inputs and for the KV cache, which both keep 16 bits, and biases and zero points that are all
 * zero. */
const char *linear_left_over(struct shards *shards, const struct quantization_scheme *scheme);

enum linear_form {
    LINEAR_QUANTIZABLE, /* quantized, if it was published so or the scheme does that at load */
    LINEAR_UNQUANTIZED, /* never quantized: for routers, score heads, positions, and WEIGHT_HEADS */
};

/* Fills a zeroed `matrix` with [outputs, inputs], or with one row for a vector, which has one input. The
 * caller frees it, on failure too. Fails on scales or weights that are not finite, and on groups that make no
 * sense. The same bits on every machine. */
bool linear_convert(struct host_matrix *matrix, const struct linear *linear, enum linear_form form,
                    struct error *error);

/* Makes `matrices` fit to be the parts of one weight. If they cannot be as they are, blocks become int8, and
 * other formats f32. Only a WEIGHT_MATRIX for `matmul` may have pieces. */
bool linear_reconcile(struct host_matrix *matrices, int count, bool may_have_pieces, struct error *error);

/* Adds all that decides what linear_convert makes, the scheme included. `published` gets the same, but for
 * any quantization at load. */
void linear_digest(struct digester *loaded, struct digester *published, const struct linear *linear);

/* Lets the file's pages leave the process. The layer can still be converted again. */
void linear_release(const struct linear *linear);

/* ---- For the formats. A member is the layer's tensor NAME.MEMBER. ---- */

struct linear_member {
    const char *name;
    enum stored_type type; /* STORED_F32 stands for F16 and BF16 too */
    int rank;
    int shape[4];
};

/* NULL when there is none. It stays untaken. */
const struct stored_tensor *linear_member_peek(const struct linear *linear, const struct shards *shards,
                                               const char *member);

/* With its two axes exchanged, if the layer is transposed. */
struct linear_member linear_member_as_stored(const struct linear *linear, struct linear_member member);

/* Takes it as linear->tensors[role]. Fails if it is missing, or not as described. */
bool linear_member_take(struct linear *linear, enum linear_tensor role, struct shards *shards,
                        struct linear_member member, struct error *error);

/* All of a tensor of scales as f32, for the caller to free. Fails unless each is finite, from `lowest` up. */
float *linear_member_read_scales(const struct stored_tensor *scales, float lowest, struct error *error);

/* The member that has the scales: each writer has its own name for it. */
const char *linear_scales_name(const struct linear *linear, const struct shards *shards);

/* Takes that as LINEAR_SCALES, and sets the scheme's block to what each of them covers. */
bool linear_scales_take(struct linear *linear, struct shards *shards, struct error *error);

/* Then sets the matrix's scales, and its tensor's quantization. */
bool linear_scales_convert(struct host_matrix *matrix, const struct linear *linear, float lowest,
                           struct error *error);
