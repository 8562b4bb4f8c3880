/* The operations of kernels/sparse.h, as one small layer. Each is held against a reference that starts from
 * what the back end gave for the ones before, so a choice near a tie excuses nothing after it. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/fp8.h"
#include "tests/support/backend_rig.h"

enum {
    FREQUENCIES = 4,
    SEQUENCES = 2,
    MOST_ROWS = 512,
    DRAFTS = 3,
    DECODED = 2, /* the last rows of a chunked sequence come one at a time */
};

/* The pool's layers. */
enum {
    ENTRIES,
    WINDOW_OR_KV
};

static const float EPSILON = 0.01F;
static const float MAGNITUDE = 1.25F;
static const float TURNS[FREQUENCIES] = {1, 0.3F, 0.02F, 0.001F};

struct design {
    int length;
    int first_attending; /* earlier rows only store */
    int size;            /* of every head */
    int heads;
    enum pooling pooling;
    int stride;
    int k; /* 0: no choice. The queries also serve the indexer */
    bool weighs_heads;
    bool is_layer_norm;
    bool is_neox; /* and leading; otherwise interleaved and trailing */
    int window;
    int kv_heads; /* unless 0, the choice is of runs of a GQA layer's positions */
    bool fp8;
};

enum table {
    TO_POOL,
    RAW_QUERIES,
    RAW_KV, /* the window's key, or the qkv of GQA */
    HEAD_WEIGHTS,
    POOLED,
    FIRST_RESULT = POOLED,
    ENTRY,
    QUERIES,
    WINDOW_KEY, /* or the unused queries of GQA */
    CHOSEN,
    ATTENDED,
    TABLES
};

struct scene {
    struct backend_rig rig;
    const struct design *design;
    int widths[TABLES];
    struct activation *activations[TABLES];
    float *values[SEQUENCES][TABLES]; /* by position. The sequences have the same inputs */
    float *gate_bias, *scale, *bias, *sinks;
    struct weight *gate_bias_weight, *scale_weight, *bias_weight, *sinks_weight, *frequencies;
    struct kv_pool *pool;
    int block_size;
    int table_size;
    int state_blocks;
};

static int gate_count(const struct design *design) {
    return design->pooling == POOLING_MEAN ? 0 : pooling_series(design->pooling) * design->size;
}

static struct rope_heads_args rope_of(const struct scene *scene, enum table in) {
    return (struct rope_heads_args){.in = scene->activations[in],
                                    .head_size = scene->design->size,
                                    .frequencies = scene->frequencies,
                                    .magnitude = MAGNITUDE,
                                    .trailing = !scene->design->is_neox,
                                    .interleaved = !scene->design->is_neox};
}

static void store_pass(void *model, struct step *step) {
    struct scene *scene = model;
    const struct design *design = scene->design;
    struct activation **own = scene->activations;
    scene->rig.ops->compress(step, own[POOLED],
                             &(struct compress_args){own[TO_POOL], design->pooling, design->stride,
                                                     scene->gate_bias_weight, scene->pool});
    struct rope_heads_args rope = rope_of(scene, POOLED);
    rope.epsilon = EPSILON;
    rope.scale = scene->scale_weight;
    rope.bias = design->is_layer_norm ? scene->bias_weight : NULL;
    rope.pool = scene->pool;
    rope.layer = ENTRIES;
    scene->rig.ops->rope_heads(step, own[ENTRY], &rope);
    if (design->kv_heads > 0) {
        scene->rig.ops->rope_store_kv(step, own[WINDOW_KEY], scene->pool, WINDOW_OR_KV, own[RAW_KV],
                                      &(struct rope_args){0});
    } else if (design->window > 0) {
        rope.in = own[RAW_KV];
        rope.layer = WINDOW_OR_KV;
        scene->rig.ops->rope_heads(step, own[WINDOW_KEY], &rope);
    }
}

static void whole_pass(void *model, struct step *step) {
    struct scene *scene = model;
    const struct design *design = scene->design;
    struct activation **own = scene->activations;
    store_pass(model, step);
    struct rope_heads_args rope = rope_of(scene, RAW_QUERIES);
    rope.inverse = true;
    scene->rig.ops->rope_heads(step, own[QUERIES], &rope);
    if (design->k > 0) {
        scene->rig.ops->choose_entries(
            step, own[CHOSEN],
            &(struct choose_entries_args){own[QUERIES], design->weighs_heads ? own[HEAD_WEIGHTS] : NULL,
                                          scene->pool, ENTRIES});
    }
    scene->rig.ops->attend_sparse(step, own[ATTENDED],
                                  &(struct attend_sparse_args){
                                      .queries = own[QUERIES],
                                      .pool = scene->pool,
                                      .layer = design->kv_heads > 0 ? WINDOW_OR_KV : ENTRIES,
                                      .chosen = design->k > 0 ? own[CHOSEN] : NULL,
                                      .run = design->kv_heads > 0 ? design->stride : 1,
                                      .window_layer = WINDOW_OR_KV,
                                      .window = design->window,
                                      .sinks = design->window > 0 ? scene->sinks_weight : NULL,
                                      .scale = 1 / sqrtf((float)design->size),
                                  });
}

/* ---- Running it. ---- */

/* Every block starts as NaN. The window or the KV is in a second group. */
static void make_pool(struct scene *scene) {
    const struct design *design = scene->design;
    const struct kv_shape plain = {
        .kv_heads = 1, .head_size = design->size, .block_size = scene->block_size, .mla_rank = design->size};
    const struct kv_shape gqa = {design->heads, design->kv_heads, design->size, scene->block_size,
                                 .fp8 = design->fp8};
    struct kv_shape entries = plain;
    entries.stride = design->stride;
    struct kv_layout *layout = memory_new(1, sizeof *layout);
    kv_layout_add_layer(layout, &entries, 0);
    kv_layout_add_layer(layout, design->kv_heads > 0 ? &gqa : &plain, 1);
    kv_layout_add_states(layout, &(struct state_shape){1, pooling_state_size(design->size)}, 1);
    scene->table_size = howmany(design->length, scene->block_size);
    scene->state_blocks = layout->state_blocks;
    int blocks = SEQUENCES * (2 * scene->table_size + scene->state_blocks);
    struct backend_rig *rig = &scene->rig;
    struct error error;
    scene->pool = rig->ops->new_kv_pool(rig->backend, layout, blocks, &error);
    void *spoilt = rig->ops->new_host_memory(rig->backend, layout->block_bytes, &error);
    assert_true(scene->pool && spoilt);
    memset(spoilt, 0xFF, layout->block_bytes);
    for (int block = 0; design->first_attending == 0 && block < blocks; block++) {
        rig->ops->import_block(rig->backend, scene->pool, block, spoilt);
    }
    assert_true(rig->ops->finish_copies(rig->backend, &error));
    free(layout);
}

/* The first position that a table has. */
static int first_kept(const struct design *design, enum table table) {
    return table > ENTRY ? design->first_attending : 0;
}

static void open_scene(struct scene *scene, const struct subject *subject, const struct design *design,
                       int block_size) {
    int size = design->size;
    int all_heads = design->heads * size;
    bool is_gqa = design->kv_heads > 0;
    *scene = (struct scene){
        .rig = backend_rig_open(subject, design->length),
        .design = design,
        .widths = {MAX(2 * gate_count(design), size), all_heads,
                   is_gqa ? all_heads + 2 * design->kv_heads * size : size, design->heads, size, size,
                   all_heads, is_gqa ? all_heads : size, MAX(design->k, 1), all_heads},
        .block_size = block_size,
    };
    struct backend_rig *rig = &scene->rig;
    int biases = design->stride * gate_count(design);
    scene->gate_bias = backend_rig_random_values(rig, biases, 2);
    scene->scale = backend_rig_random_values(rig, size, 2);
    scene->bias = backend_rig_random_values(rig, size, 1);
    scene->sinks = backend_rig_random_values(rig, design->heads, 6);
    scene->gate_bias_weight = biases > 0 ? backend_rig_vector(rig, scene->gate_bias, biases) : NULL;
    scene->scale_weight = backend_rig_vector(rig, scene->scale, size);
    scene->bias_weight = backend_rig_vector(rig, scene->bias, size);
    scene->sinks_weight = backend_rig_vector(rig, scene->sinks, design->heads);
    scene->frequencies = backend_rig_vector(rig, TURNS, FREQUENCIES);
    backend_rig_reserve(rig, MOST_ROWS, SEQUENCES, design->length);
    for (int table = 0; table < TABLES; table++) {
        size_t count = (size_t)(design->length - first_kept(design, table)) * scene->widths[table];
        bool is_f32 = (table <= POOLED && table != RAW_QUERIES) || table == CHOSEN;
        scene->activations[table] = backend_rig_activation(rig, EXTENT_ROWS, scene->widths[table],
                                                           is_f32 ? PRECISION_F32 : PRECISION_OPERAND);
        bool is_input = table < FIRST_RESULT;
        float *values =
            is_input ? backend_rig_random_values(rig, count, 2) : memory_new(count, sizeof *values);
        scene->values[0][table] = values;
        scene->values[1][table] =
            is_input ? memory_copy(values, count * sizeof *values) : memory_new(count, sizeof *values);
    }
    make_pool(scene);
}

static uint64_t close_scene(struct scene *scene) {
    for (int i = 0; i < SEQUENCES * TABLES; i++) {
        free(scene->values[i / TABLES][i % TABLES]);
    }
    free(scene->gate_bias);
    free(scene->scale);
    free(scene->bias);
    free(scene->sinks);
    return backend_rig_close(&scene->rig);
}

static float *row_of(const struct scene *scene, int sequence, enum table table, int position) {
    return scene->values[sequence][table] +
           (size_t)(position - first_kept(scene->design, table)) * scene->widths[table];
}

static bool has_result(const struct design *design, enum table table, int position) {
    return (table != CHOSEN || design->k > 0) && (table != WINDOW_KEY || design->window > 0) &&
           position >= first_kept(design, table);
}

/* Span i is of sequence i. Its rows past `state_rows` are drafts that will be rejected, with other inputs. */
static void run_spans(struct scene *scene, struct span *spans, int count) {
    struct backend_rig *rig = &scene->rig;
    int tables = SEQUENCES * scene->table_size;
    int32_t *blocks = memory_new(2 * tables + SEQUENCES * scene->state_blocks, sizeof *blocks);
    for (int i = 0; i < 2 * tables + SEQUENCES * scene->state_blocks; i++) {
        blocks[i] = i < 2 * tables ? 2 * tables - 1 - i : i;
    }
    int rows = 0;
    for (int i = 0; i < count; i++) {
        spans[i].first_row = rows;
        spans[i].first_block = i * scene->table_size;
        spans[i].state_out = i * scene->state_blocks;
        spans[i].state_in = spans[i].first_position > 0 ? spans[i].state_out : NO_STATE;
        rows += spans[i].row_count;
    }
    for (int table = 0; table < FIRST_RESULT; table++) {
        size_t width = scene->widths[table];
        float *inputs = backend_rig_random_values(rig, rows * width, 2);
        for (int i = 0; i < count; i++) {
            memcpy(inputs + spans[i].first_row * width, row_of(scene, i, table, spans[i].first_position),
                   spans[i].state_rows * width * sizeof *inputs);
        }
        rig->ops->write(rig->backend, scene->activations[table], inputs, rows);
        free(inputs);
    }
    int32_t *tokens = memory_new(rows, sizeof *tokens);
    const struct batch batch = {tokens,
                                rows,
                                spans,
                                count,
                                blocks,
                                tables,
                                .state_blocks = blocks + 2 * tables,
                                .state_block_count = SEQUENCES * scene->state_blocks};
    bool attends = spans->first_position >= scene->design->first_attending;
    backend_rig_run(rig, &batch, attends ? whole_pass : store_pass, scene);
    for (int table = FIRST_RESULT; table < TABLES; table++) {
        size_t width = scene->widths[table];
        if (!has_result(scene->design, table, spans->first_position)) {
            continue;
        }
        float *results = backend_rig_read(rig, scene->activations[table], rows, (int)width);
        for (int i = 0; i < count; i++) {
            memcpy(row_of(scene, i, table, spans[i].first_position), results + spans[i].first_row * width,
                   spans[i].state_rows * width * sizeof *results);
        }
        free(results);
    }
    free(tokens);
    free(blocks);
}

static struct span span_of(int first_position, int kept, int drafts) {
    return (struct span){.row_count = kept + drafts, .first_position = first_position, .state_rows = kept};
}

static void run_whole(struct scene *scene) {
    int first = scene->design->first_attending;
    for (int done = 0; done < first; done += MOST_ROWS) {
        run_spans(scene, (struct span[]){span_of(done, MIN(first - done, MOST_ROWS), 0)}, 1);
    }
    run_spans(scene, (struct span[]){span_of(first, scene->design->length - first, 0)}, 1);
}

/* One sequence lags behind the other, and has drafts. */
static void run_in_chunks(struct scene *scene) {
    static const int CUTS[][SEQUENCES] = {{1, 2}, {3, 1}, {9, 7}, {41, 30}, {22, 35}};
    int last = scene->design->length - DECODED;
    int done[SEQUENCES] = {0};
    for (size_t step = 0; step <= COUNT_OF(CUTS) + DECODED; step++) {
        struct span spans[SEQUENCES];
        for (int i = 0; i < SEQUENCES; i++) {
            int kept = step < COUNT_OF(CUTS) ? CUTS[step][i] : MAX(last - done[i], 1);
            spans[i] = span_of(done[i], kept, i == 1 && step < COUNT_OF(CUTS) ? DRAFTS : 0);
            done[i] += kept;
        }
        run_spans(scene, spans, SEQUENCES);
    }
}

/* ---- The references, for sequence 0. ---- */

static void check_pooled(const struct scene *scene, int position) {
    const struct design *design = scene->design;
    int gates = gate_count(design);
    int series = pooling_series(design->pooling);
    for (int column = 0; column < design->size; column++) {
        double sum = 0;
        double total = 0;
        for (int back = 0; back < series * design->stride && back <= position; back++) {
            int from = (series - 1 - back / design->stride) * design->size + column;
            const float *in = row_of(scene, 0, TO_POOL, position - back) + from;
            int bias = (position - back) % design->stride * gates + from;
            double weight = gates > 0 ? exp((double)in[gates] + scene->gate_bias[bias]) : 1;
            sum += weight * in[0];
            total += weight;
        }
        assert_near(row_of(scene, 0, POOLED, position)[column],
                    (position + 1) % design->stride == 0 ? sum / total : 0, 1e-5);
    }
}

/* Keys are normed. Queries are not, and turn backwards. */
static void check_head(const struct scene *scene, const float *out, const float *in, int position,
                       bool is_key) {
    const struct design *design = scene->design;
    int size = design->size;
    double mean = 0;
    double squares = 0;
    for (int i = 0; design->is_layer_norm && i < size; i++) {
        mean += (double)in[i] / size;
    }
    for (int i = 0; i < size; i++) {
        squares += (in[i] - mean) * (in[i] - mean) / size;
    }
    double head[MAX_ENTRY_SIZE] = {0};
    for (int i = 0; i < size; i++) {
        head[i] = is_key ? (in[i] - mean) / sqrt(squares + EPSILON) * scene->scale[i] +
                               (design->is_layer_norm ? scene->bias[i] : 0)
                         : backend_rig_round(&scene->rig, in[i]);
    }
    for (int i = 0; i < FREQUENCIES; i++) {
        double *first = head + (design->is_neox ? i : size - 2 * FREQUENCIES + 2 * i);
        double *second = first + (design->is_neox ? FREQUENCIES : 1);
        double angle = (float)(is_key ? position : -position) * TURNS[i];
        double turned = (*first * cos(angle) - *second * sin(angle)) * MAGNITUDE;
        *second = (*second * cos(angle) + *first * sin(angle)) * MAGNITUDE;
        *first = turned;
    }
    for (int i = 0; i < size; i++) {
        assert_near(out[i], head[i], 1e-5 + fabs(head[i]) * backend_rig_operand_error(&scene->rig));
    }
}

static double dot(const float *left, const float *right, int size) {
    double sum = 0;
    for (int i = 0; i < size; i++) {
        sum += (double)left[i] * right[i];
    }
    return sum;
}

static const float *entry_of(const struct scene *scene, int entry) {
    return row_of(scene, 0, ENTRY, (entry + 1) * scene->design->stride - 1);
}

/* Returns whether the choice ends among entries whose score is exactly 0. */
static bool check_choice(const struct scene *scene, int position) {
    const struct design *design = scene->design;
    const float *chosen = row_of(scene, 0, CHOSEN, position);
    int seen = (position + 1) / design->stride;
    double worst_taken = INFINITY;
    double best_left = -INFINITY;
    bool left_a_zero = false;
    int taken = 0;
    for (int entry = 0; entry < seen; entry++) {
        double score = 0;
        for (int head = 0; head < design->heads; head++) {
            const float *query = row_of(scene, 0, QUERIES, position) + head * design->size;
            score += fmax(dot(query, entry_of(scene, entry), design->size), 0) *
                     (design->weighs_heads ? row_of(scene, 0, HEAD_WEIGHTS, position)[head] : 1);
        }
        if (taken < design->k && chosen[taken] == (float)entry) {
            assert_false(score == 0 && left_a_zero);
            worst_taken = fmin(worst_taken, score);
            taken++;
        } else {
            best_left = fmax(best_left, score);
            left_a_zero |= score == 0;
        }
    }
    assert_int_equal(taken, MIN(seen, design->k));
    assert_true(best_left <= worst_taken + 1e-3);
    for (int i = taken; i < design->k; i++) {
        assert_near(chosen[i], -1, 0);
    }
    return worst_taken == 0 && best_left == 0;
}

struct softmax {
    const float *query;
    int size;
    double total;
    double sums[MAX_ENTRY_SIZE];
    double magnitudes[MAX_ENTRY_SIZE];
};

static void softmax_add(struct softmax *softmax, const float *key, const float *value) {
    double weight = exp(dot(softmax->query, key, softmax->size) / sqrt(softmax->size));
    softmax->total += weight;
    for (int i = 0; i < softmax->size; i++) {
        softmax->sums[i] += weight * value[i];
        softmax->magnitudes[i] += weight * fabsf(value[i]);
    }
}

static void add_position(struct softmax *softmax, const struct scene *scene, int head, int position) {
    const struct design *design = scene->design;
    int kv_head = head / (design->heads / design->kv_heads);
    const float *key = row_of(scene, 0, RAW_KV, position) + (design->heads + kv_head) * design->size;
    softmax_add(softmax, key, key + design->kv_heads * design->size);
}

static void check_attended(const struct scene *scene, int position, int head) {
    const struct design *design = scene->design;
    struct softmax softmax = {row_of(scene, 0, QUERIES, position) + head * design->size, design->size,
                              design->window > 0 ? exp((double)scene->sinks[head]) : 0};
    int seen = (position + 1) / design->stride;
    for (int i = 0; i < (design->k > 0 ? MIN(seen, design->k) : seen); i++) {
        int entry = design->k > 0 ? (int)row_of(scene, 0, CHOSEN, position)[i] : i;
        for (int member = 0; design->kv_heads > 0 && member < design->stride; member++) {
            add_position(&softmax, scene, head, entry * design->stride + member);
        }
        if (design->kv_heads == 0) {
            softmax_add(&softmax, entry_of(scene, entry), entry_of(scene, entry));
        }
    }
    for (int rest = seen * design->stride; design->kv_heads > 0 && rest <= position; rest++) {
        add_position(&softmax, scene, head, rest);
    }
    for (int near = MAX(position + 1 - design->window, 0); near <= position; near++) {
        softmax_add(&softmax, row_of(scene, 0, WINDOW_KEY, near), row_of(scene, 0, WINDOW_KEY, near));
    }
    for (int i = 0; i < design->size; i++) {
        assert_near(
            row_of(scene, 0, ATTENDED, position)[head * design->size + i], softmax.sums[i] / softmax.total,
            1e-5 + 2.5 * backend_rig_operand_error(&scene->rig) * softmax.magnitudes[i] / softmax.total);
    }
}

static void round_kv(struct scene *scene) {
    float *values = scene->values[0][RAW_KV];
    for (int i = 0; i < scene->design->length * scene->widths[RAW_KV]; i++) {
        values[i] = backend_rig_round(&scene->rig, values[i]);
        values[i] = scene->design->fp8 ? math_from_fp8(fp8_round_saturating(values[i])) : values[i];
    }
}

static void check_references(struct scene *scene) {
    const struct design *design = scene->design;
    bool cut_among_ties = false;
    if (design->kv_heads > 0) {
        round_kv(scene);
    }
    for (int position = design->first_attending; position < design->length; position++) {
        check_pooled(scene, position);
        check_head(scene, row_of(scene, 0, ENTRY, position), row_of(scene, 0, POOLED, position),
                   position & -design->stride, true);
        if (design->window > 0) {
            check_head(scene, row_of(scene, 0, WINDOW_KEY, position), row_of(scene, 0, RAW_KV, position),
                       position, true);
        }
        cut_among_ties |= design->k > 0 && check_choice(scene, position);
        for (int head = 0; head < design->heads; head++) {
            check_head(scene, row_of(scene, 0, QUERIES, position) + head * design->size,
                       row_of(scene, 0, RAW_QUERIES, position) + head * design->size, position, false);
            check_attended(scene, position, head);
        }
    }
    assert_true(cut_among_ties || design->heads > 2 || design->first_attending > 0);
}

static uint64_t check_design(const struct subject *subject, const struct design *design) {
    struct scene whole;
    open_scene(&whole, subject, design, 16);
    run_whole(&whole);
    check_references(&whole);
    if (design->first_attending > 0) {
        return close_scene(&whole);
    }
    struct scene chunked;
    open_scene(&chunked, subject, design, 64);
    run_in_chunks(&chunked);
    for (int i = 0; i < SEQUENCES * TABLES; i++) {
        enum table table = i % TABLES;
        if (table >= FIRST_RESULT && has_result(design, table, 0)) {
            assert_memory_equal(chunked.values[i / TABLES][table], whole.values[0][table],
                                sizeof(float) * design->length * whole.widths[table]);
        }
    }
    return close_scene(&whole) ^ close_scene(&chunked);
}

static uint64_t check_designs(const struct subject *subject, const struct design *designs, size_t count) {
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t own = check_design(subject, &designs[i]);
        hash = backend_rig_mix(hash, &own, sizeof own);
    }
    return hash;
}

uint64_t check_sparse_attention(const struct subject *subject) {
    static const struct design DESIGNS[] = {
        {90, .size = 48, .heads = 19, POOLING_OVERLAPPED, .stride = 4, .k = 5, .weighs_heads = true,
         .window = 21},
        {270, .size = 16, .heads = 3, POOLING_GATED, .stride = 32, .is_layer_norm = true, .window = 260},
        {280, .size = 32, .heads = 2, POOLING_MEAN, .stride = 4, .k = 65, .is_neox = true, .kv_heads = 2},
        {81, .size = 80, .heads = 6, POOLING_MEAN, .stride = 2, .k = 11, .kv_heads = 2, .fp8 = true},
    };
    return check_designs(subject, DESIGNS, COUNT_OF(DESIGNS));
}

uint64_t check_large_sparse_attention(const struct subject *subject) {
    static const struct design DESIGNS[] = {
        {16702, 16700, .size = 16, .heads = 2, POOLING_MEAN, .stride = 1, .k = MAX_CHOSEN},
        {302, 300, .size = MAX_INDEX_SIZE, .heads = MAX_INDEX_HEADS, POOLING_OVERLAPPED, .stride = 4, .k = 9,
         .weighs_heads = true},
        {302, 300, .size = MAX_ENTRY_SIZE, .heads = 17, POOLING_GATED, .stride = 1},
    };
    return check_designs(subject, DESIGNS, COUNT_OF(DESIGNS));
}
