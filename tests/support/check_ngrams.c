#include "base/memory.h"
#include "tests/support/backend_rig.h"

enum {
    HEADS = 4,
    WIDTH = 264,
    TABLE_ROWS = 11 + 13 + 17 + 19,
    SEPARATOR = 7,
    LENGTH = 12
};

static const struct ngram_hash HASH = {
    {0x1234567890ABD, 0x3F00FF00FF011, 0x2545F4914F6CD}, {11, 13, 17, 19}, 3, HEADS, SEPARATOR};
static const int32_t TOKENS[LENGTH] = {5, 900, 3, 44, SEPARATOR, 8, 61, 0, SEPARATOR, SEPARATOR, 19, 2};

/* Each goes on from the rows that the last one kept. State is written in place, and elsewhere. */
static const struct span SPANS[] = {
    {.row_count = 1, .state_in = NO_STATE, .state_rows = 1},
    {.row_count = 5, .first_position = 1, .state_rows = 2},
    {.row_count = 1, .first_position = 3, .state_out = 1, .state_rows = 1},
    {.row_count = 2, .first_position = 4, .state_in = 1, .state_out = 1, .state_rows = 2},
    {.row_count = 6, .first_position = 6, .state_in = 1, .state_rows = 6},
};

struct scene {
    struct backend_rig rig;
    struct activation *out;
    struct ngram_embedding embedding;
};

static void pass(void *model, struct step *step) {
    const struct scene *scene = model;
    scene->rig.ops->embed_ngrams(step, scene->out, &scene->embedding);
}

static int expected_row(int position, int head) {
    int previous = position > 0 ? TOKENS[position - 1] : SEPARATOR;
    int earlier = position > 1 && previous != SEPARATOR ? TOKENS[position - 2] : SEPARATOR;
    int64_t mixed = (TOKENS[position] * HASH.multipliers[0]) ^ (previous * HASH.multipliers[1]) ^
                    (head < HEADS / 2 ? 0 : earlier * HASH.multipliers[2]);
    int64_t row = mixed % HASH.head_rows[head];
    for (int i = 0; i < head; i++) {
        row += HASH.head_rows[i];
    }
    return (int)row;
}

uint64_t check_ngrams(const struct subject *subject) {
    struct scene scene = {backend_rig_open(subject, 0), .embedding.hash = HASH};
    struct backend_rig *rig = &scene.rig;
    float *table = backend_rig_random_values(rig, TABLE_ROWS * WIDTH, 1);
    const struct tensor tensor = tensor_dense(table, DTYPE_F32, TABLE_ROWS, WIDTH);
    scene.embedding.table = backend_rig_weight(rig, WEIGHT_MATRIX, &tensor, 1);
    backend_rig_reserve(rig, LENGTH, 1, LENGTH);
    scene.out = backend_rig_activation(rig, EXTENT_ROWS, HEADS * WIDTH, PRECISION_F32);
    struct kv_layout *layout = memory_new(1, sizeof *layout);
    kv_layout_add_layer(layout, &(struct kv_shape){1, 1, 16, 16}, 0);
    kv_layout_add_states(layout, &(struct state_shape){1, NGRAM_STATE_SIZE}, 1);
    struct error error;
    scene.embedding.pool = rig->ops->new_kv_pool(rig->backend, layout, 3, &error);
    assert_non_null(scene.embedding.pool);
    for (const struct span *span = SPANS; span < SPANS + COUNT_OF(SPANS); span++) {
        const struct batch batch = {
            TOKENS + span->first_position,           span->row_count,       span, 1, &(int32_t){0}, 1,
            .state_blocks = (const int32_t[]){1, 2}, .state_block_count = 2};
        backend_rig_run(rig, &batch, pass, &scene);
        float *results = backend_rig_read(rig, scene.out, span->row_count, HEADS * WIDTH);
        for (int i = 0; i < span->row_count * HEADS * WIDTH; i++) {
            int row = expected_row(span->first_position + i / (HEADS * WIDTH), i / WIDTH % HEADS);
            assert_near(results[i], backend_rig_round(rig, table[row * WIDTH + i % WIDTH]), 0);
        }
        free(results);
    }
    free(layout);
    free(table);
    return backend_rig_close(rig);
}
