/* A folder's tensors by name, however they are sharded. */
#pragma once

#include "model/safetensors.h"

struct checkpoint;

struct checkpoint *checkpoint_open(const char *directory, struct error *error);
void checkpoint_close(struct checkpoint *checkpoint);

/* NULL when there is no such tensor, or it has been taken. A tensor lives until checkpoint_close. */
const struct stored_tensor *checkpoint_take(struct checkpoint *checkpoint, const char *name);

/* The name of a tensor that has not been taken, or NULL. */
const char *checkpoint_left_over(const struct checkpoint *checkpoint);
