#include "model/adapters/merge.h"

#include <math.h>

#include "base/memory.h"
#include "model/adapters/svd.h"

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
