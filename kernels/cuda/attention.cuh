/* What the kernels of attention share: their arguments, and where a task's inputs and results lie. */
#pragma once

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/softmax.cuh"

constexpr int PAGE_POSITIONS = 16; /* the smallest block */

/* A task, for one KV head. */
struct attention_work : attention_task {
    int kv_head;
    int group;

    /* The places past the last query repeat it. */
    DEVICE_FUNCTION int query_at(int place) const {
        return first_query + MIN(place, query_count - 1);
    }

    DEVICE_FUNCTION int head_of(int query) const {
        return kv_head * group + query % group;
    }
};

struct attention {
    uint16_t *out;
    const uint16_t *queries;
    const uint16_t *layer;
    float *partial_sums;
    float2 *partial_scales;
    const device_batch *batch;
    size_t slots;
    int query_heads;
    int kv_heads;
    int head_size;
    int value_size;
    int block_shift;
    float scale;
    int window; /* INT32_MAX for none */

    DEVICE_FUNCTION int first_seen_from(int position) const {
        return MAX(position + 1 - window, 0);
    }

    /* Such a task is skipped, and the fold does not read its partial sums. */
    DEVICE_FUNCTION bool precedes_windows(const attention_task &task) const {
        return task.end_position <= first_seen_from(task.earliest_query);
    }

    /* Where the first tile starts that any of a task's queries sees. */
    DEVICE_FUNCTION int first_tile(const attention_task &task, int tile_positions) const {
        return MAX(task.first_position, first_seen_from(task.earliest_query) & -tile_positions);
    }

    DEVICE_FUNCTION int position_at(const attention_work &work, int place) const {
        return batch->members[work.query_at(place) / work.group].position;
    }

    DEVICE_FUNCTION const uint16_t *query_at(const attention_work &work, int place) const {
        int query = work.query_at(place);
        size_t head = (size_t)batch->members[query / work.group].row * query_heads + work.head_of(query);
        return queries + head * head_size;
    }

    /* Counted from the layer's start. Past the task's end, it is some slot that exists. */
    DEVICE_FUNCTION size_t slot_at(const attention_work &work, int position) const {
        position = position < work.end_position ? position : 0;
        int block = batch->blocks[work.first_block + (position >> block_shift)];
        return work.kv_head * slots + ((block << block_shift) + (position & ((1 << block_shift) - 1)));
    }

    /* Adds the tile that starts at `first`, for this lane's queries, which are at `positions`. */
    template <dtype OPERAND, int VALUES, int PITCH, int POSITIONS, int COLUMNS>
    DEVICE_FUNCTION void add_tile(running_sums<VALUES, PITCH> &sums, float (&scores)[POSITIONS / 8][4],
                                  tile<POSITIONS, COLUMNS> &values, int first_column,
                                  const int (&positions)[2], int first, const attention_task &task) const {
        sums.split.weigh(scores, 0, positions[0] - first, window, scale);
        sums.split.weigh(scores, 1, positions[1] - first, window, scale);
        sums.split.template add_values<OPERAND>(scores, values, first_column / CHUNK);
        int next = first + POSITIONS;
        if (next % SPLIT_POSITIONS == 0 || next >= task.end_position) {
            sums.total.fold_in(sums.split);
        }
    }

    /* One side of `total` is the sums of the query at `place`, for the columns from `first_value` on. */
    template <dtype OPERAND, int VALUES, int PITCH>
    DEVICE_FUNCTION void store(const attention_work &work, const weighted_sums<VALUES, PITCH> &total,
                               int side, int place, int first_value) const {
        if (place >= work.query_count) {
            return;
        }
        int query = work.first_query + place;
        attention_member member = batch->members[query / work.group];
        bool is_result = work.partial == NO_PARTIAL;
        size_t head = (size_t)(is_result ? member.row : member.first_partial + work.partial) * query_heads +
                      work.head_of(query);
        int first_column = first_value + threadIdx.x % 4 * 2;
        if (!is_result && first_column == 0) {
            partial_scales[head] = total.scales[side];
        }
        UNROLLED
        for (int chunk = 0; chunk < VALUES / CHUNK; chunk++) {
            int column = first_column + total.chunk_offset(chunk) * CHUNK;
            float2 pair = {total.sums[chunk][2 * side], total.sums[chunk][2 * side + 1]};
            if (column < value_size && is_result) {
                *(uint32_t *)&out[head * value_size + column] =
                    normalised_pair(OPERAND, pair.x, pair.y, total.scales[side].y);
            } else if (column < value_size) {
                *(float2 *)&partial_sums[head * value_size + column] = pair;
            }
        }
    }
};

/* Does the tasks of a latent pool. */
void attention_launch_latent(gpu *gpu, int blocks, const attention &arguments);
