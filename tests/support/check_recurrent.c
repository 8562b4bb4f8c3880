/* convolve and scan. Each case runs a few sequences whole and compares them with a plain reference. Then it
 * runs them again in random pieces, with drafted rows and with states that move, and expects the same bits.
 */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "tests/support/backend_rig.h"

enum {
    SEQUENCES = 3,
    LONGEST = 41, /* over a tile of rows, on both back ends */
    MOST_DRAFTS = 3,
    MOST_ROWS = SEQUENCES * LONGEST,
    MARGIN = 16, /* the columns of `in` before an operation's */
    STATE = 1,   /* after another, so that it starts inside a block */
};

static const int LENGTHS[SEQUENCES] = {1, 7, LONGEST};

struct scene {
    struct backend_rig rig;
    struct convolution convolution;
    struct scan scan;
    int in_width;
    int out_width;
    struct activation *in;
    struct activation *out;
    struct kv_pool *pool;
    int state_blocks;
    int32_t *blocks;          /* two states for each sequence */
    float *inputs[SEQUENCES]; /* [length, in_width] */
    float *whole[SEQUENCES];  /* [length, out_width] */
    float *vectors[3];        /* the weights, in the order of the operation's struct */
};

static void run_operation(void *model, struct step *step) {
    struct scene *scene = model;
    if (scene->scan.in) {
        scene->rig.ops->scan(step, scene->out, &scene->scan);
    } else {
        scene->rig.ops->convolve(step, scene->out, &scene->convolution);
    }
}

static const struct weight *add_vector(struct scene *scene, int index, int count, float limit) {
    scene->vectors[index] = backend_rig_random_values(&scene->rig, count, limit);
    return backend_rig_vector(&scene->rig, scene->vectors[index], count);
}

/* Every block starts as NaN. The states' blocks are in descending order. */
static void make_pool(struct scene *scene, struct state_shape shape) {
    struct backend_rig *rig = &scene->rig;
    struct kv_layout *layout = memory_new(1, sizeof *layout);
    kv_layout_add_layer(layout, &(struct kv_shape){4, 4, 64, 16}, 0);
    kv_layout_add_states(layout, (struct state_shape[]){{1, shape.slice_size}, shape}, STATE + 1);
    scene->state_blocks = layout->state_blocks;
    int count = 2 * SEQUENCES * layout->state_blocks;
    struct error error;
    scene->pool = rig->ops->new_kv_pool(rig->backend, layout, count + 1, &error);
    void *nans = rig->ops->new_host_memory(rig->backend, layout->block_bytes, &error);
    assert_true(scene->pool && nans);
    memset(nans, 0xFF, layout->block_bytes);
    scene->blocks = memory_new(count, sizeof *scene->blocks);
    for (int i = 0; i < count; i++) {
        scene->blocks[i] = count - i;
        rig->ops->import_block(rig->backend, scene->pool, count - i, nans);
    }
    free(layout);
}

static void prepare(struct scene *scene, int in_width, int out_width, struct state_shape shape) {
    struct backend_rig *rig = &scene->rig;
    backend_rig_reserve(rig, MOST_ROWS, SEQUENCES, LONGEST);
    scene->in_width = in_width;
    scene->out_width = out_width;
    scene->in = backend_rig_activation(rig, EXTENT_ROWS, in_width, PRECISION_F32);
    scene->out = backend_rig_activation(rig, EXTENT_ROWS, out_width, PRECISION_F32);
    make_pool(scene, shape);
    for (int i = 0; i < SEQUENCES; i++) {
        scene->inputs[i] = backend_rig_random_values(rig, (size_t)LENGTHS[i] * in_width, 2);
    }
}

/* One step's spans, and the sequence that each is of. */
struct step_plan {
    struct span spans[SEQUENCES];
    int owners[SEQUENCES];
    int count;
};

/* Returns the result's rows, which the caller frees. */
static float *run_plan(struct scene *scene, struct step_plan *plan) {
    static const int32_t zeros[MOST_ROWS];
    struct backend_rig *rig = &scene->rig;
    size_t width = scene->in_width;
    float *rows = memory_new(MOST_ROWS * width, sizeof *rows);
    struct batch batch = {.tokens = zeros,
                          .spans = plan->spans,
                          .span_count = plan->count,
                          .blocks = zeros,
                          .block_count = howmany(LONGEST, 16),
                          .state_blocks = scene->blocks,
                          .state_block_count = 2 * SEQUENCES * scene->state_blocks};
    for (int i = 0; i < plan->count; i++) {
        struct span *span = &plan->spans[i];
        span->first_row = batch.row_count;
        memcpy(rows + span->first_row * width, scene->inputs[plan->owners[i]] + span->first_position * width,
               span->row_count * width * sizeof *rows);
        batch.row_count += span->row_count;
    }
    rig->ops->write(rig->backend, scene->in, rows, batch.row_count);
    free(rows);
    backend_rig_run(rig, &batch, run_operation, scene);
    return backend_rig_read(rig, scene->out, batch.row_count, scene->out_width);
}

static void run_whole(struct scene *scene) {
    struct step_plan plan = {.count = SEQUENCES};
    for (int i = 0; i < SEQUENCES; i++) {
        plan.owners[i] = i;
        plan.spans[i] = (struct span){.row_count = LENGTHS[i],
                                      .state_in = NO_STATE,
                                      .state_out = 2 * i * scene->state_blocks,
                                      .state_rows = LENGTHS[i]};
    }
    float *results = run_plan(scene, &plan);
    for (int i = 0; i < SEQUENCES; i++) {
        scene->whole[i] = memory_copy(results + (size_t)plan.spans[i].first_row * scene->out_width,
                                      sizeof(float) * LENGTHS[i] * scene->out_width);
    }
    free(results);
}

/* The next piece of a sequence, after `last`. Drafted rows come again in the piece after it. A piece that
 * left its old state behind is sometimes run again from there, as after a prefix hit. */
static struct span next_piece(struct scene *scene, int sequence, const struct span *last) {
    struct backend_rig *rig = &scene->rig;
    bool again = last->state_in != last->state_out && backend_rig_random_below(rig, 4) == 0;
    struct span span = {.first_position = last->first_position + (again ? 0 : last->state_rows),
                        .state_in = again ? last->state_in : last->state_out};
    int left = LENGTHS[sequence] - span.first_position;
    int rows = 1 + backend_rig_random_below(rig, backend_rig_random_below(rig, 2) ? 2 : 20);
    int drafts = backend_rig_random_below(rig, 2) * backend_rig_random_below(rig, MOST_DRAFTS + 1);
    span.state_rows = MIN(rows, left);
    span.row_count = MIN(rows + drafts, left);
    span.state_out = (2 * sequence + backend_rig_random_below(rig, 2)) * scene->state_blocks;
    return span;
}

/* Decode rows come first. */
static struct step_plan plan_pieces(const struct span pieces[SEQUENCES]) {
    struct step_plan plan = {0};
    for (int i = 0; i < 2 * SEQUENCES; i++) {
        const struct span *piece = &pieces[i % SEQUENCES];
        if (i < SEQUENCES ? piece->row_count == 1 : piece->row_count > 1) {
            plan.spans[plan.count] = *piece;
            plan.owners[plan.count++] = i % SEQUENCES;
        }
    }
    return plan;
}

static void run_in_pieces(struct scene *scene) {
    struct span pieces[SEQUENCES];
    for (int i = 0; i < SEQUENCES; i++) {
        pieces[i] = next_piece(scene, i, &(struct span){.state_in = NO_STATE, .state_out = NO_STATE});
    }
    size_t width = scene->out_width;
    for (struct step_plan plan; (plan = plan_pieces(pieces)).count > 0;) {
        float *results = run_plan(scene, &plan);
        for (int i = 0; i < plan.count; i++) {
            const struct span *span = &plan.spans[i];
            int owner = plan.owners[i];
            assert_memory_equal(results + span->first_row * width,
                                scene->whole[owner] + span->first_position * width,
                                span->row_count * width * sizeof *results);
            pieces[owner] = next_piece(scene, owner, span);
        }
        free(results);
    }
}

typedef void sequence_check(const struct scene *scene, const float *in, const float *out, int length);

static uint64_t finish(struct scene *scene, sequence_check *check) {
    run_whole(scene);
    run_in_pieces(scene);
    for (int i = 0; i < SEQUENCES; i++) {
        check(scene, scene->inputs[i], scene->whole[i], LENGTHS[i]);
        free(scene->inputs[i]);
        free(scene->whole[i]);
    }
    for (size_t i = 0; i < COUNT_OF(scene->vectors); i++) {
        free(scene->vectors[i]);
    }
    free(scene->blocks);
    return backend_rig_close(&scene->rig);
}

static double sigmoid(double value) {
    return 1 / (1 + exp(-value));
}

static void check_convolved(const struct scene *scene, const float *in, const float *out, int length) {
    const struct convolution *convolution = &scene->convolution;
    const struct convolution_shape *shape = &convolution->shape;
    for (int i = 0; i < length * shape->channels; i++) {
        int channel = i % shape->channels;
        double sum = convolution->bias ? scene->vectors[1][channel] : 0;
        for (int tap = shape->taps - 1, row = i / shape->channels; tap >= 0 && row >= 0;
             tap--, row -= shape->dilation) {
            sum += (double)scene->vectors[0][tap * shape->channels + channel] *
                   in[row * scene->in_width + MARGIN + channel];
        }
        assert_near(out[i], convolution->silu ? sum * sigmoid(sum) : sum, 1e-5);
    }
}

static uint64_t check_convolution(const struct subject *subject, struct convolution_shape shape,
                                  bool has_bias, bool silu) {
    struct scene scene = {backend_rig_open(subject, shape.channels)};
    const struct weight *weights = add_vector(&scene, 0, shape.taps * shape.channels, 1);
    const struct weight *bias = has_bias ? add_vector(&scene, 1, shape.channels, 1) : NULL;
    prepare(&scene, MARGIN + shape.channels + 3, shape.channels, convolution_state_shape(&shape));
    scene.convolution = (struct convolution){.shape = shape,
                                             .in = scene.in,
                                             .first_input = MARGIN,
                                             .weights = weights,
                                             .bias = bias,
                                             .silu = silu,
                                             .pool = scene.pool,
                                             .state = STATE};
    return finish(&scene, check_convolved);
}

static double inverse_length(const float *values, int size) {
    double squares = 1e-6;
    for (int i = 0; i < size; i++) {
        squares += (double)values[i] * values[i];
    }
    return 1 / sqrt(squares);
}

/* One row's step for one column of a head's state, as kernels/recurrent.h states the rules. */
static double step_column(double *state, const struct scene *scene, const float *in, int head, int column) {
    const struct scan *scan = &scene->scan;
    const struct scan_shape *shape = &scan->shape;
    int size = shape->key_size;
    int key_head = shape->tiled ? head % shape->key_heads : head * shape->key_heads / shape->heads;
    const float *query = in + scan->first_query + key_head * size;
    const float *key = in + scan->first_key + key_head * size;
    double value = in[scan->first_value + head * shape->value_size + column];
    double step = log1p(exp((double)in[scan->steps.first + 2 * head] + scene->vectors[0][head]));
    double decay = exp(-step * exp((double)scene->vectors[1][head]));
    bool is_delta = scan->rule == SCAN_DELTA;
    double key_scale = is_delta ? inverse_length(key, size) : 1;
    double recalled = 0;
    for (int k = 0; k < size; k++) {
        state[k] *= decay;
        recalled += state[k] * key[k] * key_scale;
    }
    double change =
        is_delta ? sigmoid(in[scan->strengths.first + 2 * head]) * (value - recalled) : step * value;
    double sum = 0;
    for (int k = 0; k < size; k++) {
        state[k] += key[k] * key_scale * change;
        sum += state[k] * query[k];
    }
    return is_delta ? sum * inverse_length(query, size) / sqrt(size) : sum + scene->vectors[2][head] * value;
}

static void check_scanned(const struct scene *scene, const float *in, const float *out, int length) {
    const struct scan_shape *shape = &scene->scan.shape;
    double tolerance = scene->scan.rule == SCAN_DELTA ? 1e-6 : 1e-3; /* of results near 0.01, and near 50 */
    for (int i = 0; i < scene->out_width; i++) {
        double state[MAX_SCAN_KEY_SIZE] = {0};
        for (size_t row = 0; row < (size_t)length; row++) {
            double expected = step_column(state, scene, in + row * scene->in_width, i / shape->value_size,
                                          i % shape->value_size);
            assert_near(out[row * scene->out_width + i], expected, tolerance);
        }
    }
}

/* `in` has values, keys, queries, and then each head's strength and step. */
static uint64_t check_scan(const struct subject *subject, enum scan_rule rule, struct scan_shape shape) {
    struct scene scene = {backend_rig_open(subject, shape.key_size + shape.value_size)};
    int values = shape.heads * shape.value_size;
    int keys = shape.key_heads * shape.key_size;
    int first_gate = MARGIN + values + 2 * keys;
    struct scan *scan = &scene.scan;
    *scan = (struct scan){.rule = rule,
                          .shape = shape,
                          .first_value = MARGIN,
                          .first_key = MARGIN + values,
                          .first_query = MARGIN + values + keys,
                          .state = STATE};
    scan->step_bias = add_vector(&scene, 0, shape.heads, 2);
    scan->log_rates = add_vector(&scene, 1, shape.heads, 3);
    scan->skip = rule == SCAN_MAMBA ? add_vector(&scene, 2, shape.heads, 2) : NULL;
    prepare(&scene, first_gate + 2 * shape.heads, values, scan_state_shape(&shape));
    scan->in = scene.in;
    scan->pool = scene.pool;
    scan->steps = (struct column_range){scene.in, first_gate + 1, .run = 1, .stride = 2};
    if (rule == SCAN_DELTA) {
        scan->strengths = (struct column_range){scene.in, first_gate, .run = 1, .stride = 2};
    }
    return finish(&scene, check_scanned);
}

uint64_t check_recurrent(const struct subject *subject) {
    static const struct {
        struct convolution_shape shape;
        bool has_bias;
        bool silu;
    } convolutions[] = {
        {{.channels = 528, .taps = 4, .dilation = 1}, .has_bias = true, .silu = true},
        {{.channels = 16, .taps = 2, .dilation = 1}},
        {{.channels = 48, .taps = 4, .dilation = 3}, .silu = true},
    };
    static const struct {
        enum scan_rule rule;
        struct scan_shape shape;
    } scans[] = {
        {SCAN_DELTA, {.heads = 1, .key_heads = 1, .key_size = 128, .value_size = 80}},
        {SCAN_DELTA, {.heads = 4, .key_heads = 2, .key_size = 16, .value_size = 16, .tiled = true}},
        {SCAN_DELTA, {.heads = 1, .key_heads = 1, .key_size = 256, .value_size = 16}},
        {SCAN_MAMBA, {.heads = 4, .key_heads = 2, .key_size = 48, .value_size = 16}},
        {SCAN_MAMBA, {.heads = 1, .key_heads = 1, .key_size = 144, .value_size = 64}},
    };
    uint64_t hashes[COUNT_OF(convolutions) + COUNT_OF(scans)];
    uint64_t *hash = hashes;
    for (size_t i = 0; i < COUNT_OF(convolutions); i++) {
        *hash++ =
            check_convolution(subject, convolutions[i].shape, convolutions[i].has_bias, convolutions[i].silu);
    }
    for (size_t i = 0; i < COUNT_OF(scans); i++) {
        *hash++ = check_scan(subject, scans[i].rule, scans[i].shape);
    }
    return backend_rig_mix(0, hashes, sizeof hashes);
}
