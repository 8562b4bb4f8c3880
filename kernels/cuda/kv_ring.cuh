/* A ring of tiles in shared memory, which the pool's keys and values pass through. Copies run SLOTS - 1 tiles
 * ahead of the arithmetic. */
#pragma once

#include "kernels/cuda/kv_reader.cuh"

constexpr int MOST_RING_SLOTS = 8;

template <class Tile> constexpr int ring_slots(size_t other_shared_bytes) {
    return MIN(MOST_RING_SLOTS, (ATTENTION_SHARED_BYTES - other_shared_bytes) / sizeof(Tile));
}

/* Each run of positions makes PARTS tiles, as for kv_reader. The whole block calls every method. */
template <class Tile, int PARTS, int SLOTS> struct kv_ring {
    static_assert(SLOTS >= 2);
    static constexpr int AHEAD = SLOTS - 1;

    kv_reader<Tile, PARTS> reader;
    Tile (&slots)[SLOTS];
    int free_slot = 0;
    int part = 0; /* of the next copy */

    DEVICE_FUNCTION kv_ring(const attention &arguments, Tile (&slots)[SLOTS], const attention_task &first)
        : reader(arguments, first), slots(slots) {
    }

    /* The first AHEAD tiles are started with this, and the others by `take`. */
    DEVICE_FUNCTION void start(int tiles) {
        UNROLLED_BY(1)
        for (int i = 0; i < tiles; i++) {
            start_next();
        }
    }

    /* Waits for the oldest tile, which lasts until the next call. It is a barrier. */
    DEVICE_FUNCTION Tile &take() {
        cp_async_wait<AHEAD - 1>();
        __syncthreads();
        start_next();
        return slots[free_slot];
    }

  private:
    /* After the queue's last tile it commits empty groups, so that every wait counts alike. */
    DEVICE_FUNCTION void start_next() {
        bool has_tile = reader.has_tile();
        if (has_tile) {
            reader.copy(slots[free_slot], part);
        }
        cp_async_commit();
        free_slot = free_slot == SLOTS - 1 ? 0 : free_slot + 1;
        if (has_tile && ++part == PARTS) {
            part = 0;
            reader.advance();
        }
    }
};
