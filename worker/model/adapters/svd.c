/* With b = Qb Rb and transposed a = Qa Ra, the product is Qb (Rb transposed Ra) transposed Qa, and only the
 * small matrix in the middle needs an SVD. Matrices of doubles are in column-major order. */
#include "model/adapters/svd.h"

#include <dlfcn.h>
#include <lapacke.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"

#define LAPACKE_LIBRARY "liblapacke.so.3"
/* Beside the largest of its kind, a singular value or a vector's element this small is lost in the operands.
 */
#define NEGLIGIBLE 0x1p-20

enum {
    KEPT_BITS = 11 /* as many as f16, the finer operand type, has */
};

struct lapack {
    void *library;
    __typeof__(LAPACKE_dgeqrf) *qr;
    __typeof__(LAPACKE_dormqr) *multiply_by_q;
    __typeof__(LAPACKE_dgesdd) *svd;
};

struct lapack *lapack_open(struct error *error) {
    struct lapack lapack = {dlopen(LAPACKE_LIBRARY, RTLD_NOW | RTLD_NODELETE)};
    if (lapack.library) {
        lapack.qr = dlsym(lapack.library, "LAPACKE_dgeqrf");
        lapack.multiply_by_q = dlsym(lapack.library, "LAPACKE_dormqr");
        lapack.svd = dlsym(lapack.library, "LAPACKE_dgesdd");
    }
    if (!lapack.qr || !lapack.multiply_by_q || !lapack.svd) {
        error_set(error, ERROR_SETUP, "--combination-type svd needs %s; install liblapacke, or use cat",
                  LAPACKE_LIBRARY);
        return NULL;
    }
    return memory_copy(&lapack, sizeof lapack);
}

void lapack_close(struct lapack *lapack) {
    if (lapack) {
        dlclose(lapack->library);
        free(lapack);
    }
}

/* One factor, as a vector of `length` for each rank. */
struct side {
    int length;
    int span;            /* the least of `length` and the rank: how many rows R has */
    double *qr;          /* [length, rank] the factor; then R, with Q's reflectors under it */
    double *reflections; /* [span] */
    double *vectors;     /* [length, rank] singular vectors: the middle's, and then the product's */
};

static struct side side_new(const float *factor, int length, int rank, size_t element_step,
                            size_t rank_step) {
    struct side side = {
        .length = length,
        .span = MIN(length, rank),
        .qr = memory_new((size_t)length * rank, sizeof(double)),
        .reflections = memory_new(rank, sizeof(double)),
        .vectors = memory_new((size_t)length * rank, sizeof(double)),
    };
    for (size_t r = 0; r < (size_t)rank; r++) {
        for (size_t i = 0; i < (size_t)length; i++) {
            side.qr[r * length + i] = factor[r * rank_step + i * element_step];
        }
    }
    return side;
}

static void side_free(struct side *side) {
    free(side->qr);
    free(side->reflections);
    free(side->vectors);
}

static bool factorize(struct side *side, int rank, const struct lapack *lapack) {
    return lapack->qr(LAPACK_COL_MAJOR, side->length, rank, side->qr, side->length, side->reflections) == 0;
}

static bool expand_vectors(struct side *side, int count, const struct lapack *lapack) {
    return lapack->multiply_by_q(LAPACK_COL_MAJOR, 'L', 'N', side->length, count, side->span, side->qr,
                                 side->length, side->reflections, side->vectors, side->length) == 0;
}

static bool decompose_middle(double *singular_values, struct side *left, struct side *right, int rank,
                             const struct lapack *lapack) {
    size_t rows = left->span;
    size_t columns = right->span;
    size_t count = MIN(rows, columns);
    double *middle = memory_new(rows * columns, sizeof *middle);
    double *right_rows = memory_new(count * columns, sizeof *right_rows);
    for (size_t r = 0; r < (size_t)rank; r++) {
        for (size_t j = 0; j < MIN(r + 1, columns); j++) {
            for (size_t i = 0; i < MIN(r + 1, rows); i++) {
                middle[j * rows + i] += left->qr[r * left->length + i] * right->qr[r * right->length + j];
            }
        }
    }
    bool converged = lapack->svd(LAPACK_COL_MAJOR, 'S', left->span, right->span, middle, left->span,
                                 singular_values, left->vectors, left->length, right_rows, (int)count) == 0;
    for (size_t r = 0; r < count; r++) {
        for (size_t j = 0; j < columns; j++) {
            right->vectors[r * right->length + j] = right_rows[j * count + r];
        }
    }
    free(middle);
    free(right_rows);
    return converged;
}

static float round_coarsely(double value) {
    int exponent = 0;
    double fraction = frexp(value, &exponent);
    return (float)ldexp(rint(ldexp(fraction, KEPT_BITS)), exponent - KEPT_BITS);
}

/* An SVD may give either sign to a pair of vectors. This one makes the first sizeable element positive. */
static double fixed_sign(const double *unit_vector, int length) {
    int first = 0;
    while (first < length - 1 && fabs(unit_vector[first]) <= NEGLIGIBLE) {
        first++;
    }
    return copysign(1, unit_vector[first]);
}

static void store_vector(float *out, size_t step, const double *unit_vector, int length, double factor) {
    for (int i = 0; i < length; i++) {
        out[i * step] = fabs(unit_vector[i]) > NEGLIGIBLE ? round_coarsely(unit_vector[i] * factor) : 0;
    }
}

bool svd_fit(struct lora_layer *fit, const struct lora_layer *exact, const struct lapack *lapack,
             struct error *error) {
    int rank = exact->rank;
    struct side left = side_new(exact->b, exact->outputs, rank, rank, 1);
    struct side right = side_new(exact->a, exact->inputs, rank, 1, exact->inputs);
    double *singular_values = memory_new(rank, sizeof *singular_values);
    int kept = MIN(fit->rank, MIN(left.span, right.span));
    bool fitted = factorize(&left, rank, lapack) && factorize(&right, rank, lapack) &&
                  decompose_middle(singular_values, &left, &right, rank, lapack) &&
                  expand_vectors(&left, kept, lapack) && expand_vectors(&right, kept, lapack);
    for (size_t r = 0; fitted && r < (size_t)kept && singular_values[r] > NEGLIGIBLE * singular_values[0];
         r++) {
        const double *right_vector = right.vectors + r * right.length;
        double factor = fixed_sign(right_vector, right.length) * sqrt(singular_values[r]);
        store_vector(fit->a + r * right.length, 1, right_vector, right.length, factor);
        store_vector(fit->b + r, fit->rank, left.vectors + r * left.length, left.length, factor);
    }
    free(singular_values);
    side_free(&left);
    side_free(&right);
    return fitted || error_set(error, ERROR_SETUP, "the SVD failed; use --combination-type cat");
}
