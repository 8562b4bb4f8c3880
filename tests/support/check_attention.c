#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "tests/support/trial.h"

/* Each shape runs with blocks of 16, and with the size given here. */
static const struct kv_shape SHAPES[] = {
    {2, 2, 2, 64, 32},   {2, 3, 1, 64, 256}, {2, 4, 1, 128, 64}, {2, 7, 1, 48, 16},
    {2, 16, 2, 16, 128}, {2, 1, 1, 256, 32}, {2, 50, 1, 16, 64},
};

/* A sequence has the first one's rows up to `shared`. Its rows from `first` to `end` attend. */
static const struct sequence {
    int shared;
    int first;
    int end;
} SEQUENCES[] = {{0, 506, 520},   {512, 512, 518}, {0, 0, 35},     {256, 509, 515},
                 {512, 512, 517}, {0, 250, 259},   {256, 256, 261}};

enum {
    SEQUENCE_COUNT = COUNT_OF(SEQUENCES),
    POSITIONS = 768,
    TABLE_BLOCKS = POSITIONS / 16,
    MOST_ROWS = 256,
    LONGEST_CHUNK = 24,
    LAYER = 1
};

enum plan {
    PLAN_ALONE,  /* one row a step, and nothing shared */
    PLAN_DECODE, /* one row of every sequence a step, from blocks that have been to the host */
    PLAN_CHUNKS, /* a chunk of any length of every sequence */
};

struct scene {
    struct trial trial;
    struct kv_shape shape;
    enum plan plan;
    int query_width;
    int qkv_width;
    const float *inputs; /* [POSITIONS][qkv_width], then the angles: sequences differ by where they start */
    int32_t blocks[SEQUENCE_COUNT * TABLE_BLOCKS];
    struct kv_pool *pool;
    struct activation *qkv;
    struct activation *angles;
    struct activation *queries;
    struct activation *out;
    float *results; /* [SEQUENCE_COUNT][POSITIONS][query_width] */
};

static float scale_of(const struct scene *scene) {
    return 2 / sqrtf((float)scene->shape.head_size);
}

static void store(void *model, struct step *step) {
    struct scene *scene = model;
    scene->trial.ops->rotate_and_store(step, scene->queries, scene->pool, LAYER, scene->qkv,
                                       &(struct rotation){.angles = scene->angles});
}

static void store_and_attend(void *model, struct step *step) {
    struct scene *scene = model;
    store(model, step);
    scene->trial.ops->attend(step, scene->out, scene->queries, scene->pool, LAYER, scale_of(scene), 0);
}

static const float *qkv_of(const struct scene *scene, int sequence, int position) {
    int shift = position < SEQUENCES[sequence].shared ? 0 : 31 * sequence;
    return scene->inputs + (position + shift) % POSITIONS * scene->qkv_width;
}

/* Any numbers serve as cosines and sines. */
static const float *angles_of(const struct scene *scene, int position) {
    return scene->inputs + POSITIONS * scene->qkv_width + position;
}

static float *result_of(const struct scene *scene, int sequence, int position) {
    return scene->results + (size_t)(sequence * POSITIONS + position) * scene->query_width;
}

static void write_inputs(struct scene *scene, const struct span *spans, int span_count, bool poisoned) {
    int head_size = scene->shape.head_size;
    float *qkv = memory_new(MOST_ROWS * scene->qkv_width, sizeof *qkv);
    float *angles = memory_new(MOST_ROWS * head_size, sizeof *angles);
    int row = 0;
    for (const struct span *span = spans; span < spans + span_count; span++) {
        for (int position = span->first_position; position < span->first_position + span->row_count;
             position++) {
            const float *from = qkv_of(scene, span->first_block / TABLE_BLOCKS, position);
            for (int i = 0; i < scene->qkv_width; i++) {
                qkv[row * scene->qkv_width + i] = poisoned ? NAN : from[i];
            }
            memcpy(angles + row++ * head_size, angles_of(scene, position), head_size * sizeof *angles);
        }
    }
    scene->trial.ops->write(scene->trial.backend, scene->qkv, qkv, row);
    scene->trial.ops->write(scene->trial.backend, scene->angles, angles, row);
    free(qkv);
    free(angles);
}

static int submit(struct scene *scene, const struct span *spans, int span_count, forward_pass *pass) {
    static const int32_t TOKENS[MOST_ROWS];
    int rows = spans[span_count - 1].first_row + spans[span_count - 1].row_count;
    struct batch batch = {TOKENS, rows, spans, span_count, scene->blocks, COUNT_OF(scene->blocks)};
    trial_run(&scene->trial, &batch, pass, scene);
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
    float *out = trial_read(&scene->trial, scene->out, rows, scene->query_width);
    for (const struct span *span = spans; span < spans + span_count; span++) {
        memcpy(result_of(scene, span->first_block / TABLE_BLOCKS, span->first_position),
               out + span->first_row * scene->query_width,
               span->row_count * scene->query_width * sizeof *out);
    }
    free(out);
}

static int shared_of(const struct scene *scene, int sequence) {
    return scene->plan == PLAN_ALONE ? 0 : SEQUENCES[sequence].shared;
}

/* Gives out the blocks from last to first, and stores what precedes the rows that attend. */
static void fill_pool(struct scene *scene) {
    int block_size = scene->shape.block_size;
    int unused = SEQUENCE_COUNT * POSITIONS / block_size;
    struct error error;
    scene->pool = scene->trial.ops->new_kv_pool(scene->trial.backend, &scene->shape, unused, &error);
    assert_non_null(scene->pool);
    for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
        int shared = shared_of(scene, sequence);
        for (int i = 0; i < POSITIONS / block_size; i++) {
            scene->blocks[sequence * TABLE_BLOCKS + i] =
                i * block_size < shared ? scene->blocks[i] : --unused;
        }
        struct sequence range = SEQUENCES[sequence];
        store_range(scene, sequence, shared, range.first, false);
        store_range(scene, sequence, range.first, roundup(range.end, block_size), true);
    }
}

/* Takes every block to the host and back, into its mirror image in the pool. */
static void move_blocks(struct scene *scene) {
    struct backend *backend = scene->trial.backend;
    int count = SEQUENCE_COUNT * POSITIONS / scene->shape.block_size;
    size_t bytes = kv_block_bytes(&scene->shape);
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
        int wanted = scene->plan == PLAN_CHUNKS ? 1 + trial_random_below(&scene->trial, LONGEST_CHUNK) : 1;
        if (next[0] + lengths[0] >= shared_of(scene, sequence)) {
            lengths[sequence] = MIN(wanted, SEQUENCES[sequence].end - next[sequence]);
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

static void play(struct scene *scene) {
    struct trial *trial = &scene->trial;
    trial_reserve(trial, MOST_ROWS, SEQUENCE_COUNT, POSITIONS);
    scene->qkv = trial_activation(trial, EXTENT_ROWS, scene->qkv_width, PRECISION_F32);
    scene->angles = trial_activation(trial, EXTENT_ROWS, scene->shape.head_size, PRECISION_F32);
    scene->queries = trial_activation(trial, EXTENT_ROWS, scene->query_width, PRECISION_OPERAND);
    scene->out = trial_activation(trial, EXTENT_ROWS, scene->query_width, PRECISION_OPERAND);
    scene->results = memory_new((size_t)SEQUENCE_COUNT * POSITIONS * scene->query_width, sizeof(float));
    fill_pool(scene);
    if (scene->plan == PLAN_DECODE) {
        move_blocks(scene);
    }
    int next[SEQUENCE_COUNT];
    for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
        next[sequence] = SEQUENCES[sequence].first;
    }
    struct span spans[SEQUENCE_COUNT];
    for (int count; (count = plan_step(scene, spans, next)) > 0;) {
        attend_spans(scene, spans, count);
    }
}

/* A sequence's qkv as the back end should hold it: rotated, but for the values, and rounded. */
static float *expected_operands(const struct scene *scene, int sequence) {
    int half = scene->shape.head_size / 2;
    assert(half > 0);
    int rotated_width = scene->query_width + scene->shape.kv_heads * 2 * half;
    float *operands = memory_new(POSITIONS * scene->qkv_width, sizeof *operands);
    for (int position = 0; position < SEQUENCES[sequence].end; position++) {
        const float *in = qkv_of(scene, sequence, position);
        const float *angles = angles_of(scene, position);
        for (int i = position < SEQUENCES[sequence].first ? scene->query_width : 0; i < scene->qkv_width;
             i++) {
            double value = in[i];
            if (i < rotated_width) {
                double partner = i / half % 2 == 0 ? -in[i + half] : in[i - half];
                value = value * angles[i % half] + partner * angles[half + i % half];
            }
            operands[position * scene->qkv_width + i] = trial_round(&scene->trial, value);
        }
    }
    return operands;
}

static void compare_head(const struct scene *scene, const float *operands, const float *result, int position,
                         int head) {
    const struct kv_shape *shape = &scene->shape;
    int size = shape->head_size;
    const float *query = operands + position * scene->qkv_width + head * size;
    const float *key = operands + scene->query_width + head / (shape->query_heads / shape->kv_heads) * size;
    double sums[256] = {0};
    double mass = 0;
    for (int seen = 0; seen <= position; seen++, key += scene->qkv_width) {
        double score = 0;
        for (int i = 0; i < size; i++) {
            score += (double)query[i] * key[i];
        }
        double weight = exp(score * scale_of(scene));
        mass += weight;
        for (int i = 0; i < size; i++) {
            sums[i] += weight * key[shape->kv_heads * size + i];
        }
    }
    /* The weights are rounded once and the result once, and no value is as large as 1.5. */
    for (int i = 0; i < size; i++) {
        assert_near(result[head * size + i], sums[i] / mass, 3 * trial_operand_error(&scene->trial));
    }
}

static void compare(const struct scene *scene) {
    for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
        float *operands = expected_operands(scene, sequence);
        for (int position = SEQUENCES[sequence].first; position < SEQUENCES[sequence].end; position++) {
            for (int head = 0; head < scene->shape.query_heads; head++) {
                compare_head(scene, operands, result_of(scene, sequence, position), position, head);
            }
        }
        free(operands);
    }
}

static uint64_t check_shape(const struct subject *subject, struct kv_shape shape) {
    struct scene alone = {.trial = trial_open(subject, shape.query_heads),
                          .shape = shape,
                          .query_width = shape.query_heads * shape.head_size,
                          .qkv_width = (shape.query_heads + 2 * shape.kv_heads) * shape.head_size};
    alone.shape.block_size = 16;
    float *inputs =
        trial_random_values(&alone.trial, POSITIONS * (alone.qkv_width + 1) + shape.head_size, 1.4F);
    alone.inputs = inputs;
    play(&alone);
    compare(&alone);
    uint64_t hash = trial_close(&alone.trial);
    for (enum plan plan = PLAN_DECODE; plan <= PLAN_CHUNKS; plan++) {
        struct scene together = alone;
        together.trial = trial_open(subject, shape.query_heads);
        together.shape = shape;
        together.plan = plan;
        play(&together);
        for (int sequence = 0; sequence < SEQUENCE_COUNT; sequence++) {
            struct sequence range = SEQUENCES[sequence];
            assert_memory_equal(result_of(&together, sequence, range.first),
                                result_of(&alone, sequence, range.first),
                                (range.end - range.first) * alone.query_width * sizeof(float));
        }
        free(together.results);
        trial_close(&together.trial);
    }
    free(alone.results);
    free(inputs);
    return hash;
}

uint64_t check_attention(const struct subject *subject) {
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        hash += check_shape(subject, SHAPES[i]);
    }
    return hash;
}
