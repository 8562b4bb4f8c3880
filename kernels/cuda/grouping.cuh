/* Sorts a batch's entries by their matrices, on the device, into the tiles of tiled_gemm.cuh. Their order may
 * differ from run to run; no row's bits depend on its place. */
#pragma once

#include "kernels/cuda/tiled_gemm.cuh"

constexpr int MOST_GROUPS = MAX((int)MAX_EXPERTS, (int)MAX_ADAPTERS);

/* Makes room for `entries` of them, and returns where they will be. */
static inline grouping grouping_in(gpu *gpu, scratch *room, int entries) {
    size_t tiles = tiles_at_most(entries, FEW_TILE_ROWS, MOST_GROUPS);
    scratch_grow(gpu, room, (1 + entries) * sizeof(int32_t) + tiles * sizeof(row_tile));
    int32_t *count = (int32_t *)room->data;
    return count ? grouping{count, (row_tile *)(count + 1 + entries), count + 1} : grouping{};
}

/* One block. `Entries` has count(), and matrix(entry), which is negative for an entry to leave out. */
template <class Entries> struct grouping_kernel {
    static constexpr int THREADS = 256;
    struct shared {
        int places[MOST_GROUPS]; /* first each matrix's count, and then where its next entry goes */
        int entry_count;
        int tile_count;
    };

    grouping out;
    Entries entries;
    int matrix_count;
    int tile_rows;

    template <class Visit> DEVICE_FUNCTION void each_entry(Visit visit) const {
        int count = entries.count();
        for (int entry = threadIdx.x; entry < count; entry += THREADS) {
            int matrix = entries.matrix(entry);
            if (matrix >= 0 && matrix < matrix_count) {
                visit(entry, atomicAdd(&shared_memory<shared>().places[matrix], 1));
            }
        }
    }

    DEVICE_FUNCTION void cut_tiles(shared &block, int matrix) const {
        int count = block.places[matrix];
        if (count == 0) {
            return;
        }
        int first = atomicAdd(&block.entry_count, count);
        row_tile *tile = out.tiles + atomicAdd(&block.tile_count, howmany(count, tile_rows));
        for (int done = 0; done < count; done += tile_rows) {
            *tile++ = {matrix, first + done, MIN(tile_rows, count - done)};
        }
        block.places[matrix] = first;
    }

    DEVICE_FUNCTION void run() const {
        shared &block = shared_memory<shared>();
        for (int matrix = threadIdx.x; matrix < matrix_count; matrix += THREADS) {
            block.places[matrix] = 0;
        }
        if (threadIdx.x == 0) {
            block.entry_count = 0;
            block.tile_count = 0;
        }
        __syncthreads();
        each_entry([](int, int) {});
        __syncthreads();
        for (int matrix = threadIdx.x; matrix < matrix_count; matrix += THREADS) {
            cut_tiles(block, matrix);
        }
        __syncthreads();
        each_entry([&](int entry, int place) { out.entries[place] = entry; });
        if (threadIdx.x == 0) {
            *out.tile_count = block.tile_count;
        }
    }
};
