/* Files of weights. An input is tried as each kind of file, and as a safetensors header and its data. */
#include <endian.h>

#include "model/files/stored_tensor.h"
#include "tests/fuzz/harness.h"

typedef bool file_reader(struct stored_list *list, const char *bytes, size_t size, struct error *error);

static void check_tensor(const struct stored_tensor *tensor, const char *bytes, size_t size) {
    harness_check_text(tensor->name, strlen(tensor->name));
    size_t expected_size = stored_type_bytes(tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++) {
        assert(tensor->shape[axis] >= 0);
        expected_size *= tensor->shape[axis];
    }
    assert(tensor->size == expected_size);
    if (!tensor->copy && tensor->size > 0) {
        assert(tensor->size <= size && (size_t)(tensor->data - bytes) <= size - tensor->size);
    }
}

static void check_file(file_reader *read, const char *bytes, size_t size) {
    struct stored_list list = {0};
    struct error error;
    if (read(&list, bytes, size, &error)) {
        for (size_t i = 0; i < list.count; i++) {
            check_tensor(&list.tensors[i], bytes, size);
        }
    } else {
        harness_check_error(&error, ERROR_SETUP);
    }
    stored_list_free(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    check_file(pytorch_read, (const char *)data, size);
    check_file(safetensors_read, (const char *)data, size);

    struct part parts[2];
    harness_split(parts, COUNT_OF(parts), data, size);
    uint64_t header_length = htole64(parts[0].length);
    size_t file_size = sizeof header_length + parts[0].length + parts[1].length;
    char *file = memory_new(file_size, 1);
    char *end = mempcpy(file, &header_length, sizeof header_length);
    end = mempcpy(end, parts[0].data, parts[0].length);
    memcpy(end, parts[1].data, parts[1].length);
    check_file(safetensors_read, file, file_size);
    free(file);
    return 0;
}
