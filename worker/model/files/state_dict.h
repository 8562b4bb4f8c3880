/* What the pickle of a state dict means: each tensor is a view of a storage, whose bytes lie elsewhere. */
#pragma once

#include "base/map.h"
#include "model/files/pickle.h"
#include "model/files/stored_tensor.h"

struct storage {
    enum stored_type type;
    size_t size;      /* in bytes */
    const char *data; /* NULL until the file's reader has found it */
};

struct state_dict {
    const struct pickle_value *root;
    struct map storages; /* from key to struct storage; the caller frees the map and its values */
};

/* Whether a state dict may have this name in its pickle. */
bool state_dict_knows(const char *name);

/* Enters every storage that the pickle refers to. */
bool state_dict_find_storages(struct state_dict *state, const struct pickle *pickle, struct error *error);

/* NULL if `key` is, or if no storage has it. */
struct storage *state_dict_storage(const struct state_dict *state, const struct pickle_value *key);

/* Adds the tensors to `list`. The size of their file bounds how much is copied. */
bool state_dict_list(struct stored_list *list, const struct state_dict *state, size_t file_size,
                     struct error *error);
