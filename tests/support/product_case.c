#include "tests/support/product_case.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

enum {
    MOST_SMALL_ROWS = 13 /* every batch size up to this is compared with the whole */
};

/* The rows take these in turn. No case has terms for adapter 3. */
static const int ROW_ADAPTERS[] = {1, 0, 2, 1, 1, MAX_ADAPTERS, 3, 2, 1, 0, 1};

struct product {
    struct trial trial;
    struct product_shape shape;
    int out_width;
    struct trial_matrix matrix; /* the gate's rows, if any, then the others */
    struct trial_matrix inputs;
    struct trial_matrix a[MOST_CASE_TERMS];
    struct trial_matrix b[MOST_CASE_TERMS];
    float *biases;
    float *before; /* what the output held */
    struct weight *weight;
    struct weight *base; /* the same without adapters */
    struct weight *bias;
    struct activation *in;
    struct activation *out;
};

static void multiply(void *model, struct step *step) {
    const struct product *product = model;
    product->trial.ops->matmul(step, product->out, product->in, product->weight, product->bias,
                               product->shape.epilogue);
}

static bool is_gated(const struct product_shape *shape) {
    return shape->epilogue == EPILOGUE_SILU_GATE || shape->epilogue == EPILOGUE_GELU_GATE;
}

static bool makes_operands(const struct product_shape *shape) {
    return shape->stores_operands || (shape->epilogue != EPILOGUE_STORE && shape->epilogue != EPILOGUE_ADD);
}

static enum precision out_precision(const struct product_shape *shape) {
    if (shape->stores_either) {
        return PRECISION_EITHER;
    }
    return makes_operands(shape) ? PRECISION_OPERAND : PRECISION_F32;
}

static bool has_adapters(const struct product_shape *shape) {
    return shape->terms[0].adapter > 0;
}

static int adapter_of_row(const struct product_shape *shape, int row) {
    return has_adapters(shape) ? ROW_ADAPTERS[row % COUNT_OF(ROW_ADAPTERS)] : 0;
}

static struct weight *load_matrix(struct product *product) {
    const struct product_shape *shape = &product->shape;
    if (shape->heads > 0) {
        return trial_matrix_load(&product->trial, &product->matrix, WEIGHT_HEADS, shape->heads);
    }
    return trial_matrix_load(&product->trial, &product->matrix,
                             is_gated(shape) ? WEIGHT_GATED : WEIGHT_MATRIX,
                             MIN(2, product->matrix.tensor.rows));
}

static void load_adapters(struct product *product) {
    struct trial *trial = &product->trial;
    const struct case_term *terms = product->shape.terms;
    struct low_rank loaded[MOST_CASE_TERMS];
    int count = 0;
    for (int i = 0; terms[i].adapter > 0; i++) {
        struct matrix_type plain = {DTYPE_F32};
        product->a[i] = trial_matrix_new(trial, plain, terms[i].rank, product->shape.inputs, 0.5F);
        product->b[i] = trial_matrix_new(trial, plain, terms[i].outputs, terms[i].rank, 0.5F);
        loaded[count++] =
            (struct low_rank){terms[i].first_output, product->a[i].tensor, product->b[i].tensor};
        if (terms[i + 1].adapter != terms[i].adapter) {
            struct error error;
            assert_true(trial->ops->load_adapter(trial->backend, product->weight, terms[i].adapter, loaded,
                                                 count, &error));
            count = 0;
        }
    }
}

static void set_up(struct product *product) {
    struct trial *trial = &product->trial;
    const struct product_shape *shape = &product->shape;
    int in_width = shape->inputs * MAX(shape->heads, 1);
    int out_width = shape->outputs * MAX(shape->heads, 1);
    product->out_width = out_width;
    product->matrix =
        trial_matrix_new(trial, shape->type, is_gated(shape) ? 2 * out_width : out_width, shape->inputs, 1);
    product->inputs = trial_matrix_new(trial, (struct matrix_type){DTYPE_F32}, shape->rows, in_width, 1);
    product->biases = trial_random_values(trial, out_width, shape->has_bias ? 1 : 0);
    product->before = trial_random_values(trial, (size_t)shape->rows * out_width, 1);

    product->weight = load_matrix(product);
    product->base = has_adapters(shape) ? load_matrix(product) : NULL;
    load_adapters(product);
    product->bias = shape->has_bias ? trial_vector(trial, product->biases, out_width) : NULL;
    int spans = has_adapters(shape) ? shape->rows : 1;
    trial_reserve(trial, shape->extent == EXTENT_ROWS ? shape->rows : 2 * shape->rows, spans, shape->rows);
    product->in = trial_activation(trial, shape->extent, in_width, PRECISION_OPERAND);
    product->out = trial_activation(trial, shape->extent, out_width, out_precision(shape));
}

/* A span for each row of the product. For EXTENT_OUTPUTS it has two rows, of which the last is an output. */
static void run_with_adapters(struct product *product, int first, int rows) {
    int length = product->shape.extent == EXTENT_ROWS ? 1 : 2;
    int32_t *tokens = memory_new(rows * length, sizeof *tokens);
    int32_t *numbers = memory_new(rows, sizeof *numbers);
    int32_t *outputs = memory_new(rows, sizeof *outputs);
    struct span *spans = memory_new(rows, sizeof *spans);
    for (int i = 0; i < rows; i++) {
        spans[i] = (struct span){i * length, length, 0, i, adapter_of_row(&product->shape, first + i)};
        numbers[i] = i;
        outputs[i] = (i + 1) * length - 1;
    }
    struct batch batch = {tokens, rows * length, spans, rows, numbers, rows, outputs, rows};
    trial_run(&product->trial, &batch, multiply, product);
    free(tokens);
    free(numbers);
    free(outputs);
    free(spans);
}

/* The products of the last `rows` rows. */
static float *run(struct product *product, int rows) {
    struct trial *trial = &product->trial;
    int first = product->shape.rows - rows;
    trial->ops->write(trial->backend, product->in,
                      product->inputs.values + first * product->inputs.tensor.columns, rows);
    trial->ops->write(trial->backend, product->out, product->before + first * product->out_width, rows);
    if (has_adapters(&product->shape)) {
        run_with_adapters(product, first, rows);
    } else {
        trial_run_rows(trial, rows, multiply, product);
    }
    return trial_read(trial, product->out, rows, product->out_width);
}

static struct estimate as_stored(const struct product *product, struct estimate sum) {
    return out_precision(&product->shape) == PRECISION_F32 ? sum
                                                           : estimate_as_short_sum(&product->trial, sum);
}

/* sums [the matrix's rows] = a row's products, before the bias. */
static void estimate_sums(struct estimate *sums, const struct product *product, int row) {
    const struct product_shape *shape = &product->shape;
    const float *in = product->inputs.values + row * product->inputs.tensor.columns;
    for (int i = 0; i < product->matrix.tensor.rows; i++) {
        int head = shape->heads > 0 ? i / shape->outputs : 0;
        sums[i] = as_stored(product, trial_matrix_dot(&product->matrix, i, in + head * shape->inputs));
    }
    for (int index = 0; shape->terms[index].adapter > 0; index++) {
        struct case_term term = shape->terms[index];
        for (int k = 0; term.adapter == adapter_of_row(shape, row) && k < term.rank; k++) {
            struct estimate reduced =
                estimate_as_operand(&product->trial, trial_matrix_dot(&product->a[index], k, in));
            for (int i = 0; i < term.outputs; i++) {
                double b = product->b[index].values[i * term.rank + k];
                sums[term.first_output + i].value += reduced.value * b;
                sums[term.first_output + i].error += reduced.error * fabs(b);
            }
        }
    }
    for (int i = 0; adapter_of_row(shape, row) > 0 && i < product->matrix.tensor.rows; i++) {
        sums[i] = as_stored(product, sums[i]);
    }
}

static void compare_row(const struct product *product, const float *actual, int row) {
    const struct product_shape *shape = &product->shape;
    struct estimate *sums = memory_new(product->matrix.tensor.rows, sizeof *sums);
    estimate_sums(sums, product, row);
    for (int i = 0; i < product->out_width; i++) {
        sums[i].value += product->biases[i];
        sums[i].value += shape->epilogue == EPILOGUE_ADD ? product->before[row * product->out_width + i] : 0;
        struct estimate expected = estimate_activated(sums[i], shape->epilogue);
        expected = is_gated(shape) ? estimate_product(expected, sums[shape->outputs + i]) : expected;
        expected = makes_operands(shape) ? estimate_as_operand(&product->trial, expected) : expected;
        expected = shape->stores_either && shape->has_bias ? as_stored(product, expected) : expected;
        assert_near(actual[i], expected.value, expected.error);
    }
    free(sums);
}

static void compare_with_base(const struct product *product, const float *adapted) {
    /* Another model, so that a back end that replays passes records this one afresh. */
    struct product plain = *product;
    plain.weight = product->base;
    float *base = run(&plain, product->shape.rows);
    int width = product->out_width;
    for (int row = 0; row < product->shape.rows; row++) {
        if (adapter_of_row(&product->shape, row) == 0) {
            assert_memory_equal(adapted + row * width, base + row * width, width * sizeof *base);
        }
    }
    free(base);
}

static uint64_t tear_down(struct product *product) {
    for (int i = 0; i < MOST_CASE_TERMS; i++) {
        trial_matrix_free(&product->a[i]);
        trial_matrix_free(&product->b[i]);
    }
    trial_matrix_free(&product->matrix);
    trial_matrix_free(&product->inputs);
    free(product->biases);
    free(product->before);
    return trial_close(&product->trial);
}

static uint64_t check_shape(const struct subject *subject, const struct product_shape *shape) {
    struct product product = {.trial = trial_open(subject, shape->inputs), .shape = *shape};
    set_up(&product);
    int width = product.out_width;
    float *whole = run(&product, shape->rows);
    for (int row = 0; row < shape->rows; row++) {
        compare_row(&product, whole + row * width, row);
    }
    for (int rows = 1; rows < shape->rows && rows <= MOST_SMALL_ROWS; rows++) {
        float *few = run(&product, rows);
        assert_memory_equal(few, whole + (shape->rows - rows) * width, rows * width * sizeof *few);
        free(few);
    }
    if (product.base) {
        compare_with_base(&product, whole);
    }
    free(whole);
    return tear_down(&product);
}

uint64_t product_cases_check(const struct subject *subject, const struct product_shape *shapes,
                             size_t count) {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        hash += check_shape(subject, &shapes[i]);
    }
    return hash;
}
