#include "model/shards.h"

#include <string.h>

#include "base/map.h"
#include "base/memory.h"
#include "hub/layout.h"

struct shards {
    struct safetensors *files;
    size_t file_count;
    struct map untaken; /* from name to stored_tensor */
};

static bool add_file(struct shards *shards, const char *path, struct error *error) {
    struct safetensors *file = &shards->files[shards->file_count++];
    if (!safetensors_open(file, path, error)) {
        return false;
    }
    for (size_t i = 0; i < file->tensor_count; i++) {
        const char *name = file->tensors[i].name;
        if (map_get(&shards->untaken, name, strlen(name))) {
            return error_set(error, ERROR_SETUP,
                             "%s: tensor %.200s is in another shard too; use the shards of one checkpoint",
                             path, name);
        }
        map_put(&shards->untaken, name, strlen(name), &file->tensors[i]);
    }
    return true;
}

struct shards *shards_open(const char *directory, struct error *error) {
    json_t *names = layout_weight_files(directory, error);
    if (!names) {
        return NULL;
    }
    struct shards *shards = memory_new(1, sizeof *shards);
    shards->files = memory_new(json_object_size(names), sizeof *shards->files);
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (names, name, unused) {
        char *path = memory_format("%s/%s", directory, name);
        bool added = add_file(shards, path, error);
        free(path);
        if (!added) {
            shards_close(shards);
            shards = NULL;
            break;
        }
    }
    json_decref(names);
    return shards;
}

void shards_close(struct shards *shards) {
    for (size_t i = 0; i < shards->file_count; i++) {
        safetensors_close(&shards->files[i]);
    }
    map_free(&shards->untaken, NULL);
    free(shards->files);
    free(shards);
}

const struct stored_tensor *shards_take(struct shards *shards, const char *name) {
    return map_remove(&shards->untaken, name, strlen(name));
}

const char *shards_left_over(const struct shards *shards) {
    for (size_t i = 0; i < shards->file_count; i++) {
        const struct safetensors *file = &shards->files[i];
        for (size_t j = 0; j < file->tensor_count; j++) {
            const char *name = file->tensors[j].name;
            if (map_get(&shards->untaken, name, strlen(name))) {
                return name;
            }
        }
    }
    return NULL;
}
