#include "model/shards.h"

#include <fnmatch.h>
#include <string.h>

#include "base/map.h"
#include "base/memory.h"
#include "model/files/gguf_tensors.h"

static const char *const STEM_ENDINGS[] = {".safetensors", ".bin"};

struct shard {
    struct stored_list list;
    struct mapped_file mapping; /* zero for a GGUF source, which has its own */
    size_t taken_count;         /* its tensors before this one are all taken */
};

/* A slice of another tensor, whose bytes it shares. */
struct slice {
    struct slice *next;
    struct stored_tensor tensor;
};

struct shards {
    struct slice *slices;
    const struct slice *unseen_slices; /* by shards_left_over; the rest are all taken */
    const struct gguf_source *gguf;    /* or NULL */
    struct shard *files;
    size_t file_count;
    struct map untaken; /* from name to stored_tensor */
};

static bool read_file(struct shard *file, const struct checkpoint_source *source, const char *name,
                      struct error *error) {
    char *path = source->ops->locate(source, name);
    const struct file_start *start = source->starts ? map_get(source->starts, name, strlen(name)) : NULL;
    bool mapped =
        start ? mapped_file_of_start(&file->mapping, path,
                                     (struct byte_range){buffer_text(&start->bytes), start->bytes.length},
                                     start->size, error)
              : mapped_file_open(&file->mapping, path, error);
    struct byte_range bytes = file->mapping.bytes;
    bool is_pytorch = fnmatch("*.bin", name, 0) == 0;
    return mapped &&
           (is_pytorch ? pytorch_read : safetensors_read)(&file->list, bytes.data, bytes.size, error);
}

static bool index_tensors(struct shards *shards, const struct stored_list *list, struct error *error) {
    for (size_t i = 0; i < list->count; i++) {
        const char *name = list->tensors[i].name;
        if (shards_peek(shards, name)) {
            return error_set(error, ERROR_SETUP,
                             "tensor %.200s is in another shard too; use the shards of one checkpoint", name);
        }
        map_put(&shards->untaken, name, strlen(name), &list->tensors[i]);
    }
    return true;
}

static bool add_file(struct shards *shards, const struct checkpoint_source *source, const char *name,
                     struct error *error) {
    struct shard *file = &shards->files[shards->file_count++];
    return (read_file(file, source, name, error) && index_tensors(shards, &file->list, error)) ||
           error_prefix(error, "%s", file->mapping.path);
}

/* Takes `names`, whose keys are the files. */
static struct shards *open_files(const struct checkpoint_source *source, json_t *names, struct error *error) {
    struct shards *shards = memory_new(1, sizeof *shards);
    shards->files = memory_new(json_object_size(names), sizeof *shards->files);
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach (names, name, unused) {
        if (!add_file(shards, source, name, error)) {
            shards_close(shards);
            shards = NULL;
            break;
        }
    }
    json_decref(names);
    return shards;
}

static struct shards *open_gguf(const struct gguf_source *source, struct error *error) {
    struct shards *shards = memory_new(1, sizeof *shards);
    *shards = (struct shards){.gguf = source, .files = memory_new(1, sizeof *shards->files), .file_count = 1};
    if (!gguf_tensors_read(&shards->files->list, source, error) ||
        !index_tensors(shards, &shards->files->list, error)) {
        error_prefix(error, "%s", source->base.path);
        shards_close(shards);
        return NULL;
    }
    return shards;
}

struct shards *shards_open(const struct checkpoint_source *source, struct error *error) {
    if (gguf_source_of(source)) {
        return open_gguf(gguf_source_of(source), error);
    }
    json_t *names = source->ops->list_weights(source, error);
    return names ? open_files(source, names, error) : NULL;
}

static json_t *find_stem(const struct checkpoint_source *source, const char *stem) {
    json_t *names = NULL;
    for (size_t i = 0; !names && i < COUNT_OF(STEM_ENDINGS); i++) {
        char *name = memory_format("%s%s", stem, STEM_ENDINGS[i]);
        names = source->ops->has(source, name) ? json_pack("{sb}", name, true) : NULL;
        free(name);
    }
    return names;
}

bool shards_has_stem(const struct checkpoint_source *source, const char *stem) {
    json_t *names = find_stem(source, stem);
    bool found = names != NULL;
    json_decref(names);
    return found;
}

struct shards *shards_open_stem(const struct checkpoint_source *source, const char *stem,
                                struct error *error) {
    json_t *names = find_stem(source, stem);
    if (!names) {
        error_set(error, ERROR_SETUP, "%s has no %s.safetensors or %s.bin", source->path, stem, stem);
        return NULL;
    }
    return open_files(source, names, error);
}

void shards_close(struct shards *shards) {
    if (!shards) {
        return;
    }
    for (size_t i = 0; i < shards->file_count; i++) {
        struct shard *file = &shards->files[i];
        stored_list_free(&file->list);
        mapped_file_close(&file->mapping);
    }
    for (struct slice *slice = shards->slices; slice; slice = shards->slices) {
        shards->slices = slice->next;
        free(slice->tensor.name);
        free(slice);
    }
    map_free(&shards->untaken, NULL);
    free(shards->files);
    free(shards);
}

bool shards_check_unchanged(const struct shards *shards, struct error *error) {
    size_t count = shards->gguf ? (size_t)shards->gguf->file_count : shards->file_count;
    for (size_t i = 0; i < count; i++) {
        const struct mapped_file *file = shards->gguf ? &shards->gguf->files[i] : &shards->files[i].mapping;
        if (mapped_file_was_written_to(file)) {
            return error_set(error, ERROR_SETUP,
                             "%s was written to while the worker read it; start the worker again",
                             file->path);
        }
    }
    return true;
}

const struct stored_tensor *shards_take(struct shards *shards, const char *name) {
    return map_remove(&shards->untaken, name, strlen(name));
}

const struct stored_tensor *shards_peek(const struct shards *shards, const char *name) {
    return map_get(&shards->untaken, name, strlen(name));
}

bool shards_split(struct shards *shards, const struct stored_tensor *stack, const char *before,
                  const char *after, struct error *error) {
    shards_take(shards, stack->name);
    for (int i = stack->shape[0] - 1; i >= 0; i--) {
        struct slice slice = {shards->slices, *stack};
        slice.tensor.name = memory_format("%s%d%s", before, i, after);
        slice.tensor.rank--;
        memcpy(slice.tensor.shape, stack->shape + 1, slice.tensor.rank * sizeof *stack->shape);
        slice.tensor.size /= stack->shape[0];
        slice.tensor.data += i * slice.tensor.size;
        shards->unseen_slices = shards->slices = memory_copy(&slice, sizeof slice);
        if (!index_tensors(shards, &(struct stored_list){&shards->slices->tensor, 1}, error)) {
            return false;
        }
    }
    return true;
}

bool shards_rename(struct shards *shards, const char *start, const char *new_start, struct error *error) {
    for (struct shard *file = shards->files; file < shards->files + shards->file_count; file++) {
        for (size_t i = 0; i < file->list.count; i++) {
            struct stored_tensor *tensor = &file->list.tensors[i];
            char *name = tensor->name;
            if (strncmp(name, start, strlen(start)) != 0 || !shards_take(shards, name)) {
                continue;
            }
            tensor->name = memory_format("%s%s", new_start, name + strlen(start));
            free(name);
            if (!index_tensors(shards, &(struct stored_list){tensor, 1}, error)) {
                return false;
            }
        }
    }
    return true;
}

const char *shards_left_over(struct shards *shards) {
    for (; shards->unseen_slices; shards->unseen_slices = shards->unseen_slices->next) {
        if (shards_peek(shards, shards->unseen_slices->tensor.name)) {
            return shards->unseen_slices->tensor.name;
        }
    }
    for (struct shard *file = shards->files; file < shards->files + shards->file_count; file++) {
        for (; file->taken_count < file->list.count; file->taken_count++) {
            const char *name = file->list.tensors[file->taken_count].name;
            if (shards_peek(shards, name)) {
                return name;
            }
        }
    }
    return NULL;
}
