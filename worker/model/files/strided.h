/* A tensor as PyTorch keeps it: anywhere in a run of bytes, with any step along each axis. */
#pragma once

#include "model/files/stored_tensor.h"

struct strided {
    const char *bytes;
    size_t size;
    int64_t offset;            /* in elements; not checked yet */
    int64_t strides[MAX_AXES]; /* likewise */
};

/* Gives its data to a tensor that has its type and shape. A copy is taken out of `copy_budget`, in bytes: a
 * stride of 0 could otherwise make a tensor of any size from one element. */
bool strided_place(struct stored_tensor *tensor, const struct strided *view, size_t *copy_budget,
                   struct error *error);
