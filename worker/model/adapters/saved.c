/* Whole tensors that PEFT saves beside the factors: those of modules_to_save, and the embeddings and the
 * head. What a matrix differs by from the model's becomes terms of full rank, whose `a` is the identity. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "model/adapters/adapters_internal.h"

/* Training may have held the model in bf16 or f16, whatever its files have. */
static bool is_same_in_16_bits(float base, float saved) {
    return fabsf(base - saved) <= fabsf(base) * 0x1p-8F + 0x1p-24F;
}

/* A vector has one input, and is read as one row. */
static bool convert(struct host_matrix *out, const struct linear *linear, struct error *error) {
    if (linear->shape.inputs > 1) {
        return linear_convert(out, linear, LINEAR_UNQUANTIZED, error);
    }
    const struct stored_tensor *stored = linear->tensors[LINEAR_WEIGHT];
    out->tensor = tensor_dense(stored->data, DTYPE_F32, 1, linear->shape.outputs);
    return stored_float_dtype(&out->tensor.dtype, stored, error);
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

bool saved_compare(float *sums, struct saved_tensor *saved, const struct linear *linear,
                   struct error *error) {
    const struct linear copy = {.shape = linear->shape, .tensors[LINEAR_WEIGHT] = saved->tensor};
    struct host_matrix theirs = {0};
    struct host_matrix base = {0};
    bool compared = check_shape(saved->tensor, linear->shape, error) && convert(&theirs, &copy, error) &&
                    convert(&base, linear, error) &&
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

/* Every row is scaled by a norm's one vector, and gets a product's one bias. */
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

bool saved_difference(float **difference, const struct lora *lora, const struct linear *linear,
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
