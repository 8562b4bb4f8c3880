/* One adapter out of several weighted ones, as PEFT's add_weighted_adapter makes it. */
#include "model/adapters/adapters_internal.h"

#include <dlfcn.h>
#include <lapacke.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"

/* ---- The best fit of a lower rank to a product of thin factors, without forming the product. With b = Qb Rb
 * and transposed a = Qa Ra, the product is Qb (Rb transposed Ra) transposed Qa, and only the small matrix in
 * the middle needs an SVD. Matrices of doubles are in column-major order. ---- */

#define LAPACKE_LIBRARY "liblapacke.so.3"
/* Beside the largest of its kind, a singular value or a vector's element this small is lost in the operands.
 */
#define NEGLIGIBLE 0x1p-20

enum {
    KEPT_BITS = 11 /* as many as f16, the finer operand type, has */
};

/* LAPACKE is opened only when it is wanted, so that other deployments can do without. */
struct lapack {
    void *library;
    __typeof__(LAPACKE_dgeqrf) *qr;
    __typeof__(LAPACKE_dormqr) *multiply_by_q;
    __typeof__(LAPACKE_dgesdd) *svd;
};

static struct lapack *lapack_open(struct error *error) {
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

static void lapack_close(struct lapack *lapack) {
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

/* Fills the zeroed factors of `fit` from `exact`, which has the same inputs and outputs, and a scale of 1.
 * Libraries and processors differ in a double's last bits. The result is rounded far above those, so that
 * they almost never show. */
static bool svd_fit(struct lora_layer *fit, const struct lora_layer *exact, const struct lapack *lapack,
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

/* ---- The combinations. ---- */

const char *const COMBINATION_NAMES[] = {"svd", "linear", "cat", NULL};

struct merger {
    struct lora *merged;
    const struct lora *sources;
    const double *weights;
    int count;
    struct lapack *lapack; /* NULL until a layer needs it */
};

/* What the sources have for one module. */
struct terms {
    const struct lora_layer *layers[MAX_ADAPTERS];
    double factors[MAX_ADAPTERS]; /* each one's weight times its scale */
    int count;
    int total_rank;
};

static struct lora_layer *add_layer(struct lora *lora, const struct terms *terms, int rank) {
    const struct lora_layer *first = terms->layers[0];
    return lora_add_layer(lora, first->key, first->outputs, first->inputs, rank);
}

/* Adds the term's factors, each times a number, to the ranks of `sum` from `first_rank` on. */
static void accumulate(struct lora_layer *sum, int first_rank, const struct lora_layer *term, double a_factor,
                       double b_factor) {
    float *a = sum->a + (size_t)first_rank * sum->inputs;
    for (size_t i = 0; i < (size_t)term->rank * term->inputs; i++) {
        a[i] += (float)(a_factor * term->a[i]);
    }
    for (size_t output = 0; output < (size_t)term->outputs; output++) {
        for (int r = 0; r < term->rank; r++) {
            sum->b[output * sum->rank + first_rank + r] +=
                (float)(b_factor * term->b[output * term->rank + r]);
        }
    }
}

static const struct lora_layer *concatenate(struct lora *lora, const struct terms *terms) {
    struct lora_layer *sum = add_layer(lora, terms, terms->total_rank);
    int first_rank = 0;
    for (int i = 0; i < terms->count; i++) {
        accumulate(sum, first_rank, terms->layers[i], 1, terms->factors[i]);
        first_rank += terms->layers[i]->rank;
    }
    return sum;
}

static bool merge_cat(struct merger *merger, const struct terms *terms, struct error *error) {
    if (terms->total_rank > MAX_LORA_RANK) {
        return error_set(error, ERROR_SETUP, "the ranks add up to more than %d; use --combination-type svd",
                         MAX_LORA_RANK);
    }
    concatenate(merger->merged, terms);
    return true;
}

static bool merge_linear(struct merger *merger, const struct terms *terms, struct error *error) {
    struct lora_layer *sum = add_layer(merger->merged, terms, terms->layers[0]->rank);
    for (int i = 0; i < terms->count; i++) {
        if (terms->layers[i]->rank != sum->rank) {
            return error_set(error, ERROR_SETUP,
                             "--combination-type linear needs equal ranks, not %d and %d; use svd or cat",
                             sum->rank, terms->layers[i]->rank);
        }
        double root = sqrt(fabs(terms->factors[i]));
        accumulate(sum, 0, terms->layers[i], copysign(root, terms->factors[i]), root);
    }
    return true;
}

static bool merge_svd(struct merger *merger, const struct terms *terms, struct error *error) {
    int rank = merger->merged->largest_rank;
    if (terms->total_rank <= rank) {
        return merge_cat(merger, terms, error);
    }
    if (!merger->lapack) {
        merger->lapack = lapack_open(error);
    }
    struct lora exact = {0};
    bool fitted = merger->lapack && svd_fit(add_layer(merger->merged, terms, rank),
                                            concatenate(&exact, terms), merger->lapack, error);
    lora_free(&exact);
    return fitted;
}

static bool (*const MERGES[])(struct merger *merger, const struct terms *terms, struct error *error) = {
    [COMBINATION_SVD] = merge_svd,
    [COMBINATION_LINEAR] = merge_linear,
    [COMBINATION_CAT] = merge_cat,
};

static bool gather_terms(struct terms *terms, const struct merger *merger, const struct lora_layer *like,
                         struct error *error) {
    for (int i = 0; i < merger->count; i++) {
        const struct lora_layer *layer = lora_find(&merger->sources[i], like->key);
        if (!layer) {
            continue;
        }
        if (layer->outputs != like->outputs || layer->inputs != like->inputs) {
            return error_set(error, ERROR_SETUP, "%s was made for another model than the adapters before it",
                             merger->sources[i].directory);
        }
        terms->layers[terms->count] = layer;
        terms->factors[terms->count++] = merger->weights[i] * layer->scale;
        terms->total_rank += layer->rank;
    }
    return true;
}

/* A module is merged when the first source that has it is met. */
static bool merge_source(struct merger *merger, const struct lora *source, enum combination combination,
                         struct error *error) {
    for (size_t i = 0; i < source->layer_count; i++) {
        const struct lora_layer *layer = &source->layers[i];
        struct terms terms = {0};
        if (!gather_terms(&terms, merger, layer, error) ||
            (terms.layers[0] == layer && !MERGES[combination](merger, &terms, error))) {
            return error_prefix(error, "merging %.200s", layer->key);
        }
    }
    return true;
}

bool lora_merge(struct lora *merged, const struct lora *sources, const double *weights, int count,
                enum combination combination, struct error *error) {
    for (int i = 0; i < count; i++) {
        if (merged->score_head && sources[i].score_head) {
            return error_set(error, ERROR_SETUP,
                             "%s is the second adapter with a score head; only one may have it",
                             sources[i].directory);
        }
        merged->score_head = merged->score_head ? merged->score_head : sources[i].score_head;
        merged->largest_rank = MAX(merged->largest_rank, sources[i].largest_rank);
        for (size_t j = 0; j < sources[i].saved_count; j++) {
            struct saved_tensor saved = sources[i].saved[j];
            saved.weight = weights[i];
            lora_add_saved(merged, saved);
        }
    }
    struct merger merger = {merged, sources, weights, count};
    bool is_merged = true;
    for (int i = 0; is_merged && i < count; i++) {
        is_merged = merge_source(&merger, &sources[i], combination, error);
    }
    lapack_close(merger.lapack);
    if (is_merged) {
        lora_sort(merged);
    }
    return is_merged;
}
