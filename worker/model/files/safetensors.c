/* A safetensors file: 8 bytes of header length, a JSON header, the tensors' bytes. */
#include <endian.h>
#include <string.h>

#include "base/memory.h"
#include "model/files/stored_tensor.h"
#include "model/setting.h"

enum {
    LENGTH_BYTES = sizeof(uint64_t),
    MAX_HEADER_BYTES = 16 << 20,
};

struct file {
    const char *bytes;
    size_t size;
    size_t data_start;
    json_t *header;
};

static bool report_truncated(const struct file *file, struct error *error) {
    return error_set(error, ERROR_SETUP, "it is truncated, at %zu bytes" FETCH_AGAIN, file->size);
}

static bool read_header(struct file *file, struct error *error) {
    if (file->size < LENGTH_BYTES) {
        return report_truncated(file, error);
    }
    uint64_t length = 0;
    memcpy(&length, file->bytes, sizeof length);
    length = le64toh(length);
    if (length > MAX_HEADER_BYTES) {
        return error_set(error, ERROR_SETUP, "it does not start with a safetensors header of up to %d MiB%s",
                         MAX_HEADER_BYTES >> 20, FETCH_AGAIN);
    }
    if (length > file->size - LENGTH_BYTES) {
        return report_truncated(file, error);
    }
    file->data_start = LENGTH_BYTES + length;
    file->header = json_loadb(file->bytes + LENGTH_BYTES, length, JSON_REJECT_DUPLICATES, NULL);
    return json_is_object(file->header) ||
           error_set(error, ERROR_SETUP, "its header is not a JSON object of distinct names" FETCH_AGAIN);
}

static bool read_type(enum stored_type *type, const json_t *dtype, struct error *error) {
    for (*type = 0; *type < STORED_FIRST_BLOCKS; ++*type) {
        if (setting_is_text(dtype, stored_type_name(*type))) {
            return true;
        }
    }
    if (!dtype) {
        return error_set(error, ERROR_SETUP, "it has no dtype" FETCH_AGAIN);
    }
    return setting_refuse("dtype", dtype, "use a checkpoint whose floats are BF16, F16, F32 or F8_E4M3",
                          error);
}

/* Negative for anything but a count. */
static json_int_t count_at(const json_t *array, size_t index) {
    const json_t *value = json_array_get(array, index);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static bool read_shape(struct stored_tensor *tensor, const json_t *shape) {
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        if (!stored_add_axis(tensor, count_at(shape, axis))) {
            return false;
        }
    }
    return json_is_array(shape);
}

static bool read_place(struct stored_tensor *tensor, const struct file *file, const json_t *offsets,
                       struct error *error) {
    json_int_t start = count_at(offsets, 0);
    json_int_t end = count_at(offsets, 1);
    if (json_array_size(offsets) != 2 || start < 0 || end < start || (size_t)(end - start) != tensor->size) {
        return error_set(error, ERROR_SETUP, "its data_offsets do not match its shape" FETCH_AGAIN);
    }
    if ((size_t)end > file->size - file->data_start) {
        return report_truncated(file, error);
    }
    tensor->data = file->bytes + file->data_start + start;
    return true;
}

static bool read_entry(struct stored_list *list, const struct file *file, const char *name,
                       const json_t *entry, struct error *error) {
    enum stored_type type = 0;
    if (!read_type(&type, json_object_get(entry, "dtype"), error)) {
        return false;
    }
    struct stored_tensor *tensor = stored_list_add(list, name, strlen(name), type);
    if (!read_shape(tensor, json_object_get(entry, "shape"))) {
        return error_set(error, ERROR_SETUP, "its shape is not valid" FETCH_AGAIN);
    }
    return read_place(tensor, file, json_object_get(entry, "data_offsets"), error);
}

static bool read_entries(struct stored_list *list, const struct file *file, struct error *error) {
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (file->header, name, entry) {
        if (strcmp(name, "__metadata__") != 0 && !read_entry(list, file, name, entry, error)) {
            return error_prefix(error, "tensor %.200s", name);
        }
    }
    return true;
}

/* An empty tensor comes before the one that starts at the same place. */
static int compare_places(const void *left_item, const void *right_item) {
    const struct stored_tensor *left = left_item;
    const struct stored_tensor *right = right_item;
    if (left->data != right->data) {
        return left->data < right->data ? -1 : 1;
    }
    return (left->size > right->size) - (left->size < right->size);
}

static bool check_tiling(struct stored_list *list, const struct file *file, struct error *error) {
    if (list->count > 0) {
        qsort(list->tensors, list->count, sizeof *list->tensors, compare_places);
    }
    size_t used = file->data_start;
    for (size_t i = 0; i < list->count; i++) {
        const struct stored_tensor *tensor = &list->tensors[i];
        if (tensor->data != file->bytes + used) {
            return error_set(error, ERROR_SETUP,
                             "tensor %.200s overlaps another or follows a gap" FETCH_AGAIN, tensor->name);
        }
        used += tensor->size;
    }
    return used == file->size ||
           error_set(error, ERROR_SETUP, "%zu bytes follow its last tensor" FETCH_AGAIN, file->size - used);
}

bool safetensors_read(struct stored_list *list, const char *bytes, size_t size, struct error *error) {
    struct file file = {bytes, size};
    bool valid =
        read_header(&file, error) && read_entries(list, &file, error) && check_tiling(list, &file, error);
    json_decref(file.header);
    return valid;
}
