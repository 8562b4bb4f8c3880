#include "model/shards.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/map.h"
#include "base/memory.h"

static const char *const STEM_ENDINGS[] = {".safetensors", ".bin"};

struct shard {
    struct stored_list list;
    char *path;
    struct stat status; /* when it was opened */
    char *bytes;        /* mapped */
    size_t taken_count; /* its tensors before this one are all taken */
};

/* A slice of another tensor, whose bytes it shares. */
struct slice {
    struct slice *next;
    struct stored_tensor tensor;
};

struct shards {
    struct slice *slices;
    const struct slice *unseen_slices; /* by shards_left_over; the rest are all taken */
    struct shard *files;
    size_t file_count;
    struct map untaken; /* from name to stored_tensor */
};

static bool map_descriptor(struct shard *file, int descriptor, struct error *error) {
    if (fstat(descriptor, &file->status) != 0 || !S_ISREG(file->status.st_mode)) {
        return error_set(error, ERROR_SETUP, "it is not a regular file");
    }
    if (file->status.st_size == 0) {
        return error_set(error, ERROR_SETUP, "it is truncated, at 0 bytes" FETCH_AGAIN);
    }
    void *mapping = mmap(NULL, file->status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED) {
        return error_set(error, ERROR_SETUP, "cannot map it: %s", strerror(errno));
    }
    file->bytes = mapping;
    return true;
}

static bool map_file(struct shard *file, struct error *error) {
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return error_set(error, ERROR_SETUP, "%s" FETCH_AGAIN, strerror(errno));
    }
    bool mapped = map_descriptor(file, descriptor, error);
    close(descriptor);
    return mapped;
}

static bool read_tensors(struct shard *file, struct error *error) {
    size_t size = file->status.st_size;
    bool is_pytorch = fnmatch("*.bin", file->path, 0) == 0;
    return file_check_downloaded(file->bytes, size, error) &&
           (is_pytorch ? pytorch_read : safetensors_read)(&file->list, file->bytes, size, error);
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
    file->path = source->ops->locate(source, name);
    return (map_file(file, error) && read_tensors(file, error) &&
            index_tensors(shards, &file->list, error)) ||
           error_prefix(error, "%s", file->path);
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

struct shards *shards_open(const struct checkpoint_source *source, struct error *error) {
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
        free(file->path);
        if (file->bytes) {
            munmap(file->bytes, file->status.st_size);
        }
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

static bool was_written_to(const struct shard *file) {
    const struct stat *then = &file->status;
    struct stat now;
    bool is_same_file =
        stat(file->path, &now) == 0 && now.st_dev == then->st_dev && now.st_ino == then->st_ino;
    return is_same_file && (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
                            now.st_mtim.tv_nsec != then->st_mtim.tv_nsec);
}

bool shards_check_unchanged(const struct shards *shards, struct error *error) {
    for (const struct shard *file = shards->files; file < shards->files + shards->file_count; file++) {
        if (was_written_to(file)) {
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
