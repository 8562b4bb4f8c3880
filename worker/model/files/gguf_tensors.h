/* A GGUF file's tensors, with the names and the values that transformers has. They keep their block types. */
#pragma once

#include "hub/gguf/gguf_source.h"
#include "model/files/stored_tensor.h"

/* Fills a zeroed `list`, which the caller frees, on failure too. Its tensors point into the source's files,
 * unless their values or the order of their rows had to be restored. */
bool gguf_tensors_read(struct stored_list *list, const struct gguf_source *source, struct error *error);

/* Refuses an unknown name or type, from the headers alone. */
bool gguf_tensors_check(const struct gguf_source *source, struct error *error);
