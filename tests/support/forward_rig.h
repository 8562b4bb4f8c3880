/* Drives a model on the CPU with given tokens, without a scheduler. */
#pragma once

#include "kernels/cpu/cpu.h"
#include "model/model.h"

/* Loads a model on a back end of its own. */
struct model *forward_rig_open(const char *directory, const struct cpu_settings *cpu,
                               const struct model_settings *settings, struct error *error);
void forward_rig_close(struct model *model);

/* The pool that `count` sequences of `length` take, with all their blocks and two states each. */
size_t forward_rig_kv_bytes(const struct model_config *config, const struct model_settings *settings,
                            int count, int length);

/* The logits or scores in a row. */
int forward_rig_width(const struct model *model);

struct scripted_sequence {
    const int32_t *tokens;
    int length;
    int chunk;     /* rows in each step */
    int stride;    /* positions that are multiples of this get logits */
    float *logits; /* [howmany(length, stride), forward_rig_width] */
    int adapter;
};

/* Runs a chunk of every unfinished sequence in each step. Their blocks alternate in the pool, and those
 * before a window are released. */
void forward_rig_run(struct model *model, const struct scripted_sequence *sequences, int count);
