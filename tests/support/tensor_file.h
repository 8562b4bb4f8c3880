/* Safetensors files, for tests of what reads them. Any failure aborts. */
#pragma once

#include "base/buffer.h"
#include "model/files/stored_tensor.h"
#include "tests/support/folder.h"

struct written_tensor {
    const char *name;
    enum stored_type type;
    int shape[2];     /* an axis of 0 is left out */
    const void *data; /* NULL for zeros */
};

/* `tensors` ends in one without a name. */
void tensor_file_write(const char *directory, const char *name, const struct written_tensor *tensors);

/* A file with any header, sound or not, which may have ' for each ". With NULL `data`, its bytes are zeros.
 */
struct buffer tensor_file_bytes(const char *header, const void *data, size_t size);
void tensor_file_put(const char *directory, const char *name, const char *header, const void *data,
                     size_t size);
