#pragma once

#include "kernels/cpu/ops/rotate_and_store.h"

struct latent_storing {
    const struct row *rows;
    struct activation *queries;
    struct kv_pool *pool;
    int layer;
    const struct latent *latent;
};

ALWAYS_INLINE void rotate_neighbours(float *restrict out, const float *in, const float *angles, int pairs) {
    for (int i = 0; i < pairs; i++) {
        float cosine = angles[i];
        float sine = angles[pairs + i];
        out[2 * i] = in[2 * i] * cosine - in[2 * i + 1] * sine;
        out[2 * i + 1] = in[2 * i + 1] * cosine + in[2 * i] * sine;
    }
}

static void store_latent_row(const void *task, int index) {
    const struct latent_storing *storing = task;
    const struct latent *latent = storing->latent;
    const struct kv_shape *shape = &storing->pool->shape;
    int size = shape->latent_size;
    int rotary_size = shape->head_size - size;
    const float *angles = activation_row(latent->angles, index);
    const float *absorbed = activation_row(latent->absorbed, index);
    const float *rotary = activation_row(latent->rotary_queries, index);
    operand *query = activation_row(storing->queries, index);
    _Alignas(LINE_BYTES) float key[MAX_KEY_SIZE];
    for (int head = 0; head < shape->query_heads; head++, query += shape->head_size) {
        store_operands(query, absorbed + head * size, size);
        rotate_neighbours(key, rotary + head * rotary_size, angles, rotary_size / 2);
        store_operands(query + size, key, rotary_size);
    }
    const float *compressed = activation_row(latent->compressed, index);
    normalise_head(key, compressed, size, &latent->norm);
    rotate_neighbours(key + size, compressed + size, angles, rotary_size / 2);
    store_kv(storing->pool, &storing->rows[index], storing->layer, 0, key, NULL);
}

static void store_latent(struct step *step, struct activation *queries, struct kv_pool *pool, int layer,
                         const struct latent *latent) {
    kv_pool_touch(pool, step);
    struct latent_storing storing = {step->rows, queries, pool, layer, latent};
    step_each_row(step, store_latent_row, &storing, step->batch->row_count);
}
