/* Split-KV's second kernel: merges each row's partial sums into its result, in the order of
 * attention_plan.cuh. */
#include "kernels/cuda/attention.cuh"

/* Few rows cannot fill the GPU, so their threads take fewer columns, and load further ahead. */
constexpr int FEW_MERGED_ROWS = 16;

template <int COLUMNS> struct partial_sum {
    float2 scale = {NO_SCORE, 0};
    aligned_array<float, COLUMNS> sums = {};

    DEVICE_FUNCTION void merge_in(const partial_sum &part) {
        merge merging(scale, part.scale);
        UNROLLED
        for (int i = 0; i < COLUMNS; i++) {
            sums.items[i] = merging.apply(sums.items[i], part.sums.items[i]);
        }
    }
};

/* A thread has COLUMNS of a member's result, and loads AHEAD partial sums before it uses the first. */
template <int COLUMNS, int AHEAD> struct merge_kernel : attention {
    dtype operand;

    DEVICE_FUNCTION int pieces_before_window(const attention_member &member, const int32_t *starts) const {
        int first_seen = first_seen_from(member.position);
        int count = 0;
        UNROLLED_BY(8)
        for (int i = 1; i < (first_seen > 0 ? member.partial_count : 0); i++) {
            count += starts[i] <= first_seen;
        }
        return count;
    }

    DEVICE_FUNCTION partial_sum<COLUMNS> merge_pieces(const attention_member &member, const int32_t *starts,
                                                      int column) const {
        int width = query_heads * value_size;
        const float2 *scales =
            partial_scales + (size_t)member.first_partial * query_heads + column / value_size;
        const float *sums = partial_sums + (size_t)member.first_partial * width + column;
        partial_sum<COLUMNS> total;
        partial_sum<COLUMNS> section;
        for (int first = pieces_before_window(member, starts); first < member.partial_count; first += AHEAD) {
            partial_sum<COLUMNS> parts[AHEAD];
            int part_starts[AHEAD];
            UNROLLED
            for (int i = 0; i < AHEAD; i++) {
                unsigned piece = MIN(first + i, member.partial_count - 1);
                parts[i] = {scales[piece * query_heads],
                            *(const aligned_array<float, COLUMNS> *)&sums[piece * width]};
                part_starts[i] = starts[piece];
            }
            UNROLLED
            for (int i = 0; i < AHEAD && first + i < member.partial_count; i++) {
                if (part_starts[i] % SECTION_POSITIONS == 0) {
                    total.merge_in(section);
                    section = {};
                }
                section.merge_in(parts[i]);
            }
        }
        total.merge_in(section);
        return total;
    }

    DEVICE_FUNCTION void run() const {
        const int32_t *starts = batch->piece_starts[plan];
        attention_member member = members[blockIdx.x];
        int width = query_heads * value_size;
        int column = COLUMNS * (blockIdx.y * THREADS + threadIdx.x);
        if (member.partial_count == 0 || column >= width) {
            return;
        }
        partial_sum<COLUMNS> total = merge_pieces(member, starts + member.first_piece, column);
        float inverse = inverse_sum(column / value_size, total.scale);
        aligned_array<uint32_t, COLUMNS / 2> result;
        UNROLLED
        for (int i = 0; i < COLUMNS; i += 2) {
            result.items[i / 2] =
                normalised_pair(operand, {total.sums.items[i], total.sums.items[i + 1]}, inverse);
        }
        *(decltype(result) *)&out[(size_t)member.row * width + column] = result;
    }
};

template <int COLUMNS, int AHEAD> static void launch_merge(gpu *gpu, int rows, const attention &arguments) {
    int threads = arguments.query_heads * arguments.value_size / COLUMNS;
    launch(gpu, dim3(rows, howmany(threads, attention::THREADS)),
           merge_kernel<COLUMNS, AHEAD>{arguments, gpu->operand});
}

void attention_launch_merge(gpu *gpu, int rows, const attention &arguments) {
    (rows <= FEW_MERGED_ROWS ? launch_merge<2, 16> : launch_merge<4, 4>)(gpu, rows, arguments);
}
