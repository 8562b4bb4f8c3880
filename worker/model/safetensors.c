#include "model/safetensors.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "model/setting.h"

enum {
    LENGTH_BYTES = sizeof(uint64_t),
    MAX_HEADER_BYTES = 16 << 20,
};

#define FETCH_AGAIN "; download or copy the file again"

static const char LFS_POINTER_START[] = "version https://git-lfs";

static const struct {
    const char *name;
    enum dtype dtype;
    size_t bytes;
} DTYPES[] = {
    {"F32", DTYPE_F32, 4},
    {"F16", DTYPE_F16, 2},
    {"BF16", DTYPE_BF16, 2},
};

static bool map_descriptor(struct safetensors *file, int descriptor, struct error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        return error_set(error, ERROR_SETUP, "it is not a regular file");
    }
    if (status.st_size < LENGTH_BYTES) {
        return error_set(error, ERROR_SETUP, "it is truncated, at %jd bytes" FETCH_AGAIN,
                         (intmax_t)status.st_size);
    }
    void *mapping = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED) {
        return error_set(error, ERROR_SETUP, "cannot map it: %s", strerror(errno));
    }
    file->mapping = mapping;
    file->mapping_size = status.st_size;
    return true;
}

static bool map_file(struct safetensors *file, const char *path, struct error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        return error_set(error, ERROR_SETUP, "%s" FETCH_AGAIN, strerror(errno));
    }
    bool mapped = map_descriptor(file, descriptor, error);
    close(descriptor);
    return mapped;
}

/* Also finds where the tensors' bytes start. */
static bool read_header(struct safetensors *file, size_t *data_start, struct error *error) {
    size_t pointer_length = strlen(LFS_POINTER_START);
    if (file->mapping_size >= pointer_length &&
        memcmp(file->mapping, LFS_POINTER_START, pointer_length) == 0) {
        return error_set(error, ERROR_SETUP,
                         "it is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
    }
    uint64_t length = 0;
    memcpy(&length, file->mapping, sizeof length);
    length = le64toh(length);
    if (length > MAX_HEADER_BYTES) {
        return error_set(error, ERROR_SETUP, "it does not start with a safetensors header of up to %d MiB%s",
                         MAX_HEADER_BYTES >> 20, FETCH_AGAIN);
    }
    if (length > file->mapping_size - LENGTH_BYTES) {
        return error_set(error, ERROR_SETUP, "it is truncated, within its header" FETCH_AGAIN);
    }
    *data_start = LENGTH_BYTES + length;
    file->header = json_loadb(file->mapping + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, NULL);
    return json_is_object(file->header) ||
           error_set(error, ERROR_SETUP, "its header is not a JSON object of distinct names" FETCH_AGAIN);
}

/* Leaves the size of one element in `size`. */
static bool read_dtype(struct stored_tensor *tensor, const json_t *dtype, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(DTYPES); i++) {
        if (setting_is_text(dtype, DTYPES[i].name)) {
            tensor->dtype = DTYPES[i].dtype;
            tensor->size = DTYPES[i].bytes;
            return true;
        }
    }
    if (!dtype) {
        return error_set(error, ERROR_SETUP, "it has no dtype" FETCH_AGAIN);
    }
    return setting_refuse("dtype", dtype, "use a BF16, F16 or F32 checkpoint", error);
}

static bool is_count(const json_t *value) {
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool read_shape(struct stored_tensor *tensor, const json_t *shape) {
    if (!json_is_array(shape) || json_array_size(shape) > MAX_RANK) {
        return false;
    }
    tensor->rank = (int)json_array_size(shape);
    for (int axis = 0; axis < tensor->rank; axis++) {
        const json_t *value = json_array_get(shape, axis);
        json_int_t length = json_integer_value(value);
        if (!is_count(value) || length > INT_MAX ||
            __builtin_mul_overflow(tensor->size, length, &tensor->size)) {
            return false;
        }
        tensor->shape[axis] = (int)length;
    }
    return true;
}

static bool read_offsets(struct stored_tensor *tensor, const json_t *offsets) {
    const json_t *start = json_array_get(offsets, 0);
    const json_t *end = json_array_get(offsets, 1);
    if (json_array_size(offsets) != 2 || !is_count(start) || !is_count(end)) {
        return false;
    }
    tensor->offset = json_integer_value(start);
    json_int_t size = json_integer_value(end) - json_integer_value(start);
    return size >= 0 && (size_t)size == tensor->size;
}

static bool read_entry(struct stored_tensor *tensor, const json_t *entry, struct error *error) {
    if (!read_dtype(tensor, json_object_get(entry, "dtype"), error)) {
        return false;
    }
    if (!read_shape(tensor, json_object_get(entry, "shape"))) {
        return error_set(error, ERROR_SETUP, "its shape is not valid" FETCH_AGAIN);
    }
    return read_offsets(tensor, json_object_get(entry, "data_offsets")) ||
           error_set(error, ERROR_SETUP, "its data_offsets do not match its shape" FETCH_AGAIN);
}

static bool read_entries(struct safetensors *file, struct error *error) {
    file->tensors = memory_new(json_object_size(file->header), sizeof *file->tensors);
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (file->header, name, entry) {
        if (strcmp(name, "__metadata__") == 0) {
            continue;
        }
        struct stored_tensor *tensor = &file->tensors[file->tensor_count++];
        tensor->name = name;
        if (!read_entry(tensor, entry, error)) {
            return error_prefix(error, "tensor %.200s", name);
        }
    }
    return true;
}

/* An empty tensor comes before the one that starts at the same place. */
static int compare_places(const void *left_item, const void *right_item) {
    const struct stored_tensor *left = left_item;
    const struct stored_tensor *right = right_item;
    if (left->offset != right->offset) {
        return left->offset < right->offset ? -1 : 1;
    }
    return (left->size > right->size) - (left->size < right->size);
}

static bool place_tensors(struct safetensors *file, size_t data_start, struct error *error) {
    qsort(file->tensors, file->tensor_count, sizeof *file->tensors, compare_places);
    size_t available = file->mapping_size - data_start;
    size_t used = 0;
    for (size_t i = 0; i < file->tensor_count; i++) {
        struct stored_tensor *tensor = &file->tensors[i];
        if (tensor->offset != used) {
            return error_set(error, ERROR_SETUP,
                             "tensor %.200s overlaps another or follows a gap" FETCH_AGAIN, tensor->name);
        }
        if (tensor->size > available - used) {
            return error_set(error, ERROR_SETUP, "it is truncated, at %zu bytes" FETCH_AGAIN,
                             file->mapping_size);
        }
        tensor->data = file->mapping + data_start + used;
        used += tensor->size;
    }
    return used == available ||
           error_set(error, ERROR_SETUP, "%zu bytes follow its last tensor" FETCH_AGAIN, available - used);
}

bool safetensors_open(struct safetensors *file, const char *path, struct error *error) {
    size_t data_start = 0;
    bool valid = map_file(file, path, error) && read_header(file, &data_start, error) &&
                 read_entries(file, error) && place_tensors(file, data_start, error);
    return valid || error_prefix(error, "%s", path);
}

void safetensors_close(struct safetensors *file) {
    if (file->mapping) {
        munmap(file->mapping, file->mapping_size);
    }
    json_decref(file->header);
    free(file->tensors);
}

/* A page shared with a neighbour is simply read again. */
static void advise(const struct stored_tensor *tensor, int advice) {
    size_t into_page = (uintptr_t)tensor->data % sysconf(_SC_PAGESIZE);
    madvise((void *)(tensor->data - into_page), into_page + tensor->size, advice);
}

void safetensors_prefetch(const struct stored_tensor *tensor) {
    advise(tensor, MADV_POPULATE_READ);
}

void safetensors_release(const struct stored_tensor *tensor) {
    advise(tensor, MADV_DONTNEED);
}
