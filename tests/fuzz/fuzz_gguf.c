/* A GGUF file: its header, and the config, the tokenizer and the tensors that are made of it. */
#include "model/check.h"
#include "model/files/gguf_tensors.h"
#include "tests/fuzz/harness.h"
#include "tokenizer/tokenizer.h"

static void check_tensors(const struct gguf_source *source, struct byte_range file) {
    struct stored_list list = {0};
    struct error error;
    if (!gguf_tensors_read(&list, source, &error)) {
        harness_check_error(&error, ERROR_SETUP);
    }
    for (size_t i = 0; i < list.count; i++) {
        const struct stored_tensor *tensor = &list.tensors[i];
        harness_check_text(tensor->name, strlen(tensor->name));
        size_t elements = 1;
        for (int axis = 0; axis < tensor->rank; axis++) {
            elements *= tensor->shape[axis];
        }
        assert(tensor->size ==
               elements / stored_type_block_size(tensor->type) * stored_type_bytes(tensor->type));
        assert(tensor->copy ||
               (tensor->size <= file.size && (size_t)(tensor->data - file.data) <= file.size - tensor->size));
    }
    stored_list_free(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const struct byte_range file = {(const char *)data, size};
    struct error error;
    struct checkpoint_source *source = gguf_source_of_starts("model.gguf", &file, 1, &error);
    if (!source) {
        harness_check_error(&error, ERROR_SETUP);
        return 0;
    }
    if (!model_check(source, &error)) {
        harness_check_error(&error, ERROR_SETUP);
    }
    struct tokenizer *tokenizer = tokenizer_load(source, &error);
    if (!tokenizer) {
        harness_check_error(&error, ERROR_SETUP);
    }
    tokenizer_free(tokenizer);
    json_decref(source->ops->read_json(source, FILE_GENERATION_CONFIG, 0, &error));
    check_tensors(gguf_source_of(source), file);
    source->ops->close(source);
    return 0;
}
