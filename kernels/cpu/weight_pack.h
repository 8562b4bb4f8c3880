/* Packing weights into the form that matrix.h describes. */
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/threads.h"

struct weight *weight_pack(struct arena *arena, struct threads *threads, enum weight_kind kind,
                           const struct tensor *parts, int part_count, struct error *error);

/* A matrix of which nothing is packed yet. Its panels are in `panel_arena`, untouched. */
struct weight *weight_map(struct arena *arena, struct arena *panel_arena, enum weight_kind kind,
                          const struct tensor *parts, int part_count, struct error *error);

/* Packs about a huge page for each thread. Returns whether the matrix is now all packed. */
bool weight_pack_more(struct weight *matrix, struct arena *panel_arena, struct threads *threads);

bool weight_add_adapter(struct weight *matrix, struct arena *arena, struct threads *threads, int adapter,
                        const struct lora_term *terms, int term_count, struct error *error);
