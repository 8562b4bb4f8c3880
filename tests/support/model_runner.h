/* Drives a model on the CPU with given tokens, without a scheduler. */
#pragma once

#include "kernels/cpu/cpu.h"
#include "model/model.h"

/* Loads a model on a back end of its own. */
struct model *model_runner_open(const char *directory, const struct cpu_settings *cpu,
                                const struct model_settings *settings, struct error *error);
void model_runner_close(struct model *model);

/* The logits or scores in a row. */
int model_runner_width(const struct model *model);

struct scripted_sequence {
    const int32_t *tokens;
    int length;
    int chunk;     /* rows in each step */
    int stride;    /* positions that are multiples of this get logits */
    float *logits; /* [howmany(length, stride), model_runner_width] */
    int adapter;
};

/* Runs a chunk of every unfinished sequence in each step. Their blocks alternate in the pool. */
void model_runner_run(struct model *model, const struct scripted_sequence *sequences, int count);
