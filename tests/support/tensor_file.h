/* Folders of hand-made tensors, for tests of what reads them. Any failure aborts. */
#pragma once

#include "model/files/stored.h"

struct written_tensor {
    const char *name;
    enum stored_type type;
    int shape[2];     /* an axis of 0 is left out */
    const void *data; /* NULL for zeros */
};

/* A new temporary folder, for tiny_model_remove. */
char *tensor_file_folder(void);

/* Writes safetensors. `tensors` ends in one without a name. */
void tensor_file_write(const char *directory, const char *name, const struct written_tensor *tensors);

/* Writes JSON that has ' for each ". */
void tensor_file_write_json(const char *directory, const char *name, const char *text);
