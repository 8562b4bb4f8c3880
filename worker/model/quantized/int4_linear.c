/* AWQ, GPTQ and compressed-tensors pack eight 4-bit values into each 32-bit word, from its lowest bits up:
 *
 *                qweight                  qzeros                   scales               g_idx
 *     AWQ        [inputs, outputs / 8]    [groups, outputs / 8]    [groups, outputs]
 *     GPTQ       [inputs / 8, outputs]    [groups, outputs / 8]    [groups, outputs]    [inputs]: its group
 *
 *                weight_packed            weight_zero_point        weight_scale         weight_g_idx
 *     the third  [outputs, inputs / 8]    [outputs / 8, groups]    [outputs, groups]    [inputs]
 *
 * AWQ's eight are the even outputs, and then the odd ones. The others' are in order. Without zero points,
 * compressed-tensors means 8.
 */
#include <float.h>
#include <string.h>

#include "base/memory.h"
#include "model/quantized/blocks.h"
#include "model/quantized/linear.h"
#include "model/quantized/parallel_rows.h"

enum {
    PER_WORD = 8,
    MIDDLE_ZERO = 8
};

/* Where in its word each of eight outputs is. */
static const int AWQ_PLACES[PER_WORD] = {0, 4, 1, 5, 2, 6, 3, 7};

static int group_size(const struct linear *linear) {
    return linear->scheme.group > 0 ? MIN(linear->scheme.group, linear->shape.inputs) : linear->shape.inputs;
}

static int group_count(const struct linear *linear) {
    return howmany(linear->shape.inputs, group_size(linear));
}

static bool take(struct linear *linear, struct shards *shards, struct error *error) {
    int outputs = linear->shape.outputs;
    int inputs = linear->shape.inputs;
    if (outputs % PER_WORD != 0 || inputs % PER_WORD != 0) {
        return error_set(error, ERROR_SETUP, "%s is packed in 4 bits, but its sizes are not multiples of %d",
                         linear->name, PER_WORD);
    }
    bool is_awq = linear->scheme.published == QUANTIZATION_AWQ;
    const struct linear_member awq_weight = {"qweight", STORED_I32, 2, {inputs, outputs / PER_WORD}};
    const struct linear_member gptq_weight = {"qweight", STORED_I32, 2, {inputs / PER_WORD, outputs}};
    const struct linear_member zeros = {"qzeros", STORED_I32, 2, {group_count(linear), outputs / PER_WORD}};
    const struct linear_member scales = {"scales", STORED_F32, 2, {group_count(linear), outputs}};
    const struct linear_member groups = {"g_idx", STORED_I32, 1, {inputs}};
    bool has_groups =
        !is_awq && (linear->scheme.reordered || linear_member_peek(linear, shards, groups.name));
    return linear_member_take(linear, LINEAR_WEIGHT, shards, is_awq ? awq_weight : gptq_weight, error) &&
           linear_member_take(linear, LINEAR_ZEROS, shards, zeros, error) &&
           linear_member_take(linear, LINEAR_SCALES, shards, scales, error) &&
           (!has_groups || linear_member_take(linear, LINEAR_GROUPS, shards, groups, error));
}

static uint32_t word_at(const struct stored_tensor *tensor, size_t index) {
    uint32_t word;
    memcpy(&word, tensor->data + index * sizeof word, sizeof word);
    return word;
}

/* Exchanges the two blocks off the diagonal of every square of 2 * `side` values. */
static inline void exchange_blocks(uint32_t words[PER_WORD], int side, uint32_t left_halves) {
    for (int i = 0; i < PER_WORD; i++) {
        if (!(i & side)) {
            uint32_t difference = ((words[i] >> 4 * side) ^ words[i + side]) & left_halves;
            words[i] ^= difference << 4 * side;
            words[i + side] ^= difference;
        }
    }
}

struct repacking {
    uint32_t *packed;
    const struct linear *linear;
};

/* A row of words is 8 inputs. */
static bool repack_word_rows(const void *task, size_t first, size_t end) {
    const struct repacking *repacking = task;
    const struct linear *linear = repacking->linear;
    size_t row_words = linear->shape.outputs / PER_WORD;
    for (size_t word_row = first; word_row < end; word_row++) {
        for (size_t word = 0; word < row_words; word++) {
            uint32_t square[PER_WORD];
            for (int i = 0; i < PER_WORD; i++) {
                square[i] =
                    word_at(linear->tensors[LINEAR_WEIGHT], (word_row * PER_WORD + i) * row_words + word);
            }
            exchange_blocks(square, 4, 0x0000FFFF);
            exchange_blocks(square, 2, 0x00FF00FF);
            exchange_blocks(square, 1, 0x0F0F0F0F);
            for (int i = 0; i < PER_WORD; i++) {
                repacking->packed[(word_row * row_words + word) * PER_WORD + i] = square[AWQ_PLACES[i]];
            }
        }
    }
    return true;
}

/* Transposes each square of 8 inputs and 8 outputs, which gives GPTQ's qweight. The caller frees it. */
static uint32_t *repack_awq(const struct linear *linear) {
    size_t word_rows = linear->shape.inputs / PER_WORD;
    uint32_t *packed = memory_new(word_rows * linear->shape.outputs, sizeof *packed);
    parallel_rows(repack_word_rows, &(struct repacking){packed, linear}, word_rows, linear->shape.outputs);
    return packed;
}

static void *read_elements(const struct linear *linear) {
    uint32_t *repacked = linear->scheme.published == QUANTIZATION_AWQ ? repack_awq(linear) : NULL;
    const void *words = repacked ? (const void *)repacked : linear->tensors[LINEAR_WEIGHT]->data;
    void *elements =
        elements_transpose(words, linear->shape.inputs / PER_WORD, linear->shape.outputs, sizeof(uint32_t));
    free(repacked);
    return elements;
}

/* GPTQ's first format stores each zero less 1 in 4 bits, so there 15 stands for 0. */
static uint8_t *read_zeros(const struct linear *linear) {
    size_t outputs = linear->shape.outputs;
    size_t groups = group_count(linear);
    uint8_t *zeros = memory_new(outputs, groups);
    for (size_t output = 0; output < outputs; output++) {
        int slot = (int)(output % PER_WORD);
        int place = linear->scheme.published == QUANTIZATION_AWQ ? AWQ_PLACES[slot] : slot;
        for (size_t group = 0; group < groups; group++) {
            uint32_t word = word_at(linear->tensors[LINEAR_ZEROS], (group * outputs + output) / PER_WORD);
            zeros[output * groups + group] = ((word >> 4 * place) + linear->scheme.zero_offset) & 15;
        }
    }
    return zeros;
}

/* Sorts the inputs by their group. Since no group may overflow, all end up full. */
static bool sort_inputs(int32_t *order, const struct linear *linear, struct error *error) {
    const struct stored_tensor *groups = linear->tensors[LINEAR_GROUPS];
    int inputs = linear->shape.inputs;
    int size = group_size(linear);
    int *filled = memory_new(group_count(linear), sizeof *filled);
    bool sorted = true;
    for (int input = 0; sorted && input < inputs; input++) {
        int group = (int32_t)word_at(groups, input);
        sorted =
            group >= 0 && group < group_count(linear) && filled[group] < MIN(size, inputs - group * size);
        if (sorted) {
            order[group * size + filled[group]++] = input;
        }
    }
    free(filled);
    return sorted || error_set(error, ERROR_SETUP, "tensor %s does not divide the inputs into groups of %d",
                               groups->name, size);
}

static bool is_in_order(const int32_t *order, int count) {
    for (int i = 0; i < count; i++) {
        if (order[i] != i) {
            return false;
        }
    }
    return true;
}

static bool reorder_columns(const void *task, size_t first_row, size_t end_row) {
    const struct host_matrix *matrix = task;
    const int32_t *order = matrix->columns;
    size_t columns = matrix->tensor.columns;
    uint8_t *values = memory_new(columns, 1);
    for (size_t row = first_row; row < end_row; row++) {
        uint8_t *pairs = (uint8_t *)matrix->elements + row * columns / 2;
        for (size_t pair = 0; pair < columns / 2; pair++) {
            values[2 * pair] = pairs[pair] & 15;
            values[2 * pair + 1] = pairs[pair] >> 4;
        }
        for (size_t pair = 0; pair < columns / 2; pair++) {
            pairs[pair] = values[order[2 * pair]] | values[order[2 * pair + 1]] << 4;
        }
    }
    free(values);
    return true;
}

/* Makes each group's inputs adjacent, as the back ends want them. */
static bool gather_groups(struct host_matrix *matrix, const struct linear *linear, struct error *error) {
    matrix->columns = memory_new(linear->shape.inputs, sizeof *matrix->columns);
    if (!sort_inputs(matrix->columns, linear, error)) {
        return false;
    }
    if (!is_in_order(matrix->columns, linear->shape.inputs)) {
        parallel_rows(reorder_columns, matrix, linear->shape.outputs, linear->shape.inputs);
        matrix->tensor.quantization.columns = matrix->columns;
    }
    return true;
}

static bool convert(struct host_matrix *matrix, const struct linear *linear, struct error *error) {
    /* Some quantizers give a scale the sign that makes the most of the range. */
    float *scales = linear_member_read_scales(linear->tensors[LINEAR_SCALES], -FLT_MAX, error);
    if (!scales) {
        return false;
    }
    matrix->scales = elements_transpose(scales, group_count(linear), linear->shape.outputs, sizeof *scales);
    free(scales);
    matrix->zeros = read_zeros(linear);
    matrix->elements = read_elements(linear);
    matrix->tensor = tensor_dense(matrix->elements, DTYPE_U4, linear->shape.outputs, linear->shape.inputs);
    matrix->tensor.quantization = (struct quantization){group_size(linear), matrix->scales, matrix->zeros};
    return !linear->tensors[LINEAR_GROUPS] || gather_groups(matrix, linear, error);
}

static bool take_packed(struct linear *linear, struct shards *shards, struct error *error) {
    const struct linear_shape *shape = &linear->shape;
    const struct linear_member weight = {
        "weight_packed", STORED_I32, 2, {shape->outputs, shape->inputs / PER_WORD}};
    if (!linear_member_take(linear, LINEAR_WEIGHT, shards, weight, error) ||
        !linear_scales_take(linear, shards, error)) {
        return false;
    }
    linear->scheme.group = linear->scheme.block_columns;
    const struct linear_member zeros = {
        "weight_zero_point", STORED_I32, 2, {howmany(shape->outputs, PER_WORD), group_count(linear)}};
    const struct linear_member groups = {"weight_g_idx", STORED_I32, 1, {shape->inputs}};
    /* Zero points of any other type are left over, which passes if they are all 0. */
    const struct stored_tensor *stored_zeros = linear_member_peek(linear, shards, zeros.name);
    bool has_zeros = stored_zeros && stored_zeros->type == zeros.type;
    return (!has_zeros || linear_member_take(linear, LINEAR_ZEROS, shards, zeros, error)) &&
           (!linear_member_peek(linear, shards, groups.name) ||
            linear_member_take(linear, LINEAR_GROUPS, shards, groups, error));
}

static uint8_t *read_packed_zeros(const struct linear *linear) {
    const struct stored_tensor *stored = linear->tensors[LINEAR_ZEROS];
    size_t groups = group_count(linear);
    uint8_t *zeros = memory_new(linear->shape.outputs, groups);
    for (size_t output = 0; output < (size_t)linear->shape.outputs; output++) {
        for (size_t group = 0; group < groups; group++) {
            zeros[output * groups + group] =
                stored ? word_at(stored, output / PER_WORD * groups + group) >> output % PER_WORD * 4 & 15
                       : MIDDLE_ZERO;
        }
    }
    return zeros;
}

static bool convert_packed(struct host_matrix *matrix, const struct linear *linear, struct error *error) {
    const struct stored_tensor *weight = linear->tensors[LINEAR_WEIGHT];
    bool is_reordered = linear->tensors[LINEAR_GROUPS] != NULL;
    matrix->elements = is_reordered ? memory_copy(weight->data, weight->size) : NULL;
    matrix->tensor = tensor_dense(is_reordered ? matrix->elements : weight->data, DTYPE_U4,
                                  linear->shape.outputs, linear->shape.inputs);
    if (!linear_scales_convert(matrix, linear, -FLT_MAX, error)) {
        return false;
    }
    /* With groups this short, Q4_0's scales of 16 bits make it a tenth smaller. */
    if (group_size(linear) == GROUP_UNIT && !is_reordered && !linear->tensors[LINEAR_ZEROS]) {
        blocks_of_integers(matrix, false);
        return true;
    }
    matrix->tensor.quantization.zeros = matrix->zeros = read_packed_zeros(linear);
    return !is_reordered || gather_groups(matrix, linear, error);
}

static uint8_t random_byte(int level) {
    return (uint8_t)(0x11 + (level + 127) % 15 + (level + 127) / 17 % 15 * 16);
}

const struct linear_format INT4_LINEAR = {
    .dtype = DTYPE_U4,
    .take = take,
    .convert = convert,
    .self_test = {random_byte, .deviation = 4.4F, .roundings = INT8_INPUT_ROUNDINGS},
};

const struct linear_format PACKED_INT4_LINEAR = {
    .dtype = DTYPE_U4,
    .take = take_packed,
    .convert = convert_packed,
    .self_test = {random_byte, .deviation = 4.4F, .roundings = INT8_INPUT_ROUNDINGS},
};
