#pragma once

#include "kernels/cpu/kv_pool.h"

/* Not written yet: no model asks for it. */
static void store_latent(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                         const struct latent *latent) {
    (void)step, (void)queries, (void)pool, (void)layer, (void)latent;
    abort();
}
