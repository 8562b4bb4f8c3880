#include <math.h>

#include "base/memory.h"
#include "tests/support/backend_rig.h"

enum {
    ROWS = 5,
    WIDTH = 1100,
    GROUP = 24
};

#define EPSILON 1e-2F

/* Activations are named by these, and weights by their lengths. */
enum {
    NONE,
    F32,
    OPERAND,
    OUT_F32,
    OUT_OPERAND,
    ACTIVATIONS
};

struct column_case {
    int out;
    int a;
    int b;
    int scale_length;
    struct elementwise elementwise;
    struct norm norm; /* of `a`, in place of the elementwise operation, if it has an epsilon */
};

static const struct column_case CASES[] = {
    {OUT_OPERAND, F32},
    {OUT_F32, NONE},
    {OUT_F32, OUT_F32, NONE, 1},
    {OUT_F32, OUT_F32, .elementwise = {.function = FUNCTION_TANH, .inner = 0.3F, .factor = 7}},
    {OUT_OPERAND,
     F32,
     OPERAND,
     37,
     {{.first = 3}, {.first = 1001}, FUNCTION_SILU, .first_output = 5, .width = 37}},
    {OUT_F32,
     F32,
     F32,
     0,
     {{NULL, 0, 40, 80}, {NULL, 40, 40, 80}, FUNCTION_SILU, .width = 520, .limit = 1.5F}},
    {OUT_F32,
     F32,
     OPERAND,
     WIDTH,
     {{NULL, 7, 275, 1, true}, {NULL, 2, 275, 0}, FUNCTION_SIGMOID, .adds = true}},
    {OUT_OPERAND, OPERAND, F32, 0, {.b = {NULL, 1099, WIDTH, 0, true}, FUNCTION_GELU}},
    {OUT_OPERAND, F32, NONE, GROUP,
     .norm = {.epsilon = EPSILON, .group = GROUP, .first_input = 8, .width = 72}},
    {OUT_F32, F32, NONE, 1056, .norm = {.epsilon = EPSILON, .group = 528, .first_output = 40, .width = 1056}},
    {OUT_F32, OUT_F32, NONE, 40,
     .norm = {.epsilon = EPSILON, .first_input = 1060, .first_output = 1060, .width = 40, .stores = true}},
    {OUT_F32, F32, .norm = {.epsilon = EPSILON, .stores = true}},
};

struct run {
    struct backend_rig rig;
    struct column_case given;
    struct activation *activations[ACTIVATIONS];
    float *values[ACTIVATIONS];
    float *scale;
};

static void pass(void *model, struct step *step) {
    const struct run *run = model;
    const struct column_case *given = &run->given;
    if (given->norm.epsilon > 0) {
        run->rig.ops->norm(step, run->activations[given->out], run->activations[given->a], &given->norm);
    } else {
        run->rig.ops->elementwise(step, run->activations[given->out], &given->elementwise);
    }
}

static double input_at(const struct run *run, int activation, struct column_range columns, int row,
                       int index) {
    int length = columns.run > 0 ? columns.run : WIDTH;
    int column = columns.first + index / length * columns.stride + (columns.broadcasts ? 0 : index % length);
    return run->values[activation][row * WIDTH + column];
}

static double exact_elementwise(const struct run *run, int row, int index) {
    const struct column_case *given = &run->given;
    const struct elementwise *args = &given->elementwise;
    double limit = args->limit > 0 ? args->limit : INFINITY;
    double a = given->a ? input_at(run, given->a, args->a, row, index) : 0;
    double b = given->b ? fmax(fmin(input_at(run, given->b, args->b, row, index), limit), -limit) : 1;
    double x = fmin(a * elementwise_factor(args->inner), limit);
    const double results[] = {
        [FUNCTION_IDENTITY] = x,
        [FUNCTION_SIGMOID] = 1 / (1 + exp(-x)),
        [FUNCTION_SILU] = x / (1 + exp(-x)),
        [FUNCTION_GELU] = x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2,
        [FUNCTION_TANH] = tanh(x),
    };
    return results[args->function] * elementwise_factor(args->factor) * b;
}

static double exact_norm(const struct run *run, int row, int index, int width) {
    const struct norm *norm = &run->given.norm;
    const float *in = run->values[run->given.a] + row * WIDTH + norm->first_input;
    int group = norm->group > 0 ? norm->group : width;
    double squares = 0;
    for (int i = index / group * group; i < (index / group + 1) * group; i++) {
        squares += (double)in[i] * in[i];
    }
    return in[index] / sqrt(squares / group + norm->epsilon);
}

static void compare(struct run *run) {
    const struct column_case *given = &run->given;
    bool is_norm = given->norm.epsilon > 0;
    bool adds = is_norm ? given->out == OUT_F32 && !given->norm.stores : given->elementwise.adds;
    int first = given->norm.first_output + given->elementwise.first_output;
    int width = given->norm.width + given->elementwise.width;
    width = width > 0 ? width : WIDTH;
    double rounding = 3e-6 + (given->out == OUT_F32 ? 0 : backend_rig_operand_error(&run->rig));
    float *results = backend_rig_read(&run->rig, run->activations[given->out], ROWS, WIDTH);
    for (int i = 0; i < ROWS * WIDTH; i++) {
        int index = i % WIDTH - first;
        double before = run->values[given->out][i];
        if (index < 0 || index >= width) {
            assert_near(results[i], before, 0);
            continue;
        }
        double exact =
            is_norm ? exact_norm(run, i / WIDTH, index, width) : exact_elementwise(run, i / WIDTH, index);
        exact = exact * (given->scale_length > 0 ? run->scale[index % given->scale_length] : 1) +
                (adds ? before : 0);
        assert_near(results[i], exact, fabs(exact) * rounding + 2e-6);
    }
    free(results);
}

static uint64_t check_case(const struct subject *subject, int index) {
    struct run run = {backend_rig_open(subject, index), CASES[index]};
    struct backend_rig *rig = &run.rig;
    struct column_case *given = &run.given;
    run.scale = backend_rig_random_values(rig, WIDTH, 2);
    if (given->scale_length > 0) {
        given->norm.scale = given->elementwise.scale =
            backend_rig_vector(rig, run.scale, given->scale_length);
    }
    backend_rig_reserve(rig, ROWS, 1, ROWS);
    for (int which = F32; which < ACTIVATIONS; which++) {
        enum precision precision = which == F32 || which == OUT_F32 ? PRECISION_F32 : PRECISION_OPERAND;
        run.activations[which] = backend_rig_activation(rig, EXTENT_ROWS, WIDTH, precision);
        float *values = backend_rig_random_values(rig, ROWS * WIDTH, 4);
        rig->ops->write(rig->backend, run.activations[which], values, ROWS);
        run.values[which] = backend_rig_read(rig, run.activations[which], ROWS, WIDTH);
        free(values);
    }
    given->elementwise.a.of = run.activations[given->a];
    given->elementwise.b.of = run.activations[given->b];
    backend_rig_run_rows(rig, ROWS, pass, &run);
    compare(&run);
    for (int which = F32; which < ACTIVATIONS; which++) {
        free(run.values[which]);
    }
    free(run.scale);
    return backend_rig_close(rig);
}

uint64_t check_column_operations(const struct subject *subject) {
    uint64_t hash = 0;
    for (int i = 0; i < (int)COUNT_OF(CASES); i++) {
        hash += check_case(subject, i);
    }
    return hash;
}
