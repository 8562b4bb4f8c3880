#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "tests/support/matmul_case.h"

enum {
    TABLE_ROWS = 40,
    TABLE_COLUMNS = 72
};

static const struct matmul_shape SHAPES[] = {
    {1, 8, 1, EPILOGUE_STORE, false, {DTYPE_I8, INT8_GROUP}},
    {35, 200, 75, EPILOGUE_STORE, true, {DTYPE_I8, INT8_GROUP}},
    {17, 64, 88, EPILOGUE_SILU_GATE, false, {DTYPE_I8, INT8_GROUP}},
    {70, 2824, 8, EPILOGUE_ADD, false, {DTYPE_I8, INT8_GROUP}},
    {35, 200, 75, EPILOGUE_STORE, true, {DTYPE_FP8, 200}},
    {17, 320, 40, EPILOGUE_GELU_GATE, false, {DTYPE_FP8, 128}},
    {35, 96, 48, EPILOGUE_ADD, false, {DTYPE_FP8, 32}},
    {35, 200, 75, EPILOGUE_RELU, true, {DTYPE_U4, 200}},
    {17, 320, 40, EPILOGUE_SILU_GATE, false, {DTYPE_U4, 128}},
    {35, 104, 48, EPILOGUE_ADD, false, {DTYPE_U4, 32, true}},
};

struct table {
    struct backend_rig rig;
    struct weight *weight;
    struct activation *in;
    struct activation *out;
    bool has_blocks;
};

static void multiply(void *model, struct step *step) {
    const struct table *table = model;
    table->rig.ops->matmul(step, table->out, table->in, table->weight, NULL, EPILOGUE_STORE);
}

static void embed(void *model, struct step *step) {
    const struct table *table = model;
    table->rig.ops->embed(step, table->out, &(struct embedding){table->weight, 1});
}

/* A block's scale and offset are rounded on a GPU, and may cancel on either device. */
static double element_error(const struct table *table, const float *elements, int index) {
    double error = fabsf(elements[index]) * backend_rig_operand_error(&table->rig);
    if (!table->has_blocks) {
        return error;
    }
    int first = index - index % TABLE_COLUMNS % 32;
    double largest = 0;
    for (int i = first; i < MIN(first + 32, roundup(index + 1, TABLE_COLUMNS)); i++) {
        largest = fmax(largest, fabsf(elements[i]));
    }
    bool is_gpu = strcmp(table->rig.backend->medium, "GPU") == 0;
    return is_gpu ? error + 3 * largest * backend_rig_operand_error(&table->rig) : 1e-6 * largest;
}

/* A row of the identity loses nothing by being quantized, so each element is seen by itself. */
static void check_each_element(struct table *table, const float *elements) {
    struct backend_rig *rig = &table->rig;
    float identity[TABLE_COLUMNS][TABLE_COLUMNS] = {0};
    for (int i = 0; i < TABLE_COLUMNS; i++) {
        identity[i][i] = 1;
    }
    rig->ops->write(rig->backend, table->in, *identity, TABLE_COLUMNS);
    backend_rig_run_rows(rig, TABLE_COLUMNS, multiply, table);
    float *transposed = backend_rig_read(rig, table->out, TABLE_COLUMNS, TABLE_ROWS);
    for (int i = 0; i < TABLE_ROWS * TABLE_COLUMNS; i++) {
        assert_near(transposed[i % TABLE_COLUMNS * TABLE_ROWS + i / TABLE_COLUMNS], elements[i],
                    element_error(table, elements, i) + 0x1p-25);
    }
    free(transposed);
}

/* Otherwise a broken row would sample tokens as if it were sound. */
static void check_nan_stays_in_its_row(struct table *table) {
    struct backend_rig *rig = &table->rig;
    float in[2][TABLE_COLUMNS] = {{1, NAN, 1}};
    float out[2][TABLE_ROWS];
    rig->ops->write(rig->backend, table->in, *in, 2);
    backend_rig_run_rows(rig, 2, multiply, table);
    rig->ops->read(rig->backend, *out, table->out, 2);
    for (int i = 0; i < TABLE_ROWS; i++) {
        assert_true(isnan(out[0][i]));
        assert_near(out[1][i], 0, 0);
    }
}

static void check_embedding(struct table *table, const float *elements) {
    struct backend_rig *rig = &table->rig;
    int32_t tokens[TABLE_ROWS];
    int32_t blocks[TABLE_ROWS] = {0};
    for (int i = 0; i < TABLE_ROWS; i++) {
        tokens[i] = i;
    }
    struct span span = {.row_count = TABLE_ROWS};
    backend_rig_run(rig, &(struct batch){tokens, TABLE_ROWS, &span, 1, blocks, 1}, embed, table);
    float *rows = backend_rig_read(rig, table->out, TABLE_ROWS, TABLE_COLUMNS);
    for (int i = 0; i < TABLE_ROWS * TABLE_COLUMNS; i++) {
        assert_near(rows[i], elements[i], element_error(table, elements, i));
    }
    free(rows);
}

static uint64_t check_table(const struct subject *subject, struct matrix_type type, bool embeds) {
    struct table table = {backend_rig_open(subject, type.dtype),
                          .has_blocks = WEIGHT_FORMATS[type.dtype].layout != NULL};
    struct backend_rig *rig = &table.rig;
    struct random_matrix matrix = random_matrix_new(rig, type, TABLE_ROWS, TABLE_COLUMNS, 1);
    table.weight = random_matrix_load(rig, &matrix, WEIGHT_MATRIX, 1);
    backend_rig_reserve(rig, TABLE_COLUMNS, 1, TABLE_COLUMNS);
    table.in = backend_rig_activation(rig, EXTENT_ROWS, TABLE_COLUMNS, PRECISION_OPERAND);
    table.out = backend_rig_activation(rig, EXTENT_ROWS, embeds ? TABLE_COLUMNS : TABLE_ROWS, PRECISION_F32);
    if (embeds) {
        check_embedding(&table, matrix.values);
    } else {
        check_each_element(&table, matrix.values);
        check_nan_stays_in_its_row(&table);
    }
    random_matrix_free(&matrix);
    return backend_rig_close(rig);
}

uint64_t check_quantized_matmuls(const struct subject *subject) {
    static const struct matrix_type TYPES[] = {{DTYPE_I8, INT8_GROUP}, {DTYPE_FP8, 64}, {DTYPE_U4, 64, true}};
    uint64_t hash = matmul_cases_check(subject, SHAPES, COUNT_OF(SHAPES));
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        hash += check_table(subject, TYPES[i], false);
        hash += TYPES[i].dtype == DTYPE_U4 ? 0 : check_table(subject, TYPES[i], true);
    }
    return hash;
}

/* The largest codes meet the largest inputs, where narrow sums would overflow. And an outlier must leave the
 * small inputs of other runs their precision. */
static void check_extremes(const struct subject *subject, enum dtype dtype) {
    struct table table = {backend_rig_open(subject, dtype)};
    struct backend_rig *rig = &table.rig;
    const struct weight_format *format = &WEIGHT_FORMATS[dtype];
    static const uint8_t FILLINGS[] = {0xFF, 0x77, 0x80};
    enum {
        ROWS = COUNT_OF(FILLINGS),
        COLUMNS = 256
    };
    struct random_matrix matrix = random_matrix_new(rig, (struct matrix_type){dtype}, ROWS, COLUMNS, 1);
    for (int i = 0, blocks = COLUMNS / format->block_size; i < ROWS * blocks; i++) {
        uint8_t *block = (uint8_t *)matrix.tensor.data + (size_t)i * format->block_bytes;
        block_tame(memset(block, FILLINGS[i / blocks], format->block_bytes), dtype);
    }
    table.weight = random_matrix_load(rig, &matrix, WEIGHT_MATRIX, 1);
    backend_rig_reserve(rig, 2, 1, 2);
    table.in = backend_rig_activation(rig, EXTENT_ROWS, COLUMNS, PRECISION_OPERAND);
    table.out = backend_rig_activation(rig, EXTENT_ROWS, ROWS, PRECISION_F32);
    float in[2][COLUMNS] = {{0}, {0x1p13F}};
    for (int i = 0; i < COLUMNS; i++) {
        in[0][i] = 1;
        in[1][i] += i < INT8_GROUP ? 0 : 0x1p-7F;
    }
    float out[2][ROWS];
    rig->ops->write(rig->backend, table.in, *in, 2);
    backend_rig_run_rows(rig, 2, multiply, &table);
    rig->ops->read(rig->backend, *out, table.out, 2);
    for (int i = 0; i < 2 * ROWS; i++) {
        tensor_read_row(matrix.values, &matrix.tensor, i % ROWS);
        double sum = 0;
        double size = 0;
        for (int column = 0; column < COLUMNS; column++) {
            double product = (double)in[i / ROWS][column] * matrix.values[column];
            sum += product;
            size += fabs(product);
        }
        assert_near(out[i / ROWS][i % ROWS], sum, 1e-5 * size);
    }
    random_matrix_free(&matrix);
    backend_rig_close(rig);
}

uint64_t check_extreme_block_matmuls(const struct subject *subject) {
    for (enum dtype dtype = DTYPE_Q4_0; dtype < COUNT_OF(WEIGHT_FORMATS); dtype++) {
        check_extremes(subject, dtype);
    }
    return 0;
}

/* Parts of two formats, scales for whole rows, and each size of a GPU's tiles. */
static const struct matmul_shape BLOCK_SHAPES[] = {
    {70, 264, 63, EPILOGUE_STORE, true, {DTYPE_Q6_K, .first_half = DTYPE_Q4_K}},
    {70,
     72,
     64,
     EPILOGUE_STORE,
     true,
     {DTYPE_F32, .first_half = DTYPE_Q5_0},
     .terms = {{1, 16, 48, 8}},
     .stores_either = true},
    {3, 72, 64, EPILOGUE_ADD, false, {DTYPE_I8, INT8_GROUP, .first_half = DTYPE_IQ4_NL}},
    {35, 208, 24, EPILOGUE_SILU_GATE, false, {DTYPE_NVFP4, 1}},
    {131, 200, 16, EPILOGUE_ADD, false, {DTYPE_Q5_1, 1}},
    {2, 1800, 72, EPILOGUE_STORE, false, {DTYPE_Q5_K}},
};

uint64_t check_block_matmuls(const struct subject *subject) {
    uint64_t hash = matmul_cases_check(subject, BLOCK_SHAPES, COUNT_OF(BLOCK_SHAPES));
    for (enum dtype dtype = DTYPE_Q4_0; dtype < COUNT_OF(WEIGHT_FORMATS); dtype++) {
        const struct matmul_shape shape = {5, 296, 17, EPILOGUE_STORE, false, {dtype}};
        hash += matmul_cases_check(subject, &shape, 1);
        hash += check_table(subject, (struct matrix_type){dtype}, false);
        hash += check_table(subject, (struct matrix_type){dtype, dtype % 2}, true);
    }
    return hash;
}
