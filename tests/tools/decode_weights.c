/* Writes the f32 values that quantized weights stand for.
 *
 *     decode_weights FOLDER MODULE OUTPUTS INPUTS     a linear layer of a checkpoint
 *     decode_weights GGML_TYPE_NUMBER                 the blocks on standard input
 */
#include <stdio.h>

#include "base/memory.h"
#include "hub/directory_source.h"
#include "model/quantized/linear.h"

static void write_rows(const struct tensor *tensor) {
    float *values = memory_new(tensor->columns, sizeof *values);
    for (int row = 0; row < tensor->rows; row++) {
        tensor_read_row(values, tensor, row);
        fwrite(values, sizeof *values, tensor->columns, stdout);
    }
    free(values);
}

static bool decode_layer(const char *folder, const char *module, struct linear_shape shape,
                         struct error *error) {
    struct quantization_scheme scheme;
    struct linear linear;
    struct host_matrix matrix = {0};
    struct shards *shards = shards_open(DIRECTORY_SOURCE(folder), error);
    bool decoded = shards && quantization_scheme_read(&scheme, DIRECTORY_SOURCE(folder), error) &&
                   linear_take(&linear, shards, &scheme, module, shape, error) &&
                   linear_convert(&matrix, &linear, LINEAR_QUANTIZABLE, error);
    const char *left_over = decoded ? linear_left_over(shards, &scheme) : NULL;
    decoded = decoded && (!left_over || error_set(error, ERROR_SETUP, "tensor %s is left over", left_over));
    if (decoded) {
        write_rows(&matrix.tensor);
    }
    host_matrix_free(&matrix);
    shards_close(shards);
    return decoded;
}

static bool decode_blocks(uint32_t number, struct error *error) {
    char block[256];
    struct stored_tensor stored = {"input", .rank = 1, .data = block};
    if (!stored_type_of_ggml(&stored.type, number, error)) {
        return false;
    }
    stored.shape[0] = stored_type_block_size(stored.type);
    stored.size = stored_type_bytes(stored.type);
    struct tensor matrix;
    if (!stored_as_matrix(&matrix, &stored, error)) {
        return false;
    }
    while (fread(block, stored.size, 1, stdin) == 1) {
        write_rows(&matrix);
    }
    return true;
}

static int number_of(const char *text) {
    return (int)strtol(text, NULL, 10);
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 5) {
        fputs("see the start of tests/tools/decode_weights.c\n", stderr);
        return 2;
    }
    struct error error;
    if (argc == 2 ? decode_blocks(number_of(argv[1]), &error)
                  : decode_layer(argv[1], argv[2],
                                 (struct linear_shape){number_of(argv[3]), number_of(argv[4])}, &error)) {
        return 0;
    }
    fprintf(stderr, "%s\n", error.message);
    return 1;
}
