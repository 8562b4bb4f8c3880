#include <math.h>

#include "base/memory.h"
#include "tests/support/random_matrix.h"

struct layer_shape {
    int rows;
    int width;
    int hidden;
    struct gating gating;
    bool has_bias;
    struct matrix_type type;
    enum epilogue activation; /* SwiGLU, unless it says otherwise */
    struct gate_clamp clamp;
    bool has_expert_biases;
    bool has_scales;
};

static const struct layer_shape SHAPES[] = {
    {110, 40, 24, {4, 2, .normalize = true, .scale = 1}},
    {9, 16, 8, {MAX_EXPERTS, 16, .scale = 1}},
    {14, 48, 40, {12, 3, SCORING_SOFTMAX, 4, 2, 1, false, 16}},
    {14, 32, 16, {16, 4, SCORING_SIGMOID, 4, 2, 2, true, 2.5F}, true},
    {14, 72, 40, {4, 2, .scale = 1}, false, {DTYPE_I8, INT8_GROUP}},
    {14, 64, 32, {4, 1, .scale = 1}, false, {DTYPE_FP8, 32}},
    {14, 64, 64, {3, 3, .scale = 1}, false, {DTYPE_U4, 32, true}},
};

static const struct layer_shape VARIANTS[] = {
    {14,
     40,
     24,
     {4, 2, .normalize = true, .scale = 1},
     .clamp = {0.75F, 1.702F, 1},
     .has_expert_biases = true},
    {6,
     64,
     96,
     {3, 2, .scale = 1},
     false,
     {DTYPE_I8, INT8_GROUP},
     .clamp = {1, 1},
     .has_expert_biases = true},
    {14, 32, 24, {6, 3, .normalize = true, .scale = 1}, .activation = EPILOGUE_GELU_GATE, .has_scales = true},
    {6,
     16,
     40,
     {40, MAX_CHOSEN_EXPERTS, SCORING_SIGMOID, .normalize = true, .scale = 2, .epsilon = 9},
     true,
     .activation = EPILOGUE_RELU2},
    {14, 24, 16, {8, 3, SCORING_SQRT_SOFTPLUS, .normalize = true, .scale = 1.5F}, true},
    {14, 24, 16, {5, 3, SCORING_SQRT_SOFTPLUS, .normalize = true, .scale = 1, .is_given = true}},
};

static const int SMALL_BATCHES[] = {1, 2, 5};

/* A call of moe. */
struct mixing {
    const struct backend_ops *ops;
    struct experts *experts;
    struct activation *in;
    struct activation *scores;
    struct activation *out;
};

struct layer {
    struct backend_rig rig;
    struct layer_shape shape;
    struct random_matrix gate_up[MAX_EXPERTS];
    struct random_matrix down[MAX_EXPERTS];
    struct random_matrix inputs;
    int up_rows;
    int score_width;
    float *up_biases;   /* [experts, up_rows] */
    float *down_biases; /* [experts, width] */
    float *scales;      /* [experts] */
    float *scores;
    float *biases;
    float *before;
    struct mixing all_rows;
    struct mixing output_rows;
};

static void mix(void *model, struct step *step) {
    const struct mixing *mixing = model;
    mixing->ops->moe(step, mixing->out, mixing->in, mixing->scores, mixing->experts);
}

static struct mixing new_mixing(struct layer *layer, const struct expert_weights *weights,
                                enum extent extent) {
    struct backend_rig *rig = &layer->rig;
    struct error error;
    struct mixing mixing = {rig->ops, rig->ops->new_experts(rig->backend, weights, &error)};
    assert_non_null(mixing.experts);
    mixing.in = backend_rig_activation(rig, extent, layer->shape.width, PRECISION_OPERAND);
    mixing.scores = backend_rig_activation(rig, extent, layer->score_width, PRECISION_F32);
    mixing.out = backend_rig_activation(rig, extent, layer->shape.width, PRECISION_F32);
    return mixing;
}

/* These draw no random numbers where a shape lacks them. */
static float *optional_values(struct backend_rig *rig, bool are_present, int count) {
    return are_present ? backend_rig_random_values(rig, count, 0.5F) : memory_new(count, sizeof(float));
}

static void give_experts(struct layer *layer) {
    const struct gating *gating = &layer->shape.gating;
    for (int row = 0; row < layer->shape.rows; row++) {
        for (int i = 0; i < gating->chosen; i++) {
            int expert = (row + i * row / 2) % gating->experts;
            layer->scores[row * layer->score_width + gating->experts + i] =
                (float)(expert - GIVEN_EXPERT_OFFSET);
        }
    }
}

static void set_up(struct layer *layer) {
    struct backend_rig *rig = &layer->rig;
    struct layer_shape shape = layer->shape;
    int count = shape.gating.experts;
    struct weight *gate_up[MAX_EXPERTS];
    struct weight *down[MAX_EXPERTS];
    int up_parts = epilogue_is_gated(shape.activation) ? 2 : 1;
    layer->up_rows = up_parts * shape.hidden;
    layer->score_width = count + (shape.gating.is_given ? shape.gating.chosen : 0);
    for (int i = 0; i < count; i++) {
        layer->gate_up[i] = random_matrix_new(rig, shape.type, layer->up_rows, shape.width, 0.5F);
        layer->down[i] = random_matrix_new(rig, shape.type, shape.width, shape.hidden, 0.5F);
        gate_up[i] = random_matrix_load(rig, &layer->gate_up[i], up_parts > 1 ? WEIGHT_GATED : WEIGHT_MATRIX,
                                        up_parts);
        down[i] = random_matrix_load(rig, &layer->down[i], WEIGHT_MATRIX, 1);
    }
    layer->inputs = random_matrix_new(rig, (struct matrix_type){DTYPE_F32}, shape.rows, shape.width, 1);
    layer->before = backend_rig_random_values(rig, (size_t)shape.rows * shape.width, 1);
    layer->biases = backend_rig_random_values(rig, count, shape.has_bias ? 1 : 0);
    layer->scores = backend_rig_random_values(rig, (size_t)shape.rows * layer->score_width, 2);
    for (int i = 0; i < count; i++) {
        layer->scores[i] = 0.5F; /* the first row is all ties */
    }
    if (shape.gating.is_given) {
        give_experts(layer);
    }
    struct expert_weights weights = {
        shape.gating,     shape.has_bias ? backend_rig_vector(rig, layer->biases, count) : NULL,
        gate_up,          down,
        shape.activation, shape.clamp};
    layer->up_biases = optional_values(rig, shape.has_expert_biases, count * layer->up_rows);
    layer->down_biases = optional_values(rig, shape.has_expert_biases, count * shape.width);
    struct weight *up_biases[MAX_EXPERTS];
    struct weight *down_biases[MAX_EXPERTS];
    for (int i = 0; shape.has_expert_biases && i < count; i++) {
        up_biases[i] = backend_rig_vector(rig, layer->up_biases + i * layer->up_rows, layer->up_rows);
        down_biases[i] = backend_rig_vector(rig, layer->down_biases + i * shape.width, shape.width);
        weights.up_biases = up_biases;
        weights.down_biases = down_biases;
    }
    layer->scales = optional_values(rig, shape.has_scales, count);
    for (int i = 0; i < count; i++) {
        layer->scales[i] += 1;
    }
    weights.scales = shape.has_scales ? backend_rig_vector(rig, layer->scales, count) : NULL;

    backend_rig_reserve(rig, shape.rows, 1, shape.rows);
    layer->all_rows = new_mixing(layer, &weights, EXTENT_ROWS);
    layer->output_rows = new_mixing(layer, &weights, EXTENT_OUTPUTS);
}

static void write_last_rows(const struct layer *layer, const struct mixing *mixing, int rows) {
    struct backend *backend = layer->rig.backend;
    struct layer_shape shape = layer->shape;
    int first = shape.rows - rows;
    backend->ops->write(backend, mixing->in, layer->inputs.values + first * shape.width, rows);
    backend->ops->write(backend, mixing->scores, layer->scores + first * layer->score_width, rows);
    backend->ops->write(backend, mixing->out, layer->before + first * shape.width, rows);
}

/* Mixes the last `rows` rows. */
static void run(struct layer *layer, int rows) {
    write_last_rows(layer, &layer->all_rows, rows);
    backend_rig_run_rows(&layer->rig, rows, mix, &layer->all_rows);
}

/* How many of the values come before this one, when the largest is first and ties go to the lower index. */
static int place_of(const double *values, int count, int index) {
    int place = 0;
    for (int i = 0; i < count; i++) {
        place += values[i] > values[index] || (values[i] == values[index] && i < index);
    }
    return place;
}

static void shut_out_groups(double *merits, const struct gating *gating) {
    int size = gating->experts / gating->groups;
    double sums[MAX_EXPERTS] = {0};
    for (int i = 0; i < gating->experts; i++) {
        bool leads = place_of(merits + i / size * size, size, i % size) < gating->group_top_k;
        sums[i / size] += leads ? merits[i] : 0;
    }
    for (int i = 0; i < gating->experts; i++) {
        merits[i] = place_of(sums, gating->groups, i / size) < gating->chosen_groups ? merits[i] : -INFINITY;
    }
}

/* shares [experts], with 0 for those that are not chosen. */
static void plain_shares(double *shares, const struct layer *layer, int row) {
    const struct gating *gating = &layer->shape.gating;
    const float *scores = layer->scores + row * layer->score_width;
    double total = 0;
    for (int i = 0; i < gating->experts; i++) {
        total += exp((double)scores[i]);
    }
    double merits[MAX_EXPERTS] = {0};
    for (int i = 0; i < gating->experts; i++) {
        double power = exp((double)scores[i]);
        shares[i] = gating->scoring == SCORING_SQRT_SOFTPLUS
                        ? sqrt(log1p(power))
                        : power / (gating->scoring == SCORING_SIGMOID ? 1 + power : total);
        merits[i] = shares[i] + layer->biases[i];
    }
    if (gating->groups > 1) {
        shut_out_groups(merits, gating);
    }
    double chosen_total = gating->epsilon;
    for (int i = 0; i < gating->experts; i++) {
        int times = !gating->is_given && place_of(merits, gating->experts, i) < gating->chosen;
        for (int place = gating->experts; place < layer->score_width; place++) {
            times += (int)scores[place] + GIVEN_EXPERT_OFFSET == i;
        }
        shares[i] *= times;
        chosen_total += shares[i];
    }
    for (int i = 0; i < gating->experts; i++) {
        shares[i] *= layer->scales[i] * gating->scale / (gating->normalize ? chosen_total : 1);
    }
}

static struct estimate up_sum(const struct layer *layer, int expert, int output, const float *in) {
    struct estimate sum = random_matrix_dot(&layer->gate_up[expert], output, in);
    sum.value += layer->up_biases[expert * layer->up_rows + output];
    return estimate_as_short_sum(&layer->rig, sum);
}

static struct estimate hidden_value(const struct layer *layer, int expert, int index, const float *in) {
    const struct layer_shape *shape = &layer->shape;
    struct estimate first = up_sum(layer, expert, index, in);
    if (!epilogue_is_gated(shape->activation)) {
        return estimate_activated(first, shape->activation);
    }
    struct estimate up = up_sum(layer, expert, shape->hidden + index, in);
    if (shape->clamp.limit == 0) {
        return estimate_multiply(estimate_activated(first, shape->activation), up);
    }
    double limit = shape->clamp.limit;
    double gate = fmin(first.value, limit);
    first = (struct estimate){gate / (1 + exp(-shape->clamp.alpha * gate)),
                              estimate_activated(first, shape->activation).error};
    up.value = fmax(-limit, fmin(up.value, limit)) + shape->clamp.up_offset;
    return estimate_multiply(first, estimate_as_short_sum(&layer->rig, up));
}

/* The errors of the hidden values are independent, so they add as squares. */
static void add_answer(struct estimate *sums, const struct layer *layer, int row, int expert, double share) {
    int width = layer->shape.width;
    int count = layer->shape.hidden;
    const float *in = layer->inputs.values + row * width;
    float *hidden = memory_new(count, sizeof *hidden);
    double squares = 0;
    for (int i = 0; i < count; i++) {
        struct estimate value = estimate_as_operand(&layer->rig, hidden_value(layer, expert, i, in));
        hidden[i] = (float)value.value;
        squares += value.error * value.error;
    }
    for (int i = 0; i < width; i++) {
        struct estimate answer = random_matrix_dot(&layer->down[expert], i, hidden);
        sums[i].value += share * (answer.value + layer->down_biases[expert * width + i]);
        sums[i].error += fabs(share) * (answer.error + sqrt(squares));
    }
    free(hidden);
}

static void compare_row(const struct layer *layer, const float *actual, int row) {
    int width = layer->shape.width;
    double shares[MAX_EXPERTS] = {0};
    plain_shares(shares, layer, row);
    struct estimate *sums = memory_new(width, sizeof *sums);
    for (int expert = 0; expert < layer->shape.gating.experts; expert++) {
        if (shares[expert] != 0) {
            add_answer(sums, layer, row, expert, shares[expert]);
        }
    }
    for (int i = 0; i < width; i++) {
        assert_near(actual[i], layer->before[row * width + i] + sums[i].value, sums[i].error + 1e-6);
    }
    free(sums);
}

/* A step of two rows, with no output and then with one. */
static void check_output_rows(struct layer *layer, const float *whole) {
    int width = layer->shape.width;
    int32_t zeros[2] = {0};
    struct span span = {.row_count = 2};
    for (int outputs = 0; outputs <= 1; outputs++) {
        write_last_rows(layer, &layer->output_rows, 1);
        struct batch batch = {zeros, 2, &span, 1, zeros, 1, &(int32_t){1}, outputs};
        backend_rig_run(&layer->rig, &batch, mix, &layer->output_rows);
    }
    float *one = backend_rig_read(&layer->rig, layer->output_rows.out, 1, width);
    assert_memory_equal(one, whole + (layer->shape.rows - 1) * width, width * sizeof *one);
    free(one);
}

static void check_nan_scores_spoil_one_row(struct layer *layer, const float *whole) {
    struct layer_shape shape = layer->shape;
    for (int i = 0; i < layer->score_width; i++) {
        layer->scores[(shape.rows - 2) * layer->score_width + i] = NAN;
    }
    run(layer, 2);
    float *two = memory_new(2 * shape.width, sizeof *two);
    layer->rig.ops->read(layer->rig.backend, two, layer->all_rows.out, 2);
    assert_true(isnan(two[0]));
    assert_memory_equal(two + shape.width, whole + (shape.rows - 1) * shape.width, shape.width * sizeof *two);
    free(two);
}

static uint64_t tear_down(struct layer *layer) {
    for (int i = 0; i < layer->shape.gating.experts; i++) {
        random_matrix_free(&layer->gate_up[i]);
        random_matrix_free(&layer->down[i]);
    }
    random_matrix_free(&layer->inputs);
    free(layer->up_biases);
    free(layer->down_biases);
    free(layer->scales);
    free(layer->scores);
    free(layer->biases);
    free(layer->before);
    return backend_rig_close(&layer->rig);
}

static uint64_t check_layer(const struct subject *subject, struct layer_shape shape) {
    shape.activation = shape.activation == EPILOGUE_STORE ? EPILOGUE_SILU_GATE : shape.activation;
    struct layer layer = {.rig = backend_rig_open(subject, shape.width), .shape = shape};
    set_up(&layer);
    run(&layer, shape.rows);
    float *whole = backend_rig_read(&layer.rig, layer.all_rows.out, shape.rows, shape.width);
    for (int row = 0; row < shape.rows; row++) {
        compare_row(&layer, whole + row * shape.width, row);
    }
    for (size_t i = 0; i < COUNT_OF(SMALL_BATCHES); i++) {
        int rows = SMALL_BATCHES[i];
        run(&layer, rows);
        float *few = backend_rig_read(&layer.rig, layer.all_rows.out, rows, shape.width);
        assert_memory_equal(few, whole + (shape.rows - rows) * shape.width, rows * shape.width * sizeof *few);
        free(few);
    }
    check_output_rows(&layer, whole);
    check_nan_scores_spoil_one_row(&layer, whole);
    free(whole);
    return tear_down(&layer);
}

static uint64_t check_layers(const struct subject *subject, const struct layer_shape *shapes, size_t count) {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        hash += check_layer(subject, shapes[i]);
    }
    return hash;
}

uint64_t check_experts(const struct subject *subject) {
    return check_layers(subject, SHAPES, COUNT_OF(SHAPES));
}

uint64_t check_expert_variants(const struct subject *subject) {
    return check_layers(subject, VARIANTS, COUNT_OF(VARIANTS));
}
