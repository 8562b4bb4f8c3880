/* The way to the device. The host fills one pinned buffer while the other may still be on its way. Both go to
 * the same device buffer, which the stream's order keeps intact until the kernels that read it are done. */
#pragma once

#include "kernels/cuda/gpu.cuh"

constexpr int STAGING_ALIGNMENT = 16;

struct staging {
    char *pinned[2];
    cudaEvent_t sent[2];
    char *on_device;
    size_t capacity;
    size_t used;
    int turn;
};

bool staging_open(gpu *gpu, staging *staging, size_t capacity);
/* Takes a zeroed one, and leaves it so. */
void staging_close(gpu *gpu, staging *staging);

void staging_begin(gpu *gpu, staging *staging);
void staging_send(gpu *gpu, staging *staging);

/* The capacity that `count` items use. */
template <class Item> size_t staging_bytes(size_t count) {
    return roundup(count * sizeof(Item), STAGING_ALIGNMENT);
}

/* Room for the host to fill. */
template <class Item> Item *staging_take(staging *staging, size_t count) {
    Item *items = (Item *)(staging->pinned[staging->turn] + staging->used);
    staging->used += staging_bytes<Item>(count);
    assert(staging->used <= staging->capacity);
    return items;
}

/* Where that room will be on the device. */
template <class Item> Item *staging_destination(const staging *staging, Item *items) {
    return (Item *)(staging->on_device + ((char *)items - staging->pinned[staging->turn]));
}

/* Copies the items, and returns where they will be. */
template <class Item> const Item *staging_add(staging *staging, const Item *items, size_t count) {
    Item *copy = staging_take<Item>(staging, count);
    if (count > 0) {
        memcpy(copy, items, count * sizeof(Item));
    }
    return staging_destination(staging, copy);
}
