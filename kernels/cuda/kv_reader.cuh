/* Copies the pool's keys and values to tiles in shared memory. It follows the block's queue by itself, ahead
 * of the arithmetic, so copies stay under way from one task into the next. */
#pragma once

#include "kernels/cuda/attention.cuh"

/* A slot of the pool has PARTS heads: a key, and then a value unless it is an MLA pool. Four warps call every
 * method together. */
template <class Tile, int PARTS> struct kv_reader {
    static constexpr int THREADS = ATTENTION_WARPS * WARP;
    static constexpr int PAGE_THREADS = THREADS * PAGE_POSITIONS / Tile::POSITIONS;

    const attention &arguments;
    int position;
    int end_position;
    int first_block;
    int next_task;
    int block; /* of this thread's page: loaded one copy early, so that no copy waits for it */

    DEVICE_FUNCTION kv_reader(const attention &arguments, const attention_task &first)
        : arguments(arguments) {
        enter(first);
        look_up_block();
    }

    DEVICE_FUNCTION bool has_tile() const {
        return position < end_position;
    }

    /* Starts the copies. What lies past the task's end or the head's, or in a block that a window has
     * released, is not read, and becomes zeros. */
    DEVICE_FUNCTION void copy(Tile &to, int part) const {
        constexpr int LANES = Tile::PANEL_CHUNKS; /* to a row: together they cover every bank once */
        int first_row = page_row() + threadIdx.x % PAGE_THREADS / LANES;
        int first_chunk = threadIdx.x % LANES;
        int slot_chunks = PARTS * arguments.head_chunks;
        int in_block = (position + first_row) & ((1 << arguments.layer.block_shift) - 1);
        const uint4 *from = (const uint4 *)arguments.layer.entry(blockIdx.x, MAX(block, 0), in_block);
        int rows_left = block == NO_BLOCK ? 0 : end_position - position - first_row;
        UNROLLED
        for (int row = 0; row < PAGE_POSITIONS; row += PAGE_THREADS / LANES) {
            UNROLLED
            for (int chunk = 0; chunk < Tile::CHUNKS; chunk += LANES) {
                bool in_head = first_chunk + chunk < arguments.head_chunks;
                unsigned offset =
                    row * slot_chunks + part * arguments.head_chunks + (in_head ? first_chunk + chunk : 0);
                cp_async(to.place(row, first_row, first_chunk, chunk), from + offset,
                         in_head && row < rows_left);
            }
        }
    }

    DEVICE_FUNCTION void advance() {
        position += Tile::POSITIONS;
        if (position >= end_position) {
            enter(arguments.task_from(next_task, Tile::POSITIONS));
        }
        look_up_block();
    }

  private:
    static DEVICE_FUNCTION int page_row() {
        return threadIdx.x % THREADS / PAGE_THREADS * PAGE_POSITIONS;
    }

    DEVICE_FUNCTION void enter(const attention_task &task) {
        position = task.first_position;
        end_position = task.end_position;
        first_block = task.first_block;
        next_task = task.next;
    }

    DEVICE_FUNCTION void look_up_block() {
        int page = position + page_row();
        block = page < end_position
                    ? arguments.batch->blocks[first_block + (page >> arguments.layer.block_shift)]
                    : 0;
    }
};

/* A ring of tiles in shared memory, which the pool's keys and values pass through. Copies run SLOTS - 1 tiles
 * ahead of the arithmetic. */

constexpr int MOST_RING_SLOTS = 8;

template <class Tile> constexpr int ring_slots(size_t other_shared_bytes) {
    return MIN(MOST_RING_SLOTS, (ATTENTION_SHARED_BYTES - other_shared_bytes) / sizeof(Tile));
}

/* Each run of positions makes PARTS tiles, as for kv_reader. The whole block calls every method. If it has
 * several GROUPS of four warps, they take turns at copying the parts. */
template <class Tile, int PARTS, int SLOTS, int GROUPS = 1> struct kv_ring {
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
        if (has_tile && (GROUPS == 1 || warp_index() / ATTENTION_WARPS == part % GROUPS)) {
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
