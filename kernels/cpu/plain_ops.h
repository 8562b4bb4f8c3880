/* The operations of struct backend_ops that are too small a part of a step to compile for each ISA. */
#pragma once

#include "kernels/cpu/step.h"

void cpu_embed(struct step *step, struct activation *out, const struct embedding *embedding);
void cpu_rope_table(struct step *step, struct activation *out, const struct weight *frequencies,
                    float magnitude);
void cpu_gather(struct step *step, struct activation *out, const struct activation *in);
void cpu_write(struct backend *backend, struct activation *out, const float *values, int rows);
void cpu_read(struct backend *backend, float *values, const struct activation *in, int rows);
