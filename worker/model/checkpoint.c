#include "model/checkpoint.h"

#include <string.h>

#include "base/map.h"
#include "base/memory.h"
#include "hub/layout.h"

struct checkpoint {
    struct safetensors *files;
    size_t file_count;
    struct map untaken; /* from name to stored_tensor */
};

static bool add_file(struct checkpoint *checkpoint, const char *path, struct error *error) {
    struct safetensors *file = &checkpoint->files[checkpoint->file_count++];
    if (!safetensors_open(file, path, error)) {
        return false;
    }
    for (size_t i = 0; i < file->tensor_count; i++) {
        const char *name = file->tensors[i].name;
        if (map_get(&checkpoint->untaken, name, strlen(name))) {
            return error_set(error, ERROR_SETUP,
                             "%s: tensor %.200s is in another shard too; use the shards of one checkpoint",
                             path, name);
        }
        map_put(&checkpoint->untaken, name, strlen(name), &file->tensors[i]);
    }
    return true;
}

struct checkpoint *checkpoint_open(const char *directory, struct error *error) {
    json_t *names = layout_weight_files(directory, error);
    if (!names) {
        return NULL;
    }
    struct checkpoint *checkpoint = memory_new(1, sizeof *checkpoint);
    checkpoint->files = memory_new(json_object_size(names), sizeof *checkpoint->files);
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (names, name, unused) {
        char *path = memory_format("%s/%s", directory, name);
        bool added = add_file(checkpoint, path, error);
        free(path);
        if (!added) {
            checkpoint_close(checkpoint);
            checkpoint = NULL;
            break;
        }
    }
    json_decref(names);
    return checkpoint;
}

void checkpoint_close(struct checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        safetensors_close(&checkpoint->files[i]);
    }
    map_free(&checkpoint->untaken, NULL);
    free(checkpoint->files);
    free(checkpoint);
}

const struct stored_tensor *checkpoint_take(struct checkpoint *checkpoint, const char *name) {
    return map_remove(&checkpoint->untaken, name, strlen(name));
}

const char *checkpoint_left_over(const struct checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        const struct safetensors *file = &checkpoint->files[i];
        for (size_t j = 0; j < file->tensor_count; j++) {
            const char *name = file->tensors[j].name;
            if (map_get(&checkpoint->untaken, name, strlen(name))) {
                return name;
            }
        }
    }
    return NULL;
}
