#include "tests/support/matmul_case.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

enum {
    MOST_SMALL_ROWS = 13 /* every batch size up to this is compared with the whole */
};

/* The rows take these in turn. No case has terms for adapter 3. */
static const int ROW_ADAPTERS[] = {1, 0, 2, 1, 1, MAX_ADAPTERS, 3, 2, 1, 0, 1};

struct matmul_case {
    struct backend_rig rig;
    struct matmul_shape shape;
    int out_width;
    struct random_matrix matrix; /* the gate's rows, if any, then the others */
    struct random_matrix inputs;
    struct random_matrix a[MOST_CASE_TERMS];
    struct random_matrix b[MOST_CASE_TERMS];
    float *biases;
    float *before; /* what the output held */
    struct weight *weight;
    struct weight *base; /* the same without adapters */
    struct weight *bias;
    struct activation *in;
    struct activation *out;
};

static void multiply(void *model, struct step *step) {
    const struct matmul_case *matmul_case = model;
    matmul_case->rig.ops->matmul(step, matmul_case->out, matmul_case->in, matmul_case->weight,
                                 matmul_case->bias, matmul_case->shape.epilogue);
}

static bool is_gated(const struct matmul_shape *shape) {
    return shape->epilogue == EPILOGUE_SILU_GATE || shape->epilogue == EPILOGUE_GELU_GATE;
}

static bool makes_operands(const struct matmul_shape *shape) {
    return shape->stores_operands || (shape->epilogue != EPILOGUE_STORE && shape->epilogue != EPILOGUE_ADD);
}

static enum precision out_precision(const struct matmul_shape *shape) {
    if (shape->stores_either) {
        return PRECISION_EITHER;
    }
    return makes_operands(shape) ? PRECISION_OPERAND : PRECISION_F32;
}

static bool has_adapters(const struct matmul_shape *shape) {
    return shape->terms[0].adapter > 0;
}

static int adapter_of_row(const struct matmul_shape *shape, int row) {
    return has_adapters(shape) ? ROW_ADAPTERS[row % COUNT_OF(ROW_ADAPTERS)] : 0;
}

static struct weight *load_matrix(struct matmul_case *matmul_case) {
    const struct matmul_shape *shape = &matmul_case->shape;
    if (shape->heads > 0) {
        return random_matrix_load(&matmul_case->rig, &matmul_case->matrix, WEIGHT_HEADS, shape->heads);
    }
    return random_matrix_load(&matmul_case->rig, &matmul_case->matrix,
                              is_gated(shape) ? WEIGHT_GATED : WEIGHT_MATRIX,
                              MIN(2, matmul_case->matrix.tensor.rows));
}

static void load_adapters(struct matmul_case *matmul_case) {
    struct backend_rig *rig = &matmul_case->rig;
    const struct case_term *terms = matmul_case->shape.terms;
    struct lora_term loaded[MOST_CASE_TERMS];
    int count = 0;
    for (int i = 0; terms[i].adapter > 0; i++) {
        struct matrix_type plain = {DTYPE_F32};
        matmul_case->a[i] = random_matrix_new(rig, plain, terms[i].rank, matmul_case->shape.inputs, 0.5F);
        matmul_case->b[i] = random_matrix_new(rig, plain, terms[i].outputs, terms[i].rank, 0.5F);
        loaded[count++] =
            (struct lora_term){terms[i].first_output, matmul_case->a[i].tensor, matmul_case->b[i].tensor};
        if (terms[i + 1].adapter != terms[i].adapter) {
            struct error error;
            assert_true(rig->ops->load_adapter(rig->backend, matmul_case->weight, terms[i].adapter, loaded,
                                               count, &error));
            count = 0;
        }
    }
}

static void set_up(struct matmul_case *matmul_case) {
    struct backend_rig *rig = &matmul_case->rig;
    const struct matmul_shape *shape = &matmul_case->shape;
    int in_width = shape->inputs * MAX(shape->heads, 1);
    int out_width = shape->outputs * MAX(shape->heads, 1);
    matmul_case->out_width = out_width;
    matmul_case->matrix =
        random_matrix_new(rig, shape->type, is_gated(shape) ? 2 * out_width : out_width, shape->inputs, 1);
    matmul_case->inputs = random_matrix_new(rig, (struct matrix_type){DTYPE_F32}, shape->rows, in_width, 1);
    matmul_case->biases = backend_rig_random_values(rig, out_width, shape->has_bias ? 1 : 0);
    matmul_case->before = backend_rig_random_values(rig, (size_t)shape->rows * out_width, 1);

    matmul_case->weight = load_matrix(matmul_case);
    matmul_case->base = has_adapters(shape) ? load_matrix(matmul_case) : NULL;
    load_adapters(matmul_case);
    matmul_case->bias = shape->has_bias ? backend_rig_vector(rig, matmul_case->biases, out_width) : NULL;
    int spans = has_adapters(shape) ? shape->rows : 1;
    backend_rig_reserve(rig, shape->extent == EXTENT_ROWS ? shape->rows : 2 * shape->rows, spans,
                        shape->rows);
    matmul_case->in = backend_rig_activation(rig, shape->extent, in_width, PRECISION_OPERAND);
    matmul_case->out = backend_rig_activation(rig, shape->extent, out_width, out_precision(shape));
}

/* A span for each row of the matmul. For EXTENT_OUTPUTS it has two rows, of which the last is an output. */
static void run_with_adapters(struct matmul_case *matmul_case, int first, int rows) {
    int length = matmul_case->shape.extent == EXTENT_ROWS ? 1 : 2;
    int32_t *tokens = memory_new(rows * length, sizeof *tokens);
    int32_t *numbers = memory_new(rows, sizeof *numbers);
    int32_t *outputs = memory_new(rows, sizeof *outputs);
    struct span *spans = memory_new(rows, sizeof *spans);
    for (int i = 0; i < rows; i++) {
        spans[i] = (struct span){i * length, length, 0, i, adapter_of_row(&matmul_case->shape, first + i)};
        numbers[i] = i;
        outputs[i] = (i + 1) * length - 1;
    }
    struct batch batch = {tokens, rows * length, spans, rows, numbers, rows, outputs, rows};
    backend_rig_run(&matmul_case->rig, &batch, multiply, matmul_case);
    free(tokens);
    free(numbers);
    free(outputs);
    free(spans);
}

/* The products of the last `rows` rows. */
static float *run(struct matmul_case *matmul_case, int rows) {
    struct backend_rig *rig = &matmul_case->rig;
    int first = matmul_case->shape.rows - rows;
    rig->ops->write(rig->backend, matmul_case->in,
                    matmul_case->inputs.values + first * matmul_case->inputs.tensor.columns, rows);
    rig->ops->write(rig->backend, matmul_case->out, matmul_case->before + first * matmul_case->out_width,
                    rows);
    if (has_adapters(&matmul_case->shape)) {
        run_with_adapters(matmul_case, first, rows);
    } else {
        backend_rig_run_rows(rig, rows, multiply, matmul_case);
    }
    return backend_rig_read(rig, matmul_case->out, rows, matmul_case->out_width);
}

static struct estimate as_stored(const struct matmul_case *matmul_case, struct estimate sum) {
    return out_precision(&matmul_case->shape) == PRECISION_F32
               ? sum
               : estimate_as_short_sum(&matmul_case->rig, sum);
}

/* sums [the matrix's rows] = a row's products, before the bias. */
static void estimate_sums(struct estimate *sums, const struct matmul_case *matmul_case, int row) {
    const struct matmul_shape *shape = &matmul_case->shape;
    const float *in = matmul_case->inputs.values + row * matmul_case->inputs.tensor.columns;
    for (int i = 0; i < matmul_case->matrix.tensor.rows; i++) {
        int head = shape->heads > 0 ? i / shape->outputs : 0;
        sums[i] =
            as_stored(matmul_case, random_matrix_dot(&matmul_case->matrix, i, in + head * shape->inputs));
    }
    for (int index = 0; shape->terms[index].adapter > 0; index++) {
        struct case_term term = shape->terms[index];
        for (int k = 0; term.adapter == adapter_of_row(shape, row) && k < term.rank; k++) {
            struct estimate reduced =
                estimate_as_operand(&matmul_case->rig, random_matrix_dot(&matmul_case->a[index], k, in));
            for (int i = 0; i < term.outputs; i++) {
                double b = matmul_case->b[index].values[i * term.rank + k];
                sums[term.first_output + i].value += reduced.value * b;
                sums[term.first_output + i].error += reduced.error * fabs(b);
            }
        }
    }
    for (int i = 0; adapter_of_row(shape, row) > 0 && i < matmul_case->matrix.tensor.rows; i++) {
        sums[i] = as_stored(matmul_case, sums[i]);
    }
}

static void compare_row(const struct matmul_case *matmul_case, const float *actual, int row) {
    const struct matmul_shape *shape = &matmul_case->shape;
    struct estimate *sums = memory_new(matmul_case->matrix.tensor.rows, sizeof *sums);
    estimate_sums(sums, matmul_case, row);
    for (int i = 0; i < matmul_case->out_width; i++) {
        sums[i].value += matmul_case->biases[i];
        sums[i].value +=
            shape->epilogue == EPILOGUE_ADD ? matmul_case->before[row * matmul_case->out_width + i] : 0;
        struct estimate expected = estimate_activated(sums[i], shape->epilogue);
        expected = is_gated(shape) ? estimate_multiply(expected, sums[shape->outputs + i]) : expected;
        expected = makes_operands(shape) ? estimate_as_operand(&matmul_case->rig, expected) : expected;
        expected = shape->stores_either && shape->has_bias ? as_stored(matmul_case, expected) : expected;
        assert_near(actual[i], expected.value, expected.error);
    }
    free(sums);
}

static void compare_with_base(const struct matmul_case *matmul_case, const float *adapted) {
    /* Another model, so that a back end that replays passes records this one afresh. */
    struct matmul_case plain = *matmul_case;
    plain.weight = matmul_case->base;
    float *base = run(&plain, matmul_case->shape.rows);
    int width = matmul_case->out_width;
    for (int row = 0; row < matmul_case->shape.rows; row++) {
        if (adapter_of_row(&matmul_case->shape, row) == 0) {
            assert_memory_equal(adapted + row * width, base + row * width, width * sizeof *base);
        }
    }
    free(base);
}

static uint64_t tear_down(struct matmul_case *matmul_case) {
    for (int i = 0; i < MOST_CASE_TERMS; i++) {
        random_matrix_free(&matmul_case->a[i]);
        random_matrix_free(&matmul_case->b[i]);
    }
    random_matrix_free(&matmul_case->matrix);
    random_matrix_free(&matmul_case->inputs);
    free(matmul_case->biases);
    free(matmul_case->before);
    return backend_rig_close(&matmul_case->rig);
}

static uint64_t check_shape(const struct subject *subject, const struct matmul_shape *shape) {
    struct matmul_case matmul_case = {.rig = backend_rig_open(subject, shape->inputs), .shape = *shape};
    set_up(&matmul_case);
    int width = matmul_case.out_width;
    float *whole = run(&matmul_case, shape->rows);
    for (int row = 0; row < shape->rows; row++) {
        compare_row(&matmul_case, whole + row * width, row);
    }
    for (int rows = 1; rows < shape->rows && rows <= MOST_SMALL_ROWS; rows++) {
        float *few = run(&matmul_case, rows);
        assert_memory_equal(few, whole + (shape->rows - rows) * width, rows * width * sizeof *few);
        free(few);
    }
    if (matmul_case.base) {
        compare_with_base(&matmul_case, whole);
    }
    free(whole);
    return tear_down(&matmul_case);
}

uint64_t matmul_cases_check(const struct subject *subject, const struct matmul_shape *shapes, size_t count) {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        hash += check_shape(subject, &shapes[i]);
    }
    return hash;
}
