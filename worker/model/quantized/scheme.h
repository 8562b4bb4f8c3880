/* How a checkpoint's linear layers are stored, and what becomes of plain ones at load. */
#pragma once

#include "hub/checkpoint_source.h"

enum quantization_method {
    QUANTIZATION_NONE,
    QUANTIZATION_INT8,
    QUANTIZATION_FP8,
    QUANTIZATION_AWQ,
    QUANTIZATION_GPTQ,
};

/* What --quantization takes, in that order, and then NULL. */
extern const char *const QUANTIZATION_NAMES[];

/* A zeroed one is a plain checkpoint that stays plain. */
struct quantization_scheme {
    enum quantization_method published; /* never int8 */
    enum quantization_method at_load;   /* none, int8 or fp8; none unless `published` is */
    int group;                          /* 4 bits: the inputs that share a scale; 0 for all of them */
    int zero_offset;                    /* 4 bits: what to add to a stored zero */
    bool reordered;                     /* GPTQ's desc_act: a group's inputs are not neighbours */
    int block_rows;                     /* FP8: the block that shares a scale; 0 without blocks */
    int block_columns;
};

/* Reads config.json's `quantization_config`, or the file that older checkpoints have for it. Refuses, by
 * name, what is not implemented. */
bool quantization_scheme_read(struct quantization_scheme *scheme, const struct checkpoint_source *source,
                              struct error *error);

/* Applies --quantization, unless the checkpoint contradicts it. */
bool quantization_scheme_request(struct quantization_scheme *scheme, enum quantization_method wanted,
                                 struct error *error);
