/* A folder's tensors by name, however they are sharded. */
#pragma once

#include "model/safetensors.h"

struct shards;

struct shards *shards_open(const char *directory, struct error *error);
void shards_close(struct shards *shards);

/* NULL when there is no such tensor, or it has been taken. A tensor lives until shards_close. */
const struct stored_tensor *shards_take(struct shards *shards, const char *name);

/* The name of a tensor that has not been taken, or NULL. */
const char *shards_left_over(const struct shards *shards);
