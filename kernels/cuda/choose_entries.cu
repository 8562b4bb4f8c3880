/* An indexer's choice. A block scores a row's entries into shared memory, and whenever that is full keeps the
 * best k, in their order. So no score reaches device memory. With few rows, a block takes one part of a row,
 * and a second kernel chooses among what the parts kept. */
#include "kernels/cuda/sparse.cuh"

constexpr int CHOICE_THREADS = 256;
constexpr int MOST_PARTS = 16;
constexpr int MOST_CANDIDATES = 2 * MAX_CHOSEN;

/* In shared memory. The whole block calls every method. */
struct shortlist {
    static constexpr int DIGIT_BITS = 8;
    static_assert(1 << DIGIT_BITS == CHOICE_THREADS);

    ranked_entry candidates[MOST_CANDIDATES];
    int counts[CHOICE_THREADS];
    int warp_totals[CHOICE_THREADS / WARP];
    uint32_t found_rank;
    int found_wanted;

    /* The sum over the threads before this one, to which it adds `carried`; that then grows by the sum over
     * all. It is a barrier. */
    DEVICE_FUNCTION int scan(int value, int &carried) {
        int before = carried;
        UNROLLED
        for (int mask = 1; mask < WARP; mask *= 2) {
            int other = exchange(value, mask);
            before += threadIdx.x & mask ? other : 0;
            value += other;
        }
        if (threadIdx.x % WARP == 0) {
            warp_totals[threadIdx.x / WARP] = value;
        }
        __syncthreads();
        UNROLLED
        for (unsigned warp = 0; warp < CHOICE_THREADS / WARP; warp++) {
            before += warp < threadIdx.x / WARP ? warp_totals[warp] : 0;
            carried += warp_totals[warp];
        }
        __syncthreads();
        return before;
    }

    /* Radix select: returns the k-th highest rank, which is known to be at least `least`. `wanted` goes from
     * k to how many of that very rank are among the best. */
    DEVICE_FUNCTION uint32_t find_cut(int count, int &wanted, uint32_t least) {
        uint32_t rank = 0;
        uint32_t digit = CHOICE_THREADS - 1 - threadIdx.x;
        for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
            counts[digit] = 0;
            __syncthreads();
            for (int i = threadIdx.x; i < count; i += CHOICE_THREADS) {
                uint32_t own = candidates[i].rank;
                if (own >= least && (own ^ rank) >> shift < CHOICE_THREADS) {
                    atomicAdd(&counts[(own >> shift) % CHOICE_THREADS], 1);
                }
            }
            __syncthreads();
            int total = 0;
            int higher = scan(counts[digit], total);
            if (higher < wanted && wanted <= higher + counts[digit]) {
                found_rank = rank | digit << shift;
                found_wanted = wanted - higher;
            }
            __syncthreads();
            rank = found_rank;
            wanted = found_wanted;
        }
        return rank;
    }

    /* Moves the best k of more than k to the front. Returns their lowest rank. */
    DEVICE_FUNCTION uint32_t keep_best(int count, int k, uint32_t least) {
        constexpr int ONE_TIE = 1 << 16; /* one scan counts the higher and the tied */
        int ties = k;
        uint32_t cut = find_cut(count, ties, least);
        int carried = 0;
        for (int first = 0; first < count; first += CHOICE_THREADS) {
            int i = first + threadIdx.x;
            ranked_entry own = i < count ? candidates[i] : ranked_entry{};
            bool is_tied = i < count && own.rank == cut;
            int before = scan(own.rank > cut ? 1 : is_tied * ONE_TIE, carried);
            if (own.rank > cut || (is_tied && before / ONE_TIE < ties)) {
                candidates[before % ONE_TIE + MIN(before / ONE_TIE, ties)] = own;
            }
        }
        __syncthreads();
        return cut;
    }

    /* Leaves the best k of the candidates from `first` to `end`, and returns how many those are. fill(to,
     * first, count) makes some of them. */
    template <class Fill> DEVICE_FUNCTION int choose(int first, int end, int k, Fill fill) {
        int count = 0;
        uint32_t least = 0;
        while (first < end) {
            int more = MIN(end - first, MOST_CANDIDATES - count);
            fill(candidates + count, first, more);
            __syncthreads();
            first += more;
            count += more;
            if (count > k) {
                least = keep_best(count, k, least);
                count = k;
            }
        }
        return count;
    }
};

struct entry_choice {
    static constexpr int THREADS = CHOICE_THREADS;

    float *out;
    ranked_entry *kept; /* [rows, most_parts, k] */
    keyed_layer entries;
    int out_stride;
    int k;
    int most_parts;

    DEVICE_FUNCTION int entries_seen() const {
        return (entries.batch->rows[blockIdx.x].position + 1) / entries.stride;
    }

    DEVICE_FUNCTION ranked_entry *kept_by(int part) const {
        return kept + ((size_t)blockIdx.x * most_parts + part) * k;
    }

    template <class EntryAt> DEVICE_FUNCTION void write(int count, EntryAt entry_at) const {
        for (int i = threadIdx.x; i < k; i += THREADS) {
            out[(size_t)blockIdx.x * out_stride + i] = i < count ? (float)entry_at(i) : -1;
        }
    }
};

/* Entries are the tensor cores' rows and heads their columns. A lane loads 16 bytes of an entry at once, so
 * the elements meet in an order of their own, which the queries follow. */
template <dtype OPERAND> struct score_entries_kernel : entry_choice {
    static constexpr int STEP_CHUNKS = 4;
    static constexpr int STEPS = MAX_INDEX_SIZE / CHUNK / STEP_CHUNKS;
    static constexpr int HEAD_GROUPS = MAX_INDEX_HEADS / 8;
    static constexpr int LANE_ENTRIES = 4; /* a warp takes 8 times as many */

    struct shared {
        uint4 queries[STEPS][HEAD_GROUPS][WARP];
        float weights[MAX_INDEX_HEADS];
        shortlist list;
    };

    const uint4 *queries;
    const float *weights;
    int weight_stride;
    int heads;
    int chunks; /* of a head */

    DEVICE_FUNCTION void load_queries() const {
        shared &block = shared_memory<shared>();
        for (int i = threadIdx.x; i < howmany(chunks, STEP_CHUNKS) * HEAD_GROUPS * WARP; i += THREADS) {
            int step = i / WARP / HEAD_GROUPS;
            int head = i / STEP_CHUNKS % MAX_INDEX_HEADS;
            int chunk = step * STEP_CHUNKS + i % STEP_CHUNKS;
            block.queries[step][head / 8][i % WARP] =
                head < heads && chunk < chunks ? queries[((size_t)blockIdx.x * heads + head) * chunks + chunk]
                                               : uint4{};
        }
        int head = threadIdx.x;
        if (head < MAX_INDEX_HEADS) {
            block.weights[head] =
                weights && head < heads ? weights[(size_t)blockIdx.x * weight_stride + head] : 1;
        }
        __syncthreads();
    }

    DEVICE_FUNCTION void multiply(float (&dots)[HEAD_GROUPS][LANE_ENTRIES / 2][4],
                                  const uint4 *const (&keys)[LANE_ENTRIES]) const {
        int lane = threadIdx.x % WARP;
        auto load = [&](uint4(&to)[LANE_ENTRIES], int step) {
            int chunk = step * STEP_CHUNKS + lane % STEP_CHUNKS;
            UNROLLED
            for (int i = 0; i < LANE_ENTRIES; i++) {
                to[i] = chunk < chunks ? keys[i][chunk] : uint4{};
            }
        };
        uint4 next[LANE_ENTRIES];
        load(next, 0);
        for (int step = 0; step * STEP_CHUNKS < chunks; step++) {
            const uint4 loaded[] = {next[0], next[1], next[2], next[3]};
            load(next, step + 1);
            UNROLLED
            for (int group = 0; group < HEAD_GROUPS; group++) {
                if (8 * group >= heads) {
                    continue;
                }
                uint4 query = shared_memory<shared>().queries[step][group][lane];
                UNROLLED
                for (int i = 0; i < LANE_ENTRIES / 2; i++) {
                    uint4 upper = loaded[2 * i];
                    uint4 lower = loaded[2 * i + 1];
                    mma_sync<OPERAND>(dots[group][i], {upper.x, lower.x, upper.y, lower.y}, query.x, query.y);
                    mma_sync<OPERAND>(dots[group][i], {upper.z, lower.z, upper.w, lower.w}, query.z, query.w);
                }
            }
        }
    }

    DEVICE_FUNCTION void score(ranked_entry *to, int first, int count) const {
        const int32_t *table = entries.table_of(blockIdx.x);
        int lane = threadIdx.x % WARP;
        for (int start = threadIdx.x / WARP * WARP; start < count; start += THREADS) {
            const uint4 *keys[LANE_ENTRIES];
            UNROLLED
            for (int i = 0; i < LANE_ENTRIES; i++) {
                keys[i] =
                    (const uint4 *)entries.at(table, 0, first + MIN(start + 8 * i + lane / 4, count - 1));
            }
            float dots[HEAD_GROUPS][LANE_ENTRIES / 2][4] = {};
            multiply(dots, keys);
            UNROLLED
            for (int i = 0; i < LANE_ENTRIES; i++) {
                float sum = 0;
                UNROLLED
                for (int own = 0; own < 2 * HEAD_GROUPS; own++) {
                    float weight = shared_memory<shared>().weights[own / 2 * 8 + lane % 4 * 2 + own % 2];
                    sum = fmaf(math_relu(dots[own / 2][i / 2][i % 2 * 2 + own % 2]), weight, sum);
                }
                sum = warp_sum(sum, 4);
                int place = start + 8 * i + lane / 4;
                if (lane % 4 == i && place < count) {
                    to[place] = {choice_rank(sum), first + place};
                }
            }
        }
    }

    DEVICE_FUNCTION void run() const {
        if ((int)blockIdx.x >= entries.batch->row_count) {
            return;
        }
        int seen = entries_seen();
        choice_parts parts = choice_cut(seen, most_parts, k);
        int part = blockIdx.y;
        if (part >= parts.count) {
            return;
        }
        if (seen <= k) {
            return write(seen, [](int i) { return i; });
        }
        load_queries();
        shortlist &list = shared_memory<shared>().list;
        int count = list.choose(part * parts.length, MIN((part + 1) * parts.length, seen), k,
                                [&](ranked_entry *to, int first, int more) { score(to, first, more); });
        if (parts.count == 1) {
            return write(count, [&](int i) { return list.candidates[i].entry; });
        }
        for (int i = threadIdx.x; i < count; i += THREADS) {
            kept_by(part)[i] = list.candidates[i];
        }
    }
};

struct merge_choices_kernel : entry_choice {
    using shared = shortlist;

    DEVICE_FUNCTION void run() const {
        if ((int)blockIdx.x >= entries.batch->row_count) {
            return;
        }
        choice_parts parts = choice_cut(entries_seen(), most_parts, k);
        if (parts.count == 1) {
            return;
        }
        shortlist &list = shared_memory<shared>();
        int count = list.choose(0, parts.candidates, k, [&](ranked_entry *to, int first, int more) {
            for (int i = threadIdx.x; i < more; i += THREADS) {
                to[i] = kept_by(0)[first + i];
            }
        });
        write(count, [&](int i) { return list.candidates[i].entry; });
    }
};

void cuda_choose_entries(step *step, activation *out, const choose_entries_args *args) {
    static_assert(2 * MAX_CHOSEN * sizeof(ranked_entry) <= SPARSE_SCRATCH_PER_SM);
    gpu *gpu = step->gpu;
    int rows = step_rows(step, out);
    int size = args->pool->layout.layers[args->layer].shape.head_size;
    const entry_choice common = {.out = (float *)out->data,
                                 .kept = (ranked_entry *)sparse_scratch(gpu, args->pool)->data,
                                 .entries = keyed_layer_of(step, args->pool, args->layer),
                                 .out_stride = out->stride,
                                 .k = out->width,
                                 .most_parts = MIN(MAX(2 * gpu->sm_count / rows, 1), MOST_PARTS)};
    const activation *weights = args->weights;
    with_operand(gpu, [&]<dtype OPERAND>() {
        launch(gpu, dim3(rows, common.most_parts),
               score_entries_kernel<OPERAND>{
                   common, (const uint4 *)args->queries->data, weights ? (const float *)weights->data : NULL,
                   weights ? weights->stride : 0, args->queries->width / size, size / CHUNK});
    });
    if (common.most_parts > 1) {
        launch(gpu, rows, merge_choices_kernel{common});
    }
}
