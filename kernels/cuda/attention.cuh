/* What the kernels of attention share: their arguments, and where a task's inputs and results lie. In a grid
 * of tasks, x is the KV head and y the queue. */
#pragma once

#include "kernels/cuda/attention_plan.cuh"
#include "kernels/cuda/softmax.cuh"

/* A lane's two queries of its warp's 16. The places past a task's last query repeat it. */
struct lane_queries {
    int first_place;
    bool has_second_side; /* in any lane */
    int positions[2];

    DEVICE_FUNCTION int place(int side) const {
        return first_place + side * 8 + threadIdx.x % WARP / 4;
    }
};

struct attention {
    static constexpr int THREADS = ATTENTION_WARPS * WARP;

    uint16_t *out;
    const uint16_t *queries;
    pool_layer layer;
    float *partial_sums;
    float2 *partial_scales;
    const device_batch *batch;
    const attention_member *members;
    const attention_task *tasks;
    int plan; /* its number in the pool */
    int query_heads;
    int group;
    int head_size;
    int head_chunks; /* of 16 bytes, in the pool */
    int value_size;
    float scale;
    int window;         /* INT32_MAX for none */
    const float *sinks; /* or NULL */

    DEVICE_FUNCTION int first_seen_from(int position) const {
        return MAX(position + 1 - window, 0);
    }

    /* The queue's first task from `index` on that does not precede its windows, less the tiles that do. At
     * the queue's end it has no queries. The merge does not read what a skipped task would have left. */
    DEVICE_FUNCTION attention_task task_from(int index, int tile_positions) const {
        while (index != NO_TASK) {
            attention_task task = tasks[index];
            int first_seen = first_seen_from(task.earliest_query);
            if (first_seen < task.end_position) {
                task.first_position = MAX(task.first_position, first_seen & -tile_positions);
                return task;
            }
            index = task.next;
        }
        return {};
    }

    DEVICE_FUNCTION int head_of(int query) const {
        return blockIdx.x * group + query % group;
    }

    /* What makes a head's result of its sums, from their largest score and their sum of exponentials. */
    DEVICE_FUNCTION float inverse_sum(int head, float2 total) const {
        return 1 / (sinks ? total.y + fast_exp2(sinks[head] * MATH_LOG2_E - total.x) : total.y);
    }

    template <int PITCH, int STEPS>
    DEVICE_FUNCTION lane_queries load_queries(query_fragment (&fragments)[STEPS], const attention_task &task,
                                              int first_place, int first_step) const {
        lane_queries own = {first_place, first_place + 8 < task.query_count};
        UNROLLED
        for (int side = 0; side < 2; side++) {
            int query = task.first_query + MIN(own.place(side), task.query_count - 1);
            const attention_member &member = members[query / group];
            own.positions[side] = member.position;
            const uint16_t *head = queries + ((size_t)member.row * query_heads + head_of(query)) * head_size;
            load_query<PITCH>(fragments, side, head, head_size, first_step);
        }
        return own;
    }

    /* Calls add_tile(first position) for each of a task's tiles, which adds to `sums`. It merges them in the
     * order of attention_plan.cuh, and leaves the task's total there. Merging into nothing changes nothing,
     * so most tasks, which are within one section, never touch the total of sections. */
    template <int POSITIONS, class SectionNumber, int STEPS, class AddTile>
    static DEVICE_FUNCTION void sum_tiles(weighted_sums<STEPS> &sums, const attention_task &task,
                                          AddTile add_tile) {
        weighted_sums<STEPS, SectionNumber> section;
        weighted_sums<STEPS, volatile float> total;
        bool has_sections = (task.first_position ^ (task.end_position - 1)) >= SECTION_POSITIONS;
        if (has_sections) {
            total.clear();
        }
        section.clear();
        int position = task.first_position;
        do {
            sums.clear();
            do {
                add_tile(position);
                position += POSITIONS;
            } while (position % SPLIT_POSITIONS != 0 && position < task.end_position);
            sums.reduce_exp_sums();
            section.merge_in(sums);
            if (has_sections && (position % SECTION_POSITIONS == 0 || position >= task.end_position)) {
                total.merge_in(section);
                section.clear();
            }
        } while (position < task.end_position);
        if (has_sections) {
            section.copy(total);
        }
        sums.copy(section);
    }

    /* For the tile that starts at `first`. */
    template <dtype OPERAND, int PITCH, int STEPS, class Tile>
    DEVICE_FUNCTION void softmax_and_sum(weighted_sums<STEPS> &sums, float (&scores)[Tile::POSITIONS / 8][4],
                                         Tile &values, int first_step, const lane_queries &own,
                                         int first) const {
        if (own.has_second_side) {
            sums.template softmax<2>(scores, own.positions, first, window, scale);
        } else {
            sums.template softmax<1>(scores, own.positions, first, window, scale);
        }
        sums.template add_values<OPERAND, PITCH>(scores, values, first_step);
    }

    /* A task's result or partial sum, for the steps from `first_step` on. */
    template <dtype OPERAND, int PITCH, int STEPS>
    DEVICE_FUNCTION void store(const attention_task &task, const weighted_sums<STEPS> &total,
                               const lane_queries &own, int first_step) const {
        UNROLLED
        for (int side = 0; side < 2; side++) {
            if (own.place(side) < task.query_count) {
                store_side<OPERAND, PITCH>(task, total, side, task.first_query + own.place(side), first_step);
            }
        }
    }

    template <dtype OPERAND, int PITCH, int STEPS>
    DEVICE_FUNCTION void store_side(const attention_task &task, const weighted_sums<STEPS> &total, int side,
                                    int query, int first_step) const {
        attention_member member = members[query / group];
        bool is_result = member.partial_count == 0;
        if (member.position < task.first_position) {
            return;
        }
        size_t head = (size_t)(is_result ? member.row : member.first_partial + task.piece) * query_heads +
                      head_of(query);
        int first_column = first_step * 16 + threadIdx.x % 4 * 2;
        if (!is_result && first_column == 0) {
            partial_scales[head] = {total.max_scores[side], total.exp_sums[side]};
        }
        float inverse = inverse_sum(head_of(query), {total.max_scores[side], total.exp_sums[side]});
        UNROLLED
        for (int i = 0; i < 2 * STEPS; i++) {
            int column = first_column + i / 2 * PITCH * 16 + i % 2 * 8;
            float2 pair = {total.sums[i][2 * side], total.sums[i][2 * side + 1]};
            if (column < value_size && is_result) {
                *(uint32_t *)&out[head * value_size + column] = normalised_pair(OPERAND, pair, inverse);
            } else if (column < value_size) {
                *(float2 *)&partial_sums[head * value_size + column] = pair;
            }
        }
    }
};

/* Launches Kernel<OPERAND, FP8, HEAD>{arguments, rest...}, for the first of the sizes that holds a head. */
template <template <dtype, bool, int> class Kernel, int HEAD, int... WIDER, class Arguments, class... Rest>
void attention_launch(gpu *gpu, dim3 grid, bool fp8, const Arguments &arguments, const Rest &...rest) {
    if constexpr (sizeof...(WIDER) > 0) {
        if (arguments.head_size > HEAD) {
            return attention_launch<Kernel, WIDER...>(gpu, grid, fp8, arguments, rest...);
        }
    }
    with_operand(gpu, [&]<dtype OPERAND>() {
        if (fp8) {
            launch(gpu, grid, Kernel<OPERAND, true, HEAD>{arguments, rest...});
        } else {
            launch(gpu, grid, Kernel<OPERAND, false, HEAD>{arguments, rest...});
        }
    });
}

void attention_launch_large_heads(gpu *gpu, dim3 grid, const attention &arguments, const kv_shape *shape);
void attention_launch_large_heads_wide(gpu *gpu, dim3 grid, const attention &arguments, int first_queue,
                                       bool fp8);
void attention_launch_wgmma(gpu *gpu, dim3 grid, const attention &arguments, int first_queue, bool fp8);
void attention_launch_merge(gpu *gpu, int rows, const attention &arguments);
