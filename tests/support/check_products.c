#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "tests/support/trial.h"

struct shape {
    int rows;
    int inputs;
    int outputs;
    enum epilogue epilogue;
    bool has_bias;
};

static const struct shape SHAPES[] = {
    {1, 8, 1, EPILOGUE_STORE, false},        {26, 72, 267, EPILOGUE_STORE, true},
    {13, 576, 64, EPILOGUE_ADD, false},      {9, 136, 33, EPILOGUE_ADD, true},
    {17, 64, 88, EPILOGUE_SILU_GATE, false}, {5, 200, 8, EPILOGUE_SILU_GATE, false},
    {70, 2824, 40, EPILOGUE_STORE, false},
};

/* Every batch size up to this is compared with the whole. */
enum {
    MOST_SMALL_ROWS = 13
};

struct product {
    struct trial trial;
    struct shape shape;
    float *weights; /* the gate's, if any, then the others */
    float *biases;
    float *inputs;
    float *before; /* what the output held */
    struct weight *weight;
    struct weight *bias;
    struct activation *in;
    struct activation *out;
};

static void multiply(void *model, struct step *step) {
    const struct product *product = model;
    product->trial.ops->matmul(step, product->out, product->in, product->weight, product->bias,
                               product->shape.epilogue);
}

static float *random_operands(struct trial *trial, size_t count) {
    float *values = trial_random_values(trial, count, 1);
    for (size_t i = 0; i < count; i++) {
        values[i] = trial_round(trial, values[i]);
    }
    return values;
}

static void set_up(struct product *product) {
    struct trial *trial = &product->trial;
    struct shape shape = product->shape;
    bool gated = shape.epilogue == EPILOGUE_SILU_GATE;
    int weight_rows = gated ? 2 * shape.outputs : shape.outputs;
    product->weights = random_operands(trial, (size_t)weight_rows * shape.inputs);
    product->inputs = random_operands(trial, (size_t)shape.rows * shape.inputs);
    product->biases = trial_random_values(trial, shape.outputs, shape.has_bias ? 1 : 0);
    product->before = trial_random_values(trial, (size_t)shape.rows * shape.outputs, 1);

    int second = weight_rows / 2;
    int first = weight_rows - second;
    struct tensor parts[] = {
        {product->weights, DTYPE_F32, first, shape.inputs, shape.inputs},
        {product->weights + first * shape.inputs, DTYPE_F32, second, shape.inputs, shape.inputs}};
    product->weight = trial_weight(trial, gated ? WEIGHT_GATED : WEIGHT_MATRIX, parts, second > 0 ? 2 : 1);
    product->bias = shape.has_bias ? trial_vector(trial, product->biases, shape.outputs) : NULL;
    trial_reserve(trial, shape.rows, 1, shape.rows);
    product->in = trial_activation(trial, EXTENT_ROWS, shape.inputs, PRECISION_OPERAND);
    product->out =
        trial_activation(trial, EXTENT_ROWS, shape.outputs, gated ? PRECISION_OPERAND : PRECISION_F32);
}

/* The products of the last `rows` rows. */
static float *run(struct product *product, int rows) {
    struct trial *trial = &product->trial;
    struct shape shape = product->shape;
    int first = shape.rows - rows;
    trial->ops->write(trial->backend, product->in, product->inputs + first * shape.inputs, rows);
    trial->ops->write(trial->backend, product->out, product->before + first * shape.outputs, rows);
    trial_run_rows(trial, rows, multiply, product);
    return trial_read(trial, product->out, rows, shape.outputs);
}

static double dot(const struct product *product, int row, int weight_row) {
    int inputs = product->shape.inputs;
    double sum = 0;
    for (int i = 0; i < inputs; i++) {
        sum += (double)product->inputs[row * inputs + i] * product->weights[weight_row * inputs + i];
    }
    return sum;
}

static void compare(const struct product *product, float actual, int row, int output) {
    struct shape shape = product->shape;
    double sum = dot(product, row, output);
    double tolerance = 2e-7 * shape.inputs;
    if (shape.epilogue == EPILOGUE_SILU_GATE) {
        double expected = sum / (1 + exp(-sum)) * dot(product, row, shape.outputs + output);
        assert_near(actual, expected, tolerance + fabs(expected) * trial_operand_error(&product->trial));
    } else {
        double before = shape.epilogue == EPILOGUE_ADD ? product->before[row * shape.outputs + output] : 0;
        assert_near(actual, before + sum + product->biases[output], tolerance);
    }
}

static uint64_t check_shape(const struct subject *subject, struct shape shape) {
    struct product product = {.trial = trial_open(subject, shape.inputs), .shape = shape};
    set_up(&product);
    float *whole = run(&product, shape.rows);
    for (int i = 0; i < shape.rows * shape.outputs; i++) {
        compare(&product, whole[i], i / shape.outputs, i % shape.outputs);
    }
    for (int rows = 1; rows < shape.rows && rows <= MOST_SMALL_ROWS; rows++) {
        float *few = run(&product, rows);
        assert_memory_equal(few, whole + (shape.rows - rows) * shape.outputs,
                            rows * shape.outputs * sizeof *few);
        free(few);
    }
    free(whole);
    free(product.weights);
    free(product.biases);
    free(product.inputs);
    free(product.before);
    return trial_close(&product.trial);
}

uint64_t check_products(const struct subject *subject) {
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        hash += check_shape(subject, SHAPES[i]);
    }
    return hash;
}
