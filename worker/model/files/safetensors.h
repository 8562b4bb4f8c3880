/* A safetensors file: 8 bytes of header length, a JSON header, the tensors' bytes. */
#pragma once

#include "model/files/stored_tensor.h"

/* Fills a zeroed `list`, which the caller frees, on failure too. Its tensors point into `bytes`, in order. */
bool safetensors_read(struct stored_list *list, const char *bytes, size_t size, struct error *error);
