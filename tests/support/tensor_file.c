#include "tests/support/tensor_file.h"

#include <jansson.h>
#include <string.h>

#include "base/memory.h"
#include "tests/support/job_text.h"

static void append_or_zeros(struct buffer *out, const void *data, size_t size) {
    char *bytes = memset(buffer_extend(out, size), 0, size);
    if (data) {
        memcpy(bytes, data, size);
    }
}

struct buffer tensor_file_bytes(const char *header, const void *data, size_t size) {
    char *text = job_text(header);
    /* An odd length, so that a reader that assumes alignment is caught. */
    uint64_t length = strlen(text) | 1;
    struct buffer file = {0};
    buffer_append(&file, &length, sizeof length);
    buffer_format(&file, "%-*s", (int)length, text);
    append_or_zeros(&file, data, size);
    free(text);
    return file;
}

void tensor_file_put(const char *directory, const char *name, const char *header, const void *data,
                     size_t size) {
    struct buffer file = tensor_file_bytes(header, data, size);
    folder_put(directory, name, file.data, file.length);
    buffer_free(&file);
}

static json_t *append_tensor(struct buffer *data, const struct written_tensor *tensor) {
    json_t *shape = json_array();
    size_t size = stored_type_bytes(tensor->type);
    for (int axis = 0; axis < 2 && tensor->shape[axis] > 0; axis++) {
        json_array_append_new(shape, json_integer(tensor->shape[axis]));
        size *= tensor->shape[axis];
    }
    json_int_t start = (json_int_t)data->length;
    append_or_zeros(data, tensor->data, size);
    return json_pack("{ss so s[II]}", "dtype", stored_type_name(tensor->type), "shape", shape, "data_offsets",
                     start, (json_int_t)data->length);
}

void tensor_file_write(const char *directory, const char *name, const struct written_tensor *tensors) {
    struct buffer data = {0};
    json_t *header = json_object();
    for (const struct written_tensor *tensor = tensors; tensor->name; tensor++) {
        json_object_set_new(header, tensor->name, append_tensor(&data, tensor));
    }
    char *text = json_dumps(header, 0);
    tensor_file_put(directory, name, text, data.data, data.length);
    buffer_free(&data);
    free(text);
    json_decref(header);
}
