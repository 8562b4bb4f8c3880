/* One safetensors file, mapped into memory: 8 bytes of header length, a JSON header, the tensors' bytes. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "kernels/backend.h"

enum {
    MAX_RANK = 8
};

struct stored_tensor {
    const char *name;
    enum dtype dtype;
    int rank;
    int shape[MAX_RANK];
    size_t offset; /* from the end of the header */
    size_t size;   /* in bytes */
    const char *data;
};

struct safetensors {
    struct stored_tensor *tensors; /* in the file's order; they tile its data exactly */
    size_t tensor_count;
    json_t *header;
    char *mapping;
    size_t mapping_size;
};

/* Fills a zeroed `file`, which the caller closes, on failure too. */
bool safetensors_open(struct safetensors *file, const char *path, struct error *error);
void safetensors_close(struct safetensors *file);

/* Hints that the tensor is about to be read, and that it has been: its pages then leave the process. */
void safetensors_prefetch(const struct stored_tensor *tensor);
void safetensors_release(const struct stored_tensor *tensor);
