/* Fitting adapters to a model's layers, and giving their terms to a back end. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "model/adapters/adapters_internal.h"

#define USE_ITS_BASE "; serve it on the model that it was trained on"

/* ---- Whole tensors that PEFT saves beside the factors: modules_to_save, the embeddings and the head. What a
 * matrix differs by from the model's becomes terms of full rank, whose `a` is the identity. ---- */

/* Training may have held the model in bf16 or f16, whatever its files have. */
static bool is_same_in_16_bits(float base, float saved) {
    return fabsf(base - saved) <= fabsf(base) * 0x1p-8F + 0x1p-24F;
}

static bool check_shape(const struct stored_tensor *tensor, struct linear_shape shape, struct error *error) {
    int rank = shape.inputs > 1 ? 2 : 1;
    int rows = shape.transposed ? shape.inputs : shape.outputs;
    int columns = shape.transposed ? shape.outputs : shape.inputs;
    return (tensor->rank == rank && tensor->shape[0] == rows && (rank == 1 || tensor->shape[1] == columns)) ||
           error_set(
               error, ERROR_SETUP,
               "tensor %.200s does not have the shape of the model's, as after adding tokens; " MERGE_IT,
               tensor->name);
}

/* Sets `is_changed`. Unless `sums` is NULL, adds the differences to it, times the tensor's weight. */
static bool subtract(float *sums, struct saved_tensor *saved, const struct tensor *theirs,
                     const struct tensor *base, struct error *error) {
    size_t columns = base->columns;
    float *base_row = memory_new(2 * columns, sizeof *base_row);
    float *saved_row = base_row + columns;
    bool finite = true;
    for (int row = 0; row < base->rows; row++) {
        tensor_read_row(base_row, base, row);
        tensor_read_row(saved_row, theirs, row);
        for (size_t i = 0; i < columns; i++) {
            finite &= isfinite(saved_row[i]) != 0;
            saved->is_changed |= !is_same_in_16_bits(base_row[i], saved_row[i]);
        }
        for (size_t i = 0; sums && i < columns; i++) {
            sums[row * columns + i] += (float)saved->weight * (saved_row[i] - base_row[i]);
        }
    }
    free(base_row);
    return finite ||
           error_set(error, ERROR_SETUP, "tensor %.200s has a value that is not finite", saved->tensor->name);
}

/* As `subtract`, by the model's layer or vector. `sums` is [outputs, inputs]. */
static bool saved_compare(float *sums, struct saved_tensor *saved, const struct linear *linear,
                          struct error *error) {
    const struct linear copy = {.shape = linear->shape, .tensors[LINEAR_WEIGHT] = saved->tensor};
    struct host_matrix theirs = {0};
    struct host_matrix base = {0};
    bool compared = check_shape(saved->tensor, linear->shape, error) &&
                    linear_convert(&theirs, &copy, LINEAR_UNQUANTIZED, error) &&
                    linear_convert(&base, linear, LINEAR_UNQUANTIZED, error) &&
                    subtract(sums, saved, &theirs.tensor, &base.tensor, error);
    host_matrix_free(&theirs);
    host_matrix_free(&base);
    linear_release(&copy);
    linear_release(linear);
    return compared;
}

/* A vector's `linear` has its tensor's name, and a matrix's its module's. */
static bool is_of(const struct saved_tensor *saved, const struct linear *linear) {
    const char *key = lora_key(linear->name);
    size_t length = strlen(key);
    return strncmp(saved->key, key, length) == 0 &&
           strcmp(saved->key + length, linear->shape.inputs > 1 ? ".weight" : "") == 0;
}

/* Every row is scaled by a norm's one vector, and gets a linear layer's one bias. */
static bool check_vector(const struct adapter_list *list, const struct saved_tensor *saved,
                         struct error *error) {
    return (list->merged && list->count == 1) ||
           error_set(
               error, ERROR_SETUP,
               "tensor %.200s is a trained norm or bias, which would apply to every job; serve its adapter "
               "with --adapters-dir, and without --lora-modules",
               saved->tensor->name);
}

static bool claim(struct adapter_list *list, struct saved_tensor *saved, const struct linear *linear,
                  struct error *error) {
    size_t inputs = linear->shape.inputs;
    saved->is_claimed = true;
    if (!saved_compare(NULL, saved, linear, error)) {
        return false;
    }
    if (saved->is_changed && inputs > 1) {
        list->bytes += inputs * (inputs + linear->shape.outputs) * sizeof(uint16_t);
    }
    return !saved->is_changed || inputs > 1 || check_vector(list, saved, error);
}

bool adapters_claim_saved(struct adapters *adapters, const struct linear *linear, struct error *error) {
    for (const struct lora *lora = adapters->served; lora < adapters->served + adapters->list.count; lora++) {
        for (struct saved_tensor *saved = lora->saved; saved < lora->saved + lora->saved_count; saved++) {
            if (is_of(saved, linear) && !claim(&adapters->list, saved, linear, error)) {
                return error_prefix(error, "the adapter %s does not fit", saved->directory);
            }
        }
    }
    return true;
}

void adapters_pass_over(struct adapters *adapters, const char *module) {
    struct linear linear = {.shape.inputs = INT32_MAX};
    snprintf(linear.name, sizeof linear.name, "%s", module);
    for (const struct lora *lora = adapters->served; lora < adapters->served + adapters->list.count; lora++) {
        for (struct saved_tensor *saved = lora->saved; saved < lora->saved + lora->saved_count; saved++) {
            saved->is_claimed |= is_of(saved, &linear);
        }
    }
}

/* What an adapter's saved tensors add to a claimed layer or vector: [outputs, inputs], or NULL for nothing.
 * The caller frees it, on failure too. */
static bool saved_difference(float **difference, const struct lora *lora, const struct linear *linear,
                             struct error *error) {
    *difference = NULL;
    for (struct saved_tensor *saved = lora->saved; saved < lora->saved + lora->saved_count; saved++) {
        if (!saved->is_changed || !is_of(saved, linear)) {
            continue;
        }
        if (!*difference) {
            *difference = memory_new((size_t)linear->shape.outputs * linear->shape.inputs, sizeof(float));
        }
        if (!saved_compare(*difference, saved, linear, error)) {
            return false;
        }
    }
    return true;
}

bool adapters_change_vector(const struct adapters *adapters, struct host_matrix *vector,
                            const struct linear *linear, struct error *error) {
    float *difference = NULL;
    bool changed = saved_difference(&difference, &adapters->served[0], linear, error);
    if (difference) {
        host_matrix_to_f32(vector);
        for (int i = 0; i < vector->tensor.columns; i++) {
            ((float *)vector->elements)[i] += difference[i];
        }
    }
    free(difference);
    return changed;
}

/* ---- The factors. ---- */

/* The adapters that were read from folders: the named ones, and then the sources. NULL past the end. */
static const struct lora *saved_adapter(const struct adapters *adapters, int index) {
    int named = adapters->list.count - (adapters->list.merged != 0);
    if (index < named) {
        return &adapters->served[index];
    }
    return index - named < adapters->source_count ? &adapters->sources[index - named] : NULL;
}

static bool check_base_copy(const struct stored_tensor *tensor, const struct linear *linear,
                            struct error *error) {
    struct saved_tensor copy = {.tensor = tensor};
    return saved_compare(NULL, &copy, linear, error) &&
           (!copy.is_changed ||
            error_set(error, ERROR_SETUP, "tensor %.200s differs from the model's" USE_ITS_BASE,
                      tensor->name));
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
    return adapters_claim_saved(adapters, linear, error);
}

static bool refuse_unclaimed(const char *directory, const char *key, struct error *error) {
    return error_set(error, ERROR_SETUP,
                     "the adapter %s does not fit: it changes %.200s, which this model lacks or cannot adapt",
                     directory, key);
}

bool adapters_check_claimed(const struct adapters *adapters, struct error *error) {
    const struct lora *lora = NULL;
    for (int i = 0; (lora = saved_adapter(adapters, i)); i++) {
        for (size_t j = 0; j < lora->layer_count; j++) {
            if (!lora->layers[j].is_claimed) {
                return refuse_unclaimed(lora->directory, lora->layers[j].key, error);
            }
        }
    }
    for (lora = adapters->served; lora < adapters->served + adapters->list.count; lora++) {
        for (size_t j = 0; j < lora->saved_count; j++) {
            if (!lora->saved[j].is_claimed) {
                return refuse_unclaimed(lora->saved[j].directory, lora->saved[j].key, error);
            }
        }
    }
    return true;
}

/* One adapter's terms for one weight, and the memory that they point into. A zeroed one is empty. */
struct terms {
    struct lora_term *items;
    size_t count;
    size_t capacity;
    float **owned;
    size_t owned_count;
    size_t owned_capacity;
};

static float *own(struct terms *terms, float *values) {
    terms->owned = memory_grow(terms->owned, &terms->owned_capacity, terms->owned_count + 1, sizeof values);
    return terms->owned[terms->owned_count++] = values;
}

static void add_term(struct terms *terms, struct lora_term term) {
    terms->items = memory_grow(terms->items, &terms->capacity, terms->count + 1, sizeof term);
    terms->items[terms->count++] = term;
}

static void terms_free(struct terms *terms) {
    while (terms->owned_count > 0) {
        free(terms->owned[--terms->owned_count]);
    }
    free(terms->owned);
    free(terms->items);
}

/* The factors are padded with ranks of zeros, and `b` has the scale in it. */
static void add_factors(struct terms *terms, const struct lora_layer *layer, const struct adapted_rows *rows,
                        int first_output) {
    int rank = roundup(layer->rank, TERM_UNIT);
    float *a = own(terms, memory_new((size_t)rank * layer->inputs, sizeof *a));
    float *b = own(terms, memory_new((size_t)rows->row_count * rank, sizeof *b));
    memcpy(a, layer->a, sizeof *a * layer->rank * layer->inputs);
    for (size_t row = 0; row < (size_t)rows->row_count; row++) {
        for (int r = 0; r < layer->rank; r++) {
            b[row * rank + r] = (float)(layer->scale * layer->b[(rows->first_row + row) * layer->rank + r]);
        }
    }
    add_term(terms, (struct lora_term){first_output, tensor_dense(a, DTYPE_F32, rank, layer->inputs),
                                       tensor_dense(b, DTYPE_F32, rows->row_count, rank)});
}

static struct tensor make_identity(struct terms *terms, int size) {
    float *values = own(terms, memory_new((size_t)size * size, sizeof *values));
    for (size_t i = 0; i < (size_t)size; i++) {
        values[i * size + i] = 1;
    }
    return tensor_dense(values, DTYPE_F32, size, size);
}

/* Any f32 matrix is a sum of terms, each of which picks some of the inputs. */
static void add_matrix(struct terms *terms, struct tensor matrix, int first_output) {
    const struct tensor identity = make_identity(terms, matrix.columns);
    for (int first = 0; first < matrix.columns; first += MAX_LORA_RANK) {
        struct tensor b = matrix;
        b.data = (const float *)matrix.data + first;
        b.columns = MIN(matrix.columns - first, MAX_LORA_RANK);
        add_term(terms, (struct lora_term){first_output, tensor_slice_rows(&identity, first, b.columns), b});
    }
}

static bool add_difference(struct terms *terms, const struct lora *lora, const struct adapted_rows *rows,
                           int first_output, struct error *error) {
    float *difference = NULL;
    bool found = saved_difference(&difference, lora, rows->linear, error);
    if (own(terms, difference)) {
        size_t inputs = rows->linear->shape.inputs;
        add_matrix(
            terms,
            tensor_dense(difference + rows->first_row * inputs, DTYPE_F32, rows->row_count, (int)inputs),
            first_output);
    }
    return found;
}

static bool make_terms(struct terms *terms, const struct lora *lora, const struct adapted_rows *parts,
                       int part_count, struct error *error) {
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
            add_factors(terms, layer, &rows, first_output);
        }
        if (!add_difference(terms, lora, &rows, first_output, error)) {
            return false;
        }
        first_output += rows.row_count;
    }
    return true;
}

static bool load_terms(struct backend *backend, struct weight *weight, int adapter, const struct terms *terms,
                       struct error *error) {
    return terms->count == 0 ||
           backend->ops->load_adapter(backend, weight, adapter, terms->items, (int)terms->count, error);
}

bool adapters_attach(const struct adapters *adapters, struct backend *backend, struct weight *weight,
                     const struct adapted_rows *parts, int part_count, struct error *error) {
    bool attached = true;
    for (int i = 0; attached && i < adapters->list.count; i++) {
        struct terms terms = {0};
        attached = make_terms(&terms, &adapters->served[i], parts, part_count, error) &&
                   load_terms(backend, weight, i + 1, &terms, error);
        terms_free(&terms);
    }
    return attached;
}

static struct weight *load_floats(struct backend *backend, enum weight_kind kind, const float *values,
                                  int rows, int columns, struct error *error) {
    const struct tensor tensor = tensor_dense(values, DTYPE_F32, rows, columns);
    return backend->ops->load_weight(backend, kind, &tensor, 1, error);
}

static bool load_embedding_delta(struct embedding_delta *change, struct backend *backend, int adapter,
                                 const float *difference, struct linear_shape shape, struct error *error) {
    int width = shape.inputs;
    struct terms terms = {0};
    const float *zeros = own(&terms, memory_new((size_t)width * width, sizeof *zeros));
    float *scales = own(&terms, memory_new(width, sizeof *scales));
    for (int i = 0; i < width; i++) {
        scales[i] = sqrtf(EMBEDDING_DELTA_EPSILON);
    }
    add_matrix(&terms, make_identity(&terms, width), 0);
    change->table = load_floats(backend, WEIGHT_MATRIX, difference, shape.outputs, width, error);
    change->scale = change->table ? load_floats(backend, WEIGHT_VECTOR, scales, 1, width, error) : NULL;
    change->mask = change->scale ? load_floats(backend, WEIGHT_MATRIX, zeros, width, width, error) : NULL;
    bool loaded = change->mask && load_terms(backend, change->mask, adapter, &terms, error);
    terms_free(&terms);
    return loaded;
}

bool adapters_attach_embeddings(const struct adapters *adapters, struct backend *backend,
                                struct embedding_deltas *changes, const struct linear *table,
                                struct error *error) {
    bool attached = true;
    for (int i = 0; attached && i < adapters->list.count; i++) {
        float *difference = NULL;
        attached = saved_difference(&difference, &adapters->served[i], table, error) &&
                   (!difference || load_embedding_delta(&changes->items[changes->count++], backend, i + 1,
                                                        difference, table->shape, error));
        free(difference);
    }
    return attached;
}
