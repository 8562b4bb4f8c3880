#include <string.h>

#include "base/memory.h"
#include "tests/support/attention_scene.h"

enum {
    MOST_ROWS = 256,
    LONGEST_CHUNK = 24,
    LAYER = 1,
    SPOILT_SEQUENCE = 2
};

static const float QUERY_EPSILON = 0.1F;
static const float KEY_EPSILON = 1.3F; /* large enough to keep a latent value under 1.5 */

static enum kv_inputs kv_inputs_of(const struct attention_case *options, int input) {
    return options->kv == KV_STORED && input == 0 ? KV_PROJECTED : options->kv;
}

static void store(void *model, struct step *step) {
    struct scene *scene = model;
    struct activation *const *inputs = scene->inputs;
    if (scene->shape.mla_rank > 0) {
        struct mla mla = {inputs[0], inputs[1], inputs[2], scene->key_norm, scene->rope_table};
        scene->rig.ops->mla_store_kv(step, scene->queries, scene->pool, LAYER, &mla);
    } else {
        const struct attention_case *options = scene->options;
        struct rope_args rope_args = {scene->query_norm,
                                      scene->key_norm,
                                      scene->rope_table,
                                      options->query_scaling,
                                      .value_epsilon = options->norms_values ? SCENE_VALUE_EPSILON : 0,
                                      .has_gates = options->has_gates};
        for (int i = 0; i < MOST_INPUTS && inputs[i]; i++) {
            rope_args.kv = kv_inputs_of(options, i);
            scene->rig.ops->rope_store_kv(step, scene->queries, scene->pool, LAYER, inputs[i], &rope_args);
        }
    }
}

static void store_and_attend(void *model, struct step *step) {
    struct scene *scene = model;
    store(model, step);
    scene->rig.ops->attend(step, scene->out, scene->queries, scene->pool, LAYER, scene_scale(scene),
                           scene->options->window, scene->sinks);
}

static int spoilt_position(const struct scene *scene, int sequence) {
    bool spoilt = scene->plan == PLAN_SPOILT && sequence == SPOILT_SEQUENCE;
    return spoilt ? scene->sequences[sequence].end / 4 : INT32_MAX;
}

/* The column of a scene's row that a column of an input has, or -1 if nothing may depend on it. After the
 * inputs comes the RoPE table. */
static int source_column(const struct scene *scene, int input, int column) {
    const struct attention_case *options = scene->options;
    if (input == MOST_INPUTS || scene->shape.mla_rank > 0) {
        for (int i = 0; i < input % MOST_INPUTS; i++) {
            column += scene->input_widths[i];
        }
        return column;
    }
    int size = scene->shape.head_size;
    int stride = options->has_gates ? 2 * size : size;
    int first_key = scene->shape.query_heads * stride;
    if (column >= first_key) {
        return column - first_key + scene->query_width;
    }
    bool is_query = column % stride < size && kv_inputs_of(options, input) == options->kv;
    return is_query ? column / stride * size + column % stride : -1;
}

/* A row that is NULL is NaN. */
static void write_rows(struct scene *scene, struct activation *out, const float *const *rows, int row_count,
                       int input, int width) {
    if (!out) {
        return;
    }
    float *values = memory_new((size_t)row_count * width, sizeof *values);
    for (int i = 0; i < width; i++) {
        int column = source_column(scene, input, i);
        for (int row = 0; row < row_count; row++) {
            values[row * width + i] = rows[row] && column >= 0 ? rows[row][column] : NAN;
        }
    }
    scene->rig.ops->write(scene->rig.backend, out, values, row_count);
    free(values);
}

static void write_inputs(struct scene *scene, const struct span *spans, int span_count, bool poisoned) {
    const float *rows[MOST_ROWS] = {0};
    const float *rope_table[MOST_ROWS] = {0};
    int count = 0;
    for (const struct span *span = spans; span < spans + span_count; span++) {
        for (int position = span->first_position; position < span->first_position + span->row_count;
             position++) {
            int sequence = span->first_block / TABLE_BLOCKS;
            bool is_nan = poisoned || position == spoilt_position(scene, sequence);
            rows[count] = is_nan ? NULL : scene_row(scene, sequence, position);
            rope_table[count++] = scene_rope_table(scene, position);
        }
    }
    for (int i = 0; i < MOST_INPUTS; i++) {
        write_rows(scene, scene->inputs[i], rows, count, i, scene->input_widths[i]);
    }
    write_rows(scene, scene->rope_table, rope_table, count, MOST_INPUTS, scene->rope_width);
}

static int submit(struct scene *scene, const struct span *spans, int span_count, forward_pass *pass) {
    static const int32_t TOKENS[MOST_ROWS];
    int rows = spans[span_count - 1].first_row + spans[span_count - 1].row_count;
    struct batch batch = {TOKENS, rows, spans, span_count, scene->blocks, COUNT_OF(scene->blocks)};
    backend_rig_run(&scene->rig, &batch, pass, scene);
    return rows;
}

static void store_range(struct scene *scene, int sequence, int first, int end, bool poisoned) {
    for (; first < end; first += MOST_ROWS) {
        struct span span = {0, MIN(MOST_ROWS, end - first), first, sequence * TABLE_BLOCKS};
        write_inputs(scene, &span, 1, poisoned);
        submit(scene, &span, 1, store);
    }
}

static void attend_spans(struct scene *scene, const struct span *spans, int span_count) {
    write_inputs(scene, spans, span_count, false);
    int rows = submit(scene, spans, span_count, store_and_attend);
    float *out = backend_rig_read(&scene->rig, scene->out, rows, scene->out_width);
    for (const struct span *span = spans; span < spans + span_count; span++) {
        memcpy(scene_result(scene, span->first_block / TABLE_BLOCKS, span->first_position),
               out + span->first_row * scene->out_width, span->row_count * scene->out_width * sizeof *out);
    }
    free(out);
}

static int shared_of(const struct scene *scene, int sequence) {
    return scene->plan == PLAN_ALONE ? 0 : scene->sequences[sequence].shared;
}

/* Others may see any of the first sequence. */
static int first_needed_of(const struct scene *scene, int sequence) {
    int window = scene->options->window;
    return window > 0 && sequence > 0 ? scene->sequences[sequence].first + 1 - window : 0;
}

/* Gives out the blocks from last to first, and stores what precedes the rows that attend. Slots
 * that no row should see hold NaN. */
static void fill_pool(struct scene *scene) {
    int block_size = scene->shape.block_size;
    int unused = SEQUENCE_COUNT * scene->positions / block_size;
    scene->pool = backend_rig_pool(&scene->rig, &scene->shape, LAYER + 1, unused);
    for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
        int shared = shared_of(scene, sequence);
        for (int i = 0; i < scene->positions / block_size; i++) {
            scene->blocks[sequence * TABLE_BLOCKS + i] =
                i * block_size < shared ? scene->blocks[i] : --unused;
        }
        struct sequence range = scene->sequences[sequence];
        int first_needed = MAX(shared, first_needed_of(scene, sequence));
        store_range(scene, sequence, shared, first_needed, true);
        store_range(scene, sequence, first_needed, range.first, false);
        store_range(scene, sequence, range.first, roundup(range.end, block_size), true);
    }
}

/* Takes every block to the host and back, into its mirror image in the pool. */
static void move_blocks(struct scene *scene) {
    struct backend *backend = scene->rig.backend;
    int count = SEQUENCE_COUNT * scene->positions / scene->shape.block_size;
    size_t bytes = (LAYER + 1) * kv_layer_bytes(&scene->shape);
    struct error error;
    char *host = backend->ops->new_host_memory(backend, count * bytes, &error);
    assert_non_null(host);
    for (int block = 0; block < count; block++) {
        backend->ops->export_block(backend, host + block * bytes, scene->pool, block);
    }
    assert_true(backend->ops->finish_copies(backend, &error));
    for (int block = 0; block < count; block++) {
        backend->ops->import_block(backend, scene->pool, count - 1 - block, host + block * bytes);
    }
    for (size_t i = 0; i < COUNT_OF(scene->blocks); i++) {
        scene->blocks[i] = count - 1 - scene->blocks[i];
    }
}

/* Returns how many spans it made. A sequence may read shared blocks in the step that fills them. */
static int plan_step(struct scene *scene, struct span *spans, int *next) {
    int lengths[SEQUENCE_COUNT] = {0};
    for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
        int wanted =
            scene->plan >= PLAN_CHUNKS ? 1 + backend_rig_random_below(&scene->rig, LONGEST_CHUNK) : 1;
        if (next[0] + lengths[0] >= shared_of(scene, sequence)) {
            lengths[sequence] = MIN(wanted, scene->sequences[sequence].end - next[sequence]);
        }
        if (scene->plan == PLAN_ALONE && lengths[sequence] > 0) {
            break;
        }
    }
    int count = 0;
    int row = 0;
    for (int length = 1; length <= LONGEST_CHUNK; length++) {
        for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
            if (lengths[sequence] == length) {
                spans[count++] = (struct span){row, length, next[sequence], sequence * TABLE_BLOCKS};
                next[sequence] += length;
                row += length;
            }
        }
    }
    return count;
}

/* NULL for a width of 0. */
static struct activation *new_input(struct scene *scene, int width, enum precision precision) {
    return width > 0 ? backend_rig_activation(&scene->rig, EXTENT_ROWS, width, precision) : NULL;
}

static void set_up(struct scene *scene) {
    struct backend_rig *rig = &scene->rig;
    int size = kv_value_size(&scene->shape);
    if (scene->options->norms_queries) {
        scene->query_norm =
            (struct norm){backend_rig_vector(rig, scene_query_scales(scene), size), NULL, QUERY_EPSILON};
    }
    if (scene->options->norms_keys) {
        int enlarged = scene->options->enlarged;
        for (int i = 0; i < size; i++) {
            scene->key_scales[i] = ldexpf(scene_rope_table(scene, 100)[i], enlarged);
        }
        scene->key_norm = (struct norm){backend_rig_vector(rig, scene->key_scales, size), NULL,
                                        ldexpf(KEY_EPSILON, 2 * enlarged)};
    }
    if (scene->options->norms_lack_scales) {
        scene->query_norm.scale = scene->key_norm.scale = NULL;
    }
    if (scene->options->has_sinks) {
        float sinks[LARGEST_HEAD];
        for (int head = 0; head < scene->shape.query_heads; head++) {
            sinks[head] = scene_sink(head);
        }
        scene->sinks = backend_rig_vector(rig, sinks, scene->shape.query_heads);
    }
    backend_rig_reserve(rig, MOST_ROWS, SEQUENCE_COUNT, scene->positions);
    for (int i = 0; i < MOST_INPUTS; i++) {
        scene->inputs[i] = new_input(scene, scene->input_widths[i],
                                     scene->options->either_qkv ? PRECISION_EITHER : PRECISION_F32);
    }
    scene->rope_table = new_input(scene, scene->rope_width, PRECISION_F32);
    scene->queries = backend_rig_activation(rig, EXTENT_ROWS, scene->query_width, PRECISION_OPERAND);
    scene->out = backend_rig_activation(rig, EXTENT_ROWS, scene->out_width, PRECISION_OPERAND);
    scene->results = memory_new((size_t)SEQUENCE_COUNT * scene->positions * scene->out_width, sizeof(float));
}

static void play(struct scene *scene) {
    set_up(scene);
    fill_pool(scene);
    if (scene->plan == PLAN_DECODE) {
        move_blocks(scene);
    }
    int next[SEQUENCE_COUNT];
    for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
        next[sequence] = scene->sequences[sequence].first;
    }
    struct span spans[SEQUENCE_COUNT];
    for (int count; (count = plan_step(scene, spans, next)) > 0;) {
        attend_spans(scene, spans, count);
    }
}

static struct scene new_scene(const struct attention_case *options) {
    struct kv_shape shape = options->shape;
    struct scene scene = {.options = options,
                          .sequences = options->cast->sequences,
                          .positions = options->cast->positions,
                          .shape = shape,
                          .query_width = shape.query_heads * shape.head_size,
                          .out_width = shape.query_heads * kv_value_size(&shape),
                          .rope_width = shape.head_size - shape.mla_rank - options->unturned};
    if (shape.mla_rank > 0) {
        scene.row_width = scene.query_width + shape.head_size;
        scene.input_widths[0] = scene.out_width;
        scene.input_widths[1] = scene.query_width - scene.out_width;
        scene.input_widths[2] = shape.head_size;
    } else {
        scene.row_width = scene.query_width + 2 * shape.kv_heads * shape.head_size;
        for (int i = 0; i <= (options->kv == KV_STORED); i++) {
            scene.input_widths[i] = qkv_layout_of(&shape, kv_inputs_of(options, i), options->has_gates).width;
        }
    }
    return scene;
}

/* A row that is NaN must fail the rows that see it, and leave their neighbours as they were. */
static void compare_bits(const struct scene *scene, const struct scene *alone, int sequence) {
    int window = scene->options->window > 0 ? scene->options->window : INT32_MAX;
    struct sequence range = scene->sequences[sequence];
    for (int position = range.first; position < range.end; position++) {
        const float *result = scene_result(scene, sequence, position);
        int age = position - spoilt_position(scene, sequence);
        if (age >= 0 && age < window) {
            assert_true(isnan(result[0]));
        } else {
            assert_memory_equal(result, scene_result(alone, sequence, position),
                                scene->out_width * sizeof *result);
        }
    }
}

static float *random_values(struct scene *scene) {
    float *values = backend_rig_random_values(
        &scene->rig, scene->positions * (scene->row_width + 1) + scene->shape.head_size, 1.4F);
    for (float *row = values; row < values + scene->positions * scene->row_width; row += scene->row_width) {
        for (int i = 0; i < scene->row_width; i++) {
            row[i] = ldexpf(row[i], i < scene->query_width ? 0 : scene->options->enlarged);
            row[i] = scene->options->either_qkv ? backend_rig_round(&scene->rig, row[i]) : row[i];
        }
    }
    return values;
}

uint64_t scene_check_case(const struct subject *subject, const struct attention_case *options) {
    struct kv_shape shape = options->shape;
    struct scene alone = new_scene(options);
    alone.rig = backend_rig_open(subject, shape.query_heads);
    alone.shape.block_size = 16;
    float *values = random_values(&alone);
    alone.values = values;
    play(&alone);
    scene_compare(&alone);
    uint64_t hash = backend_rig_close(&alone.rig);
    enum plan last_plan = options->window > 0 || shape.mla_rank > 0 || shape.fp8 ? PLAN_SPOILT : PLAN_CHUNKS;
    for (enum plan plan = PLAN_DECODE; plan <= last_plan; plan++) {
        struct scene together = new_scene(options);
        together.rig = backend_rig_open(subject, shape.query_heads);
        together.values = values;
        together.plan = plan;
        play(&together);
        for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
            compare_bits(&together, &alone, sequence);
        }
        free(together.results);
        backend_rig_close(&together.rig);
    }
    free(alone.results);
    free(values);
    return hash;
}
