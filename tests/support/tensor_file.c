#include "tests/support/tensor_file.h"

#include <jansson.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "tests/support/tiny_model.h"

char *tensor_file_folder(void) {
    char *directory = memory_copy_text("/tmp/sluice-tensors-XXXXXX");
    if (!mkdtemp(directory)) {
        abort();
    }
    return directory;
}

static json_t *append_tensor(struct buffer *data, const struct written_tensor *tensor) {
    json_t *shape = json_array();
    size_t size = stored_type_bytes(tensor->type);
    for (int axis = 0; axis < 2 && tensor->shape[axis] > 0; axis++) {
        json_array_append_new(shape, json_integer(tensor->shape[axis]));
        size *= tensor->shape[axis];
    }
    json_int_t start = (json_int_t)data->length;
    char *bytes = memset(buffer_extend(data, size), 0, size);
    if (tensor->data) {
        memcpy(bytes, tensor->data, size);
    }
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
    /* An odd length, so that no tensor is aligned. */
    uint64_t length = strlen(text) | 1;
    struct buffer file = {0};
    buffer_append(&file, &length, sizeof length);
    buffer_format(&file, "%-*s", (int)length, text);
    buffer_append(&file, buffer_text(&data), data.length);
    tiny_model_put_file(directory, name, file.data, file.length);
    buffer_free(&file);
    buffer_free(&data);
    free(text);
    json_decref(header);
}

void tensor_file_write_json(const char *directory, const char *name, const char *text) {
    char *json = memory_copy_text(text);
    for (char *quote = json; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    tiny_model_put_file(directory, name, json, strlen(json));
    free(json);
}
