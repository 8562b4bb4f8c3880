/* Packing weights into the form that matrix.h describes. */
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/threads.h"

/* Where weights are kept, and what packs them. */
struct weight_packer {
    const struct isa *isa;
    struct threads *threads;
    struct arena arena;
    struct arena late_arena; /* the panels of mapped matrices, untouched until they are packed */
};

struct weight *weight_pack(struct weight_packer *packer, enum weight_kind kind, const struct tensor *parts,
                           int part_count, struct error *error);

/* A matrix of which nothing is packed yet. Its panels are in `panel_arena`, untouched. Without one,
 * it has none, and only its rows can be read. */
struct weight *weight_map(struct weight_packer *packer, struct arena *panel_arena, enum weight_kind kind,
                          const struct tensor *parts, int part_count, struct error *error);

/* Packs about a huge page for each thread. Returns whether the matrix is now all packed. */
bool weight_pack_more(struct weight *matrix, struct arena *panel_arena, struct threads *threads);

bool weight_add_adapter(struct weight_packer *packer, struct weight *matrix, int adapter,
                        const struct lora_term *terms, int term_count, struct error *error);
