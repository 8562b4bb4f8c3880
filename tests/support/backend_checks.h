/* What every back end must do, as checks to call from a cmocka test. Each compares operations with plain
 * references on awkward shapes, and returns a hash of all the bits that the back end gave it. */
#pragma once

#include "kernels/backend.h"

/* The back end under test. A check makes a new one for each case. */
struct subject {
    struct backend *(*make)(const void *settings, struct error *error);
    const void *settings;
};

/* matmul as a plain model uses it. This and the next four also check that a row has the same bits in a
 * batch of any size. */
uint64_t check_matmuls(const struct subject *subject);

/* The other epilogues, narrow outputs, and WEIGHT_HEADS. */
uint64_t check_epilogues(const struct subject *subject);

/* matmul with each quantized type, and embed from a quantized table. */
uint64_t check_quantized_matmuls(const struct subject *subject);

/* The same with each format that has a block_layout, and with parts of two formats. */
uint64_t check_block_matmuls(const struct subject *subject);
uint64_t check_extreme_block_matmuls(const struct subject *subject); /* for the CPU; returns 0 */

/* Rows of several adapters in one batch; and that a row without one has the bits of the base. */
uint64_t check_adapters(const struct subject *subject);

/* moe, with each kind of gating and each type of weight. */
uint64_t check_experts(const struct subject *subject);
uint64_t check_expert_variants(const struct subject *subject);

/* Loading each type of weight, embed, the RoPE table, norm and gather. */
uint64_t check_row_operations(const struct subject *subject);

/* rope_store_kv and attend, over a pool whose free slots hold NaN; and that a row has the same bits
 * however sequences are chunked, batched and share blocks, at any block size. */
uint64_t check_attention(const struct subject *subject);

/* embed with a scale and positions, a RoPE table with a magnitude, and norms with a bias or an f32 result. */
uint64_t check_row_variants(const struct subject *subject);

/* `elementwise`, and `norm` on groups and ranges of columns. */
uint64_t check_column_operations(const struct subject *subject);

/* The operations of kernels/streams.h, and of kernels/ngrams.h. */
uint64_t check_streams(const struct subject *subject);
uint64_t check_ngrams(const struct subject *subject);

/* As check_attention: with windows, head norms, and heads that turn in part or not at all. */
uint64_t check_attention_variants(const struct subject *subject);

/* Likewise: with sinks, scaled queries, normed values, each qkv_layout, and heads of over 256 elements. */
uint64_t check_attention_of_families(const struct subject *subject);

/* As check_attention: mla_store_kv, and attend over an MLA pool. */
uint64_t check_mla_attention(const struct subject *subject);

/* As the three checks of attention, over FP8 pools: with every rounding, saturation, and what is not finite.
 */
uint64_t check_fp8_attention(const struct subject *subject);

/* The operations of kernels/sparse.h; and that a row has the same bits however sequences are chunked, batched
 * and drafted. */
uint64_t check_sparse_attention(const struct subject *subject);

/* The same operations at their largest sizes, and with more entries than a shortlist holds. */
uint64_t check_large_sparse_attention(const struct subject *subject);

/* convolve and scan; and that a row has the same bits however its sequence is cut, drafted and moved. */
uint64_t check_recurrent(const struct subject *subject);

/* The sampler, on cases worked by hand and against one that sorts. */
uint64_t check_sampler(const struct subject *subject);

/* That tokens are sampled as often as they should be. */
uint64_t check_sampler_distribution(const struct subject *subject);

/* Both orders of calls that backend.h allows, with batch_sampled_token. */
uint64_t check_step_orders(const struct subject *subject);

/* Blocks that go to the host and come back elsewhere attend alike, with no wait between copies and steps. */
uint64_t check_block_copies(const struct subject *subject);

/* The same over FP8 pools. It is a part of check_fp8_attention. */
uint64_t check_fp8_block_copies(const struct subject *subject);
