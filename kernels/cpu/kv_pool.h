/* The memory of the KV pool that layout.h describes. */
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/step.h"

/* For sequences of up to `positions`, attended to by the step's threads. */
struct kv_pool *kv_pool_new(struct arena *arena, const struct step *step, const struct kv_shape *shape,
                            int block_count, int positions, struct error *error);

/* Has the threads take the pages that the step's rows will store to, and all below them. Once they are idle,
 * one of them takes as much again, up to 512 MiB, so that later steps need not wait. */
void kv_pool_touch(struct kv_pool *pool, const struct step *step);
