/* A checkpoint's tensors by name, whatever their files' format and however they are sharded. */
#pragma once

#include "hub/checkpoint_source.h"
#include "model/files/stored_tensor.h"

struct shards;

/* The model's own weights. A GGUF source outlives them. */
struct shards *shards_open(const struct checkpoint_source *source, struct error *error);

/* The one file STEM.safetensors, or else STEM.bin, such as "adapter_model" or "value_head". */
struct shards *shards_open_stem(const struct checkpoint_source *source, const char *stem,
                                struct error *error);
bool shards_has_stem(const struct checkpoint_source *source, const char *stem);

void shards_close(struct shards *shards); /* takes NULL */

/* Fails if a file has been written to since it was opened. Deleting or replacing one does no harm. */
bool shards_check_unchanged(const struct shards *shards, struct error *error);

/* NULL when there is no such tensor, or it has been taken. A tensor lives until shards_close. */
const struct stored_tensor *shards_take(struct shards *shards, const char *name);

/* The same, but the tensor stays untaken. */
const struct stored_tensor *shards_peek(const struct shards *shards, const char *name);

/* Takes `stack`, and adds each slice along its first axis, named `before`, its number and `after`. Fails if
 * such a name is in use. */
bool shards_split(struct shards *shards, const struct stored_tensor *stack, const char *before,
                  const char *after, struct error *error);

/* Replaces `start` in each untaken name that begins with it. Fails if the new name is in use. */
bool shards_rename(struct shards *shards, const char *start, const char *new_start, struct error *error);

/* The name of the first tensor that has not been taken, or NULL. Each search goes on from the last. */
const char *shards_left_over(struct shards *shards);
