#include "kernels/kv_layout.h"

#include <assert.h>

#include "base/memory.h"

int kv_layout_add_layer(struct kv_layout *layout, const struct kv_shape *shape, int group) {
    assert(layout->layer_count < MAX_KV_LAYERS && layout->state_count == 0);
    size_t offset = 0;
    for (int i = 0; i < layout->layer_count; i++) {
        offset += layout->layers[i].group == group ? kv_layer_bytes(&layout->layers[i].shape) : 0;
    }
    layout->layers[layout->layer_count] = (struct kv_layer){*shape, group, offset};
    layout->block_size = shape->block_size;
    layout->block_bytes = MAX(layout->block_bytes, offset + kv_layer_bytes(shape));
    layout->group_count = MAX(layout->group_count, group + 1);
    return layout->layer_count++;
}

/* Of the states that have no place yet, the first with the largest slices. */
static struct state_layer *largest_unplaced(struct kv_layout *layout) {
    struct state_layer *largest = NULL;
    for (struct state_layer *state = layout->states; state < layout->states + layout->state_count; state++) {
        if (state->per_block == 0 && (!largest || state->shape.slice_size > largest->shape.slice_size)) {
            largest = state;
        }
    }
    return largest;
}

/* A slice starts at a multiple of its size, so those of one size go together. */
void kv_layout_add_states(struct kv_layout *layout, const struct state_shape *shapes, int count) {
    assert(count <= MAX_STATE_LAYERS && layout->state_count == 0);
    layout->block_bytes = MAX(layout->block_bytes, KV_ALIGNMENT);
    for (int i = 0; i < count; i++) {
        layout->states[i] = (struct state_layer){shapes[i]};
        layout->block_bytes =
            MAX(layout->block_bytes, roundup(shapes[i].slice_size * sizeof(float), KV_ALIGNMENT));
    }
    layout->state_count = count;
    size_t block = 0;
    size_t used = 0; /* of that block */
    for (struct state_layer *state; (state = largest_unplaced(layout));) {
        size_t bytes = state->shape.slice_size * sizeof(float);
        size_t per_block = MIN(layout->block_bytes / bytes, INT32_MAX);
        size_t first = MIN(howmany(used, bytes), per_block);
        size_t last = first + state->shape.slices - 1;
        *state = (struct state_layer){state->shape, (int)block, (int)first, (int)per_block};
        block += last / per_block;
        used = (last % per_block + 1) * bytes;
    }
    layout->state_blocks = count > 0 ? (int)MIN(block + 1, INT32_MAX) : 0;
    layout->group_count = MAX(layout->group_count, 1);
}

bool kv_shapes_equal(const struct kv_shape *left, const struct kv_shape *right) {
    return left->query_heads == right->query_heads && left->kv_heads == right->kv_heads &&
           left->head_size == right->head_size && left->block_size == right->block_size &&
           left->mla_rank == right->mla_rank && left->fp8 == right->fp8 && left->stride == right->stride;
}

bool kv_layout_is_uniform(const struct kv_layout *layout) {
    bool is_uniform = layout->state_count == 0 && layout->layers[0].shape.query_heads > 0;
    for (int i = 1; is_uniform && i < layout->layer_count; i++) {
        is_uniform = kv_shapes_equal(&layout->layers[i].shape, &layout->layers[0].shape);
    }
    return is_uniform;
}
