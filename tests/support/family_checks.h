/* More checks in the manner of backend_checks.h, of what Llama does not use. */
#pragma once

#include "tests/support/backend_checks.h"

/* embed with a scale and positions, angles with a magnitude, and norms with a bias or an f32 result. */
uint64_t check_row_variants(const struct subject *subject);

/* As check_attention: with windows, head norms, and heads that turn in part or not at all. */
uint64_t check_attention_variants(const struct subject *subject);

/* As check_attention: store_latent, and attend over a latent pool. */
uint64_t check_latent_attention(const struct subject *subject);
