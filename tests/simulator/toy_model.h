/* The simulated model, which the engine runs and the checker runs again. A token depends on all that a real
 * one does, and its low bits tell what made it. */
#pragma once

#include "base/buffer.h"
#include "tests/simulator/world/random.h"

/* How a worker differs from the usual one. */
enum variant {
    OTHER_WEIGHTS = 1,
    OTHER_ARITHMETIC = 2,
    OTHER_PROFILE = 4,
    VARIANT_COUNT = 8
};

/* The state of a choice that has no tokens. Each token is then added with random_mix. */
static inline uint64_t token_first_state(uint64_t seed, int choice) {
    return random_mix(seed, choice);
}

static inline int32_t token_next(uint64_t state, int variant) {
    return (int32_t)(random_mix(state, variant) % 100000) * VARIANT_COUNT + variant;
}

/* A big token's padding takes six bytes of JSON for each byte, so that it fills records cheaply. */
static inline void token_append_text(struct buffer *out, int32_t token, bool is_big) {
    char letters[] = {' ', (char)('a' + token % 26), (char)('a' + token / 26 % 26)};
    buffer_append(out, letters, sizeof letters);
    for (int i = 0; is_big && i < 4096; i++) {
        buffer_append(out, "\1", 1);
    }
}
