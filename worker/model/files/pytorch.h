/* A state dict as torch.save writes it: a zip file with a pickle and a file for each storage, or, in the
 * older form, five pickles and then the storages. Safe on any bytes. */
#pragma once

#include "model/files/stored_tensor.h"

/* Fills a zeroed `list`, which the caller frees, on failure too. Its tensors point into `bytes`, and may
 * overlap; one whose strides are not row-major is copied. */
bool pytorch_read(struct stored_list *list, const char *bytes, size_t size, struct error *error);
