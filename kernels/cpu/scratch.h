/* Memory that operations use for a moment. It grows to what the largest step needs. */
#pragma once

#include "kernels/cpu/layout.h"

/* A zeroed one is empty. Free its `memory`. */
struct scratch {
    char *memory;
    size_t capacity;
};

/* Aligned to a cache line. What it held before is lost. */
static inline void *scratch_take(struct scratch *scratch, size_t bytes) {
    scratch->memory = memory_grow(scratch->memory, &scratch->capacity, bytes + LINE_BYTES, 1);
    return scratch->memory + -(uintptr_t)scratch->memory % LINE_BYTES;
}

/* An activation that has no data yet. */
static inline struct activation activation_shaped(const struct isa *isa, int width,
                                                  enum precision precision) {
    size_t element_bytes = precision == PRECISION_F32 ? sizeof(float) : isa->operand_bytes;
    /* An odd number of cache lines, so that a tile's rows do not compete for one set of the cache. */
    size_t row_bytes = (roundup(width, PANEL_WIDTH) * element_bytes) | LINE_BYTES;
    return (struct activation){.precision = precision,
                               .width = width,
                               .element_bytes = element_bytes,
                               .stride = row_bytes / element_bytes};
}

static inline struct activation scratch_activation(struct scratch *scratch, struct activation shaped,
                                                   int rows) {
    shaped.data = scratch_take(scratch, rows * shaped.stride * shaped.element_bytes);
    return shaped;
}

/* The rows of an activation from `first` on. */
static inline struct activation activation_from(struct activation activation, int first) {
    activation.data = activation_row(&activation, first);
    return activation;
}
