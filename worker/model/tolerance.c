#include "model/tolerance.h"

#include "base/memory.h"
#include "kernels/fp8.h"

/* Errors are independent, so their variances add. The unit is one rounding to bf16, the coarser of the
 * operand types. */
static const double ROUNDING_RMS = 0.0017;
static const double MARGIN = 4;

enum {
    FP8_KEY_ROUNDINGS = 64, /* by way of f16 and of bf16, 3% of keys' elements round a step of e4m3 apart */
    ROW_SHARE = 3,          /* a row as a whole may be off by a third as much as an element */
};

struct error_model {
    const char *name;
    double roundings; /* on both back ends together, those of the inputs included */
    double matmuls;   /* how much the errors of a quantized matmul weigh */
    double tail;      /* the largest error, in units of the root mean square */
};

static const struct error_model MODELS[] = {
    [OPERATION_EMBED] = {"embedding", 2, 0, 2},
    [OPERATION_ROPE_TABLE] = {"rotary angles", 0.1, 0, 2},
    [OPERATION_NORM] = {"norm", 2, 0, 2},
    [OPERATION_MATMUL] = {"matrix product", 5, 1, 3},
    [OPERATION_ROPE_STORE_KV] = {"rotation", 2, 0, 2},
    [OPERATION_MLA_STORE_KV] = {"rotation", 2, 0, 2},
    [OPERATION_ATTEND] = {"attention", 14, 0, 3},
    [OPERATION_MOE] = {"experts", 14, 4, 3},
    [OPERATION_ADD_FROM_HOST] = {"experts", 14, 4, 3},
    [OPERATION_GATHER] = {"output rows", 2, 0, 2},
};

/* A gate multiplies one sum's error by the other sum, which may be several times the typical result. */
static const struct error_model ACTIVATION_MODEL = {"activation", 8, 2.5, 5};

/* Keys that differ in their last bit may be a step of e4m3 apart. That is rare, but it moves a score by the
 * step times an element of the query, over the root of the head size. MLA's values are keys, and move by the
 * step. */
static double fp8_pool_element(int head_size) {
    return fmax(8 / sqrt(head_size), 0.5);
}

struct tolerance tolerance_of(const struct operation *operation, const struct arithmetic *arithmetic) {
    bool activates = operation->epilogue != EPILOGUE_STORE && operation->epilogue != EPILOGUE_ADD;
    bool reads_fp8_pool = arithmetic->kv_fp8 && operation->kind == OPERATION_ATTEND;
    const struct error_model *model = activates ? &ACTIVATION_MODEL : &MODELS[operation->kind];
    double roundings = model->roundings +
                       model->matmuls * LINEAR_FORMATS[arithmetic->weights]->self_test.roundings +
                       (reads_fp8_pool && arithmetic->operand != DTYPE_BF16 ? FP8_KEY_ROUNDINGS : 0);
    double overall = MARGIN * ROUNDING_RMS * sqrt(roundings);
    return (struct tolerance){model->name, overall,
                              reads_fp8_pool ? fp8_pool_element(arithmetic->head_size)
                                             : overall * model->tail};
}

static double mean_square(const float *values, size_t count) {
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        squares += (double)values[i] * values[i];
    }
    return squares / (double)count;
}

double tolerance_used(const struct tolerance *tolerance, const float *actual, const float *expected, int rows,
                      int width) {
    /* A narrow row, such as a router's, may be small by chance while its errors are not. */
    double least_typical = sqrt(mean_square(expected, (size_t)rows * width));
    double row_bound = fmax(tolerance->overall, tolerance->element / ROW_SHARE);
    double used = 0;
    double all_squares = 0;
    for (int row = 0; row < rows; row++, actual += width, expected += width) {
        double typical = fmax(sqrt(mean_square(expected, width)), least_typical);
        double squares = 0;
        for (int i = 0; i < width; i++) {
            double difference = fabsf(actual[i] - expected[i]) / typical;
            used = MAX(used, difference / (1 + fabsf(expected[i]) / typical) / tolerance->element);
            squares += difference * difference / width;
        }
        used = MAX(used, sqrt(squares) / row_bound);
        all_squares += squares / rows;
    }
    return isnan(all_squares) ? NAN : fmax(used, sqrt(all_squares) / tolerance->overall);
}

bool tolerance_needs_fitted_inputs(const struct operation *operation, const struct arithmetic *arithmetic) {
    switch (operation->kind) {
    case OPERATION_MATMUL: /* a GPU may round them to e4m3 */
        return LINEAR_FORMATS[arithmetic->weights]->dtype == DTYPE_FP8;
    case OPERATION_ROPE_STORE_KV: /* values reach e4m3 by way of either operand type */
        return arithmetic->kv_fp8;
    case OPERATION_ATTEND: /* softmax magnifies what queries lose as bf16 */
        return arithmetic->operand != DTYPE_BF16;
    default:
        return false;
    }
}

void tolerance_fit_inputs(float *row, int width) {
    int top = 0;
    for (int i = 0; i < width; i++) {
        top = fabsf(row[i]) > fabsf(row[top]) ? i : top;
    }
    /* Three bits of scale times the four of e4m3 fit in bf16. */
    int exponent;
    float fraction = frexpf(fabsf(row[top]) / FP8_LARGEST, &exponent);
    float scale = ldexpf(ceilf(8 * fraction) / 8, exponent);
    row[top] = copysignf(FP8_LARGEST * scale, row[top]);
    for (int i = 0; i < width; i++) {
        row[i] = math_from_fp8(fp8_round_saturating(row[i] / scale)) * scale;
    }
}
