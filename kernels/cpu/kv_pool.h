/* The memory of the paged KV pool that layout.h describes. */
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/step.h"

/* For sequences of up to `positions`, attended to by the step's threads. */
struct kv_pool *kv_pool_new(struct arena *arena, const struct step *step, const struct kv_layout *layout,
                            int block_count, int positions, struct error *error);

/* Has the threads prefault the memory that the step's rows will store to, and all below them. Once they are
 * idle, one of them prefaults as much again, up to 512 MiB, so that later steps need not wait. */
void kv_pool_touch(struct kv_pool *pool, const struct step *step);

/* Those of struct backend_ops. */
void cpu_export_block(struct backend *backend, void *host, const struct kv_pool *pool, int block);
void cpu_import_block(struct backend *backend, struct kv_pool *pool, int block, const void *host);
bool cpu_finish_copies(struct backend *backend, struct error *error);
