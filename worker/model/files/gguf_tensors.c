#include "model/files/gguf_tensors.h"

#include <math.h>
#include <stdio.h>

#include "base/memory.h"

struct place {
    int layer;        /* -1 outside the layers */
    const char *name; /* after "blk.N." */
};

static struct place place_of(const struct gguf_tensor *tensor) {
    const char *number =
        strncmp(tensor->name, "blk.", strlen("blk.")) == 0 ? tensor->name + strlen("blk.") : "";
    size_t digits = strspn(number, "0123456789");
    if (digits == 0 || digits > 4 || number[digits] != '.') {
        return (struct place){-1, tensor->name};
    }
    return (struct place){(int)strtol(number, NULL, 10), number + digits + 1};
}

static json_int_t setting_of(const struct gguf_source *source, const char *key) {
    return json_integer_value(json_object_get(source->config, key));
}

/* Fills all but its name and its data. */
static bool describe(struct stored_tensor *out, const struct gguf_tensor *tensor, struct error *error) {
    *out = (struct stored_tensor){0};
    if (!stored_type_of_ggml(&out->type, tensor->type, error)) {
        return error_prefix(error, "tensor %s", tensor->name);
    }
    out->size = stored_type_bytes(out->type);
    bool valid = true;
    for (int axis = 0; axis < tensor->rank; axis++) {
        valid = valid && stored_add_axis(out, tensor->shape[axis]);
    }
    return (valid && stored_end_axes(out)) ||
           error_set(error, ERROR_SETUP, "tensor %s has an impossible shape" FETCH_AGAIN, tensor->name);
}

/* The result borrows the name and the data. */
static bool view(struct stored_tensor *out, const struct gguf_tensor *tensor, struct error *error) {
    if (!describe(out, tensor, error)) {
        return false;
    }
    out->name = (char *)tensor->name;
    out->data = tensor->data.data;
    return out->size <= tensor->data.size ||
           error_set(error, ERROR_SETUP, "it is truncated, in tensor %s" FETCH_AGAIN, tensor->name);
}

/* `*row` is NULL for a tensor that no weight is made of, such as those of multi-token prediction. */
static bool find_row(const struct gguf_name **row, const struct gguf_source *source,
                     const struct gguf_tensor *tensor, struct error *error) {
    struct place place = place_of(tensor);
    *row = NULL;
    if (place.layer >= setting_of(source, "num_hidden_layers") &&
        place.layer <
            setting_of(source, "num_hidden_layers") + setting_of(source, "num_nextn_predict_layers")) {
        return true;
    }
    const struct gguf_name *found = gguf_architecture_name(source->architecture, place.name);
    *row = found && found->change != GGUF_DROPPED ? found : NULL;
    return found || error_set(error, ERROR_SETUP, "tensor %s is not supported in a %s model", tensor->name,
                              source->architecture->name);
}

bool gguf_tensors_check(const struct gguf_source *source, struct error *error) {
    for (size_t i = 0; i < source->header.tensor_count; i++) {
        const struct gguf_name *row = NULL;
        struct stored_tensor unused;
        if (!find_row(&row, source, &source->header.tensors[i], error) ||
            (row && !describe(&unused, &source->header.tensors[i], error))) {
            return error_prefix(error, "%s", source->base.path);
        }
    }
    return true;
}

static size_t element_count(const struct stored_tensor *tensor) {
    return tensor->size / stored_type_bytes(tensor->type) * stored_type_block_size(tensor->type);
}

/* For the caller to free. */
static float *decode(const struct stored_tensor *tensor, struct error *error) {
    struct tensor matrix;
    if (!stored_as_matrix(&matrix, tensor, error)) {
        return NULL;
    }
    float *values = memory_new(element_count(tensor), sizeof *values);
    for (int row = 0; row < matrix.rows; row++) {
        tensor_read_row(values + (size_t)row * matrix.columns, &matrix, row);
    }
    return values;
}

/* Takes over `values`. */
static void replace_with_floats(struct stored_tensor *tensor, float *values, size_t count) {
    tensor->type = STORED_F32;
    tensor->size = count * sizeof *values;
    tensor->data = tensor->copy = (char *)values;
}

static bool restore_vector(struct stored_tensor *tensor, enum gguf_change change, struct error *error) {
    size_t count = element_count(tensor);
    float *values = count <= INT32_MAX ? decode(tensor, error) : NULL;
    if (!values) {
        return error_set(error, ERROR_SETUP, "tensor %s must be a vector of numbers", tensor->name);
    }
    for (size_t i = 0; i < count && change != GGUF_FLATTENED; i++) {
        values[i] = change == GGUF_PLUS_ONE ? values[i] - 1 : (float)log(-(double)values[i]);
    }
    replace_with_floats(tensor, values, count);
    tensor->rank = 1;
    tensor->shape[0] = (int)count;
    return true;
}

static bool restore_row_order(struct stored_tensor *tensor, const struct gguf_source *source,
                              struct error *error) {
    json_int_t head_size = setting_of(source, "head_dim");
    if (head_size <= 0) {
        head_size = setting_of(source, "hidden_size") / MAX(setting_of(source, "num_attention_heads"), 1);
    }
    int rows = tensor->shape[0];
    if (head_size <= 0 || head_size % 2 != 0 || rows % head_size != 0 || tensor->size % rows != 0 ||
        (tensor->rank == 1 && stored_type_block_size(tensor->type) > 1)) {
        return error_set(error, ERROR_SETUP, "tensor %s does not have whole heads", tensor->name);
    }
    size_t row_bytes = tensor->size / rows;
    char *copy = memory_new(rows, row_bytes);
    for (int row = 0; row < rows; row++) {
        size_t in_head = row % head_size;
        size_t restored = row - in_head + in_head / 2 + in_head % 2 * (head_size / 2);
        memcpy(copy + restored * row_bytes, tensor->data + row * row_bytes, row_bytes);
    }
    if (source->files) {
        stored_release(tensor);
    }
    tensor->data = tensor->copy = copy;
    return true;
}

/* From `keys` [heads, rank, key size] and the layer's values [heads, value size, rank]. */
static bool join_mla_heads(struct stored_tensor *keys, const struct gguf_source *source, int layer,
                           struct error *error) {
    char name[GGUF_NAME_SIZE];
    snprintf(name, sizeof name, "blk.%d.attn_v_b.weight", layer);
    const struct gguf_tensor *found = gguf_header_find(&source->header, name);
    struct stored_tensor values = {0};
    if (!(found ? view(&values, found, error) : stored_report_missing(name, error))) {
        return false;
    }
    size_t heads = keys->shape[0];
    size_t rank = keys->shape[1];
    size_t key_size = keys->shape[2];
    size_t value_size = values.shape[1];
    if (keys->rank != 3 || values.rank != 3 || values.shape[0] != keys->shape[0] ||
        values.shape[2] != keys->shape[1] || heads * (key_size + value_size) > INT32_MAX) {
        return error_set(error, ERROR_SETUP, "tensor %s does not match the layer's attn_k_b", name);
    }
    float *key_values = decode(keys, error);
    float *value_values = key_values ? decode(&values, error) : NULL;
    if (value_values) {
        size_t rows = heads * (key_size + value_size);
        float *joined = memory_new(rows * rank, sizeof *joined);
        for (size_t head = 0; head < heads; head++) {
            float *out = joined + head * (key_size + value_size) * rank;
            for (size_t i = 0; i < key_size * rank; i++) {
                out[i] = key_values[(head * rank + i % rank) * key_size + i / rank];
            }
            memcpy(out + key_size * rank, value_values + head * value_size * rank,
                   value_size * rank * sizeof *out);
        }
        replace_with_floats(keys, joined, rows * rank);
        keys->rank = 2;
        keys->shape[0] = (int)rows;
    }
    free(key_values);
    free(value_values);
    return keys->copy != NULL;
}

static bool restore(struct stored_tensor *tensor, enum gguf_change change, const struct gguf_source *source,
                    int layer, struct error *error) {
    switch (change) {
    case GGUF_FLATTENED:
    case GGUF_NEGATED_EXP:
    case GGUF_PLUS_ONE:
        return restore_vector(tensor, change, error);
    case GGUF_INTERLEAVED:
        return restore_row_order(tensor, source, error);
    case GGUF_KEY_HEADS:
        return join_mla_heads(tensor, source, layer, error);
    case GGUF_SQUEEZED:
        /* Some files keep the axis of a matrix of one row. */
        if (tensor->rank == 1 || (tensor->rank == 2 && tensor->shape[0] > 1)) {
            tensor->shape[tensor->rank] = tensor->shape[tensor->rank - 1];
            tensor->shape[tensor->rank++ - 1] = 1;
        }
        return true;
    default:
        return true;
    }
}

/* Takes over the tensor's copy. */
static void add_named(struct stored_list *list, struct stored_tensor tensor, const char *stem,
                      const char *ending) {
    char *name = memory_format("%s%s", stem, ending);
    struct stored_tensor *added = stored_list_add(list, name, strlen(name), tensor.type);
    tensor.name = added->name;
    *added = tensor;
    free(name);
}

static bool add_beta_and_alpha(struct stored_list *list, const struct stored_tensor *both, const char *stem,
                               json_int_t key_heads, struct error *error) {
    if (both->rank != 2 || key_heads <= 0 || key_heads > both->shape[0] ||
        both->shape[0] % (2 * key_heads) != 0) {
        return error_set(error, ERROR_SETUP, "tensor %s does not have whole heads", both->name);
    }
    size_t run_bytes = both->size / (2 * key_heads);
    for (int half = 0; half < 2; half++) {
        struct stored_tensor own = *both;
        own.shape[0] /= 2;
        own.size /= 2;
        own.data = own.copy = memory_new(own.size, 1);
        for (json_int_t head = 0; head < key_heads; head++) {
            memcpy(own.copy + head * run_bytes, both->data + (2 * head + half) * run_bytes, run_bytes);
        }
        add_named(list, own, stem, half == 0 ? "b.weight" : "a.weight");
    }
    return true;
}

static bool add_tensor(struct stored_list *list, const struct gguf_source *source,
                       struct stored_tensor *tensor, struct place place, const struct gguf_name *row,
                       struct error *error) {
    const char *layers = source->architecture->layers ? source->architecture->layers : "model.layers";
    char *stem = place.layer < 0 ? memory_copy_text(row->name)
                                 : memory_format("%s.%d.%s", layers, place.layer, row->name);
    bool valid = restore(tensor, row->change, source, place.layer, error);
    if (row->change == GGUF_BETA_ALPHA) {
        valid = add_beta_and_alpha(list, tensor, stem, setting_of(source, "linear_num_key_heads"), error);
    } else if (valid) {
        add_named(list, *tensor, stem, place.name + strlen(row->gguf));
    }
    free(stem);
    return valid;
}

bool gguf_tensors_read(struct stored_list *list, const struct gguf_source *source, struct error *error) {
    /* Tensors that overlap could make far more copies than the files have bytes. */
    size_t bytes_left = source->size;
    for (size_t i = 0; i < source->header.tensor_count; i++) {
        const struct gguf_tensor *tensor = &source->header.tensors[i];
        const struct gguf_name *row = NULL;
        struct stored_tensor stored;
        if (!find_row(&row, source, tensor, error) || (row && !view(&stored, tensor, error))) {
            return false;
        }
        if (row && __builtin_sub_overflow(bytes_left, stored.size, &bytes_left)) {
            return error_set(error, ERROR_SETUP, "tensor %s overlaps another" FETCH_AGAIN, tensor->name);
        }
        if (row && !add_tensor(list, source, &stored, place_of(tensor), row, error)) {
            return false;
        }
    }
    return true;
}
