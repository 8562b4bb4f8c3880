/* Fitting adapters to a model's layers, and giving their terms to a back end. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "model/adapters/collection.h"

#define USE_ITS_BASE "; serve it on the model that it was trained on"

/* The adapters that were read from folders: the named ones, and then the sources. NULL past the end. */
static const struct lora *saved_adapter(const struct adapters *adapters, int index) {
    int named = adapters->list.count - (adapters->list.merged != 0);
    if (index < named) {
        return &adapters->served[index];
    }
    return index - named < adapters->source_count ? &adapters->sources[index - named] : NULL;
}

/* Training may have held the model in bf16 or f16, whatever its files have. */
static bool are_equal_in_16_bits(const struct tensor *left, const struct tensor *right) {
    int columns = left->columns;
    float *left_row = memory_new(2 * (size_t)columns, sizeof *left_row);
    float *right_row = left_row + columns;
    bool equal = true;
    for (int row = 0; equal && row < left->rows; row++) {
        tensor_read_row(left_row, left, row);
        tensor_read_row(right_row, right, row);
        for (int i = 0; i < columns; i++) {
            equal = equal && fabsf(left_row[i] - right_row[i]) <= fabsf(left_row[i]) * 0x1p-8F + 0x1p-24F;
        }
    }
    free(left_row);
    return equal;
}

static bool check_base_copy(const struct stored_tensor *saved, const struct linear *linear,
                            struct error *error) {
    const int shape[] = {linear->shape.outputs, linear->shape.inputs};
    struct tensor copy = tensor_dense(saved->data, DTYPE_F32, shape[0], shape[1]);
    struct host_matrix base = {0};
    bool is_copy =
        stored_tensor_check_shape(saved, shape, 2, error) && stored_float_dtype(&copy.dtype, saved, error) &&
        linear_convert(&base, linear, LINEAR_PLAIN, error) &&
        (are_equal_in_16_bits(&base.tensor, &copy) ||
         error_set(error, ERROR_SETUP, "tensor %.200s differs from the model's" USE_ITS_BASE, saved->name));
    host_matrix_free(&base);
    stored_release(saved);
    linear_release(linear);
    return is_copy;
}

static bool claim_layer(struct lora_layer *layer, const struct linear *linear, struct error *error) {
    layer->is_claimed = true;
    if (layer->outputs != linear->shape.outputs || layer->inputs != linear->shape.inputs) {
        return error_set(error, ERROR_SETUP, "its %s is [%d, %d] where the model's is [%d, %d]" USE_ITS_BASE,
                         linear->name, layer->outputs, layer->inputs, linear->shape.outputs,
                         linear->shape.inputs);
    }
    return !layer->base_copy || check_base_copy(layer->base_copy, linear, error);
}

bool adapters_claim(struct adapters *adapters, const struct linear *linear, struct error *error) {
    const struct lora *lora = NULL;
    for (int i = 0; (lora = saved_adapter(adapters, i)); i++) {
        struct lora_layer *layer = lora_find(lora, linear->name);
        if (layer && !claim_layer(layer, linear, error)) {
            return error_prefix(error, "the adapter %s does not fit", lora->directory);
        }
    }
    return true;
}

bool adapters_check_claimed(const struct adapters *adapters, struct error *error) {
    const struct lora *lora = NULL;
    for (int i = 0; (lora = saved_adapter(adapters, i)); i++) {
        for (size_t j = 0; j < lora->layer_count; j++) {
            if (!lora->layers[j].is_claimed) {
                return error_set(error, ERROR_SETUP,
                                 "the adapter %s does not fit: it changes %.200s, which this model lacks or "
                                 "cannot adapt",
                                 lora->directory, lora->layers[j].key);
            }
        }
    }
    return true;
}

/* The term owns its factors. They are padded with ranks of zeros, and `b` has the scale in it. */
static struct low_rank make_term(const struct lora_layer *layer, const struct adapted_rows *rows,
                                 int first_output) {
    int rank = roundup(layer->rank, TERM_UNIT);
    float *a = memory_new((size_t)rank * layer->inputs, sizeof *a);
    float *b = memory_new((size_t)rows->row_count * rank, sizeof *b);
    memcpy(a, layer->a, sizeof *a * layer->rank * layer->inputs);
    for (size_t row = 0; row < (size_t)rows->row_count; row++) {
        for (int r = 0; r < layer->rank; r++) {
            b[row * rank + r] = (float)(layer->scale * layer->b[(rows->first_row + row) * layer->rank + r]);
        }
    }
    return (struct low_rank){first_output, tensor_dense(a, DTYPE_F32, rank, layer->inputs),
                             tensor_dense(b, DTYPE_F32, rows->row_count, rank)};
}

/* `terms` has room for one for each part. Returns how many it made. */
static int make_terms(struct low_rank *terms, const struct lora *lora, const struct adapted_rows *parts,
                      int part_count) {
    int term_count = 0;
    int first_output = 0;
    for (int i = 0; i < part_count;) {
        /* Neighbouring rows of a fused module make one term, so that `a` is multiplied once. */
        struct adapted_rows rows = parts[i++];
        while (i < part_count && strcmp(parts[i].linear->name, rows.linear->name) == 0 &&
               parts[i].first_row == rows.first_row + rows.row_count) {
            rows.row_count += parts[i++].row_count;
        }
        const struct lora_layer *layer = lora_find(lora, rows.linear->name);
        if (layer) {
            terms[term_count++] = make_term(layer, &rows, first_output);
        }
        first_output += rows.row_count;
    }
    return term_count;
}

bool adapters_attach(const struct adapters *adapters, struct backend *backend, struct weight *weight,
                     const struct adapted_rows *parts, int part_count, struct error *error) {
    struct low_rank *terms = memory_new(part_count, sizeof *terms);
    bool attached = true;
    for (int i = 0; attached && i < adapters->list.count; i++) {
        int count = make_terms(terms, &adapters->served[i], parts, part_count);
        attached = count == 0 || backend->ops->load_adapter(backend, weight, i + 1, terms, count, error);
        for (int j = 0; j < count; j++) {
            free((void *)terms[j].a.data);
            free((void *)terms[j].b.data);
        }
    }
    free(terms);
    return attached;
}
