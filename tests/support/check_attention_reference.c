#include <assert.h>

#include "base/memory.h"
#include "tests/support/attention_scene.h"

float scene_round_to_fp8(float operand) {
    int exponent;
    frexpf(operand, &exponent);
    double spacing = ldexp(0x1p-4, MAX(exponent, -5));
    return (float)fmax(-448, fmin(rint(operand / spacing) * spacing, 448));
}

static void widen(double *out, const float *in, int count) {
    for (int i = 0; i < count; i++) {
        out[i] = in[i];
    }
}

static void normalise(double *head, int size, const float *scales, float epsilon) {
    double squares = 0;
    for (int i = 0; i < size; i++) {
        squares += head[i] * head[i];
    }
    for (int i = 0; i < size; i++) {
        head[i] *= (scales ? scales[i] : 1) / sqrt(squares / size + epsilon);
    }
}

static void turn(const struct scene *scene, double *head, int position) {
    const float *rope_table = scene_rope_table(scene, position);
    int count = scene->rope_width / 2;
    int mla_rank = scene->shape.mla_rank;
    for (int i = 0; i < count; i++) {
        double *first = mla_rank > 0 ? head + mla_rank + 2 * i : head + i;
        double *second = first + (mla_rank > 0 ? 1 : count);
        double turned = *first * rope_table[i] - *second * rope_table[count + i];
        *second = *second * rope_table[i] + *first * rope_table[count + i];
        *first = turned;
    }
}

/* Heads are counted through the queries, the keys and the values. */
static void prepare_head(const struct scene *scene, double *head, const float *row, int index, int position) {
    const struct kv_shape *shape = &scene->shape;
    int size = shape->head_size;
    int mla_rank = shape->mla_rank;
    const struct attention_case *options = scene->options;
    bool is_query = index < shape->query_heads;
    bool is_value = index >= shape->query_heads + shape->kv_heads;
    if (is_query && mla_rank > 0) {
        widen(head, row + index * mla_rank, mla_rank);
        widen(head + mla_rank, row + scene->input_widths[0] + index * scene->rope_width, scene->rope_width);
    } else {
        widen(head,
              row + (is_value && options->kv == KV_KEYS_AS_VALUES ? index - shape->kv_heads : index) * size,
              size);
    }
    if (is_value) {
        if (options->norms_values) {
            normalise(head, size, NULL, SCENE_VALUE_EPSILON);
        }
        return;
    }
    if (is_query ? options->norms_queries : options->norms_keys) {
        const float *scales = is_query ? scene_query_scales(scene) : scene->key_scales;
        normalise(head, is_query ? size : kv_value_size(shape), options->norms_lack_scales ? NULL : scales,
                  (is_query ? scene->query_norm : scene->key_norm).epsilon);
    }
    turn(scene, head, position);
    for (int i = 0; is_query && options->query_scaling.period > 0 && i < size; i++) {
        int periods = position / options->query_scaling.period;
        head[i] *= 1 + options->query_scaling.beta * log(1 + periods);
    }
}

/* A sequence's heads as the back end should hold them. */
static float *expected_operands(const struct scene *scene, int sequence) {
    int size = scene->shape.head_size;
    assert(size > 0);
    struct sequence range = scene->sequences[sequence];
    float *operands = memory_new(scene->positions * scene->row_width, sizeof *operands);
    for (int position = 0; position < range.end; position++) {
        int first_head = position < range.first ? scene->shape.query_heads : 0;
        for (int index = first_head; index < scene->row_width / size; index++) {
            double head[LARGEST_HEAD] = {0};
            prepare_head(scene, head, scene_row(scene, sequence, position), index, position);
            bool is_fp8 = scene->shape.fp8 && index >= scene->shape.query_heads;
            for (int i = 0; i < size; i++) {
                float operand = backend_rig_round(&scene->rig, head[i]);
                operands[position * scene->row_width + index * size + i] =
                    is_fp8 ? scene_round_to_fp8(operand) : operand;
            }
        }
    }
    return operands;
}

static void compare_head(const struct scene *scene, const float *operands, const float *result, int position,
                         int head) {
    const struct kv_shape *shape = &scene->shape;
    int size = shape->head_size;
    int value_size = kv_value_size(shape);
    int window = scene->options->window;
    const float *query = operands + position * scene->row_width + head * size;
    const float *keys = operands + scene->query_width + head / (shape->query_heads / shape->kv_heads) * size;
    double sums[LARGEST_HEAD] = {0};
    double mass = scene->options->has_sinks ? exp((double)scene_sink(head)) : 0;
    for (int seen = window > 0 ? MAX(position - window + 1, 0) : 0; seen <= position; seen++) {
        const float *key = keys + seen * scene->row_width;
        const float *value = shape->mla_rank > 0 ? key : key + shape->kv_heads * size;
        double score = 0;
        for (int i = 0; i < size; i++) {
            score += (double)query[i] * key[i];
        }
        double weight = exp(score * scene_scale(scene));
        mass += weight;
        for (int i = 0; i < value_size; i++) {
            sums[i] += weight * value[i];
        }
    }
    /* The weights are rounded once and the result once, and no value is over 1.5 unless it is enlarged. */
    double tolerance = ldexp(3 * backend_rig_operand_error(&scene->rig), scene->options->enlarged);
    for (int i = 0; i < value_size; i++) {
        assert_near(result[head * value_size + i], sums[i] / mass, tolerance);
    }
}

void scene_compare(const struct scene *scene) {
    for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
        float *operands = expected_operands(scene, sequence);
        struct sequence range = scene->sequences[sequence];
        for (int position = range.first; position < range.end; position++) {
            for (int head = 0; head < scene->shape.query_heads; head++) {
                compare_head(scene, operands, scene_result(scene, sequence, position), position, head);
            }
        }
        free(operands);
    }
}
