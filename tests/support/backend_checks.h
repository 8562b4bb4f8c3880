/* What every back end must do, as checks to call from a cmocka test. Each compares operations with plain
 * references on awkward shapes, and returns a hash of all the bits that the back end gave it. */
#pragma once

#include "kernels/backend.h"

/* The back end under test. A check makes a new one for each case. */
struct subject {
    struct backend *(*make)(const void *settings, struct error *error);
    const void *settings;
};

/* matmul with each epilogue; and that a row has the same bits in a batch of any size. */
uint64_t check_products(const struct subject *subject);

/* Loading each type of weight, embed, angles, norm and gather. */
uint64_t check_row_operations(const struct subject *subject);

/* rotate_and_store and attend, over a pool whose free slots hold NaN; and that a row has the same bits
 * however sequences are chunked, batched and share blocks, at any block size. */
uint64_t check_attention(const struct subject *subject);

/* The sampler, on cases worked by hand and against one that sorts. */
uint64_t check_sampler(const struct subject *subject);

/* That tokens are drawn as often as they should be. */
uint64_t check_sampler_distribution(const struct subject *subject);

/* Both orders of calls that backend.h allows, with batch_drawn_token. */
uint64_t check_step_orders(const struct subject *subject);

/* Blocks that go to the host and come back elsewhere attend alike, with no wait between copies and steps. */
uint64_t check_block_copies(const struct subject *subject);
