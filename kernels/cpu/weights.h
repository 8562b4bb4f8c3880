/* Packing weights into the form that matrix.h describes. */
#pragma once

#include "kernels/cpu/arena.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/threads.h"

struct weight *weight_pack(struct arena *arena, struct threads *threads, enum weight_kind kind,
                           const struct tensor *parts, int part_count, struct error *error);

bool weight_add_adapter(struct weight *matrix, struct arena *arena, struct threads *threads, int adapter,
                        const struct low_rank *terms, int term_count, struct error *error);
