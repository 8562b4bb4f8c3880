/* The gated delta rule and Mamba-2's scan.
 *
 * A block has 32 columns of one head's state in registers, over all rows of one span. A team of 8 lanes has
 * two columns, and each lane every eighth run of four keys. A slice of the state is [SCAN_SLICE, key_size],
 * so a team reads whole lines. Rows arrive in shared memory a tile ahead, where each team computes one row's
 * gates. */
#include "kernels/cuda/columns.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/thread_block.cuh"

constexpr int TEAM = 8;
constexpr int TEAM_COLUMNS = 2;
constexpr int TEAMS = 16; /* also the rows of a tile */
constexpr int BLOCK_COLUMNS = TEAMS * TEAM_COLUMNS;

struct scan_arguments {
    float *out;
    const float *queries;
    const float *keys;
    const float *values;
    columns_view steps;
    columns_view strengths;
    const float *step_bias;
    const float *log_rates;
    const float *skip;
    pool_state state;
    scan_shape shape;
    int out_stride;
    int in_stride;
    bool erases;
};

DEVICE_FUNCTION float dot_quads(float4 left, float4 right, float sum) {
    return fmaf(left.w, right.w, fmaf(left.z, right.z, fmaf(left.y, right.y, fmaf(left.x, right.x, sum))));
}

/* A lane has QUADS runs of keys. Those past key_size are zeros. */
template <int QUADS> struct scan_kernel : scan_arguments {
    static constexpr int THREADS = TEAMS * TEAM;

    struct row_tile {
        float4 queries[TEAMS][QUADS * TEAM];
        float4 keys[TEAMS][QUADS * TEAM];
        float values[TEAMS][BLOCK_COLUMNS];
    };

    struct shared {
        row_tile tiles[2];
        scan_gates gates[TEAMS];
    };

    struct place {
        int span_index;
        struct span span;
        int head;
        int first_column; /* the block's, in the head */
        int team;
        int lane;
    };

    /* What a team needs for its row's gates, besides the tile. */
    struct row_inputs {
        float step;
        float strength;
    };

    using lane_state = float4[TEAM_COLUMNS][QUADS];

    /* Each team starts to copy one row. */
    DEVICE_FUNCTION row_inputs fetch(row_tile &tile, const place &at, int first) const {
        if (first + at.team >= at.span.row_count) {
            cp_async_commit();
            return {};
        }
        int row = at.span.first_row + first + at.team;
        size_t start = (size_t)row * in_stride;
        size_t key_start = start + scan_key_head(&shape, at.head) * shape.key_size;
        UNROLLED
        for (int i = 0; i < QUADS; i++) {
            int quad = i * TEAM + at.lane;
            bool present = 4 * quad < shape.key_size;
            size_t from = key_start + (present ? 4 * quad : 0);
            cp_async((uint4 *)&tile.queries[at.team][quad], queries + from, present);
            cp_async((uint4 *)&tile.keys[at.team][quad], keys + from, present);
        }
        int column = at.first_column + 4 * at.lane;
        bool present = column < shape.value_size;
        cp_async((uint4 *)&tile.values[at.team][4 * at.lane],
                 values + start + at.head * shape.value_size + (present ? column : 0), present);
        cp_async_commit();
        return {steps.load(row, at.head), erases ? strengths.load(row, at.head) : 0};
    }

    /* Of the row that this team fetched, whose copies each lane has waited for. */
    DEVICE_FUNCTION scan_gates gates_of(const row_tile &tile, const place &at, row_inputs inputs,
                                        bool present) const {
        float step = inputs.step + step_bias[at.head];
        float rate = math_exp(log_rates[at.head]);
        if (!erases) {
            return scan_mamba_gates(step, rate);
        }
        float query_square = 0;
        float key_square = 0;
        UNROLLED
        for (int i = 0; i < QUADS; i++) {
            float4 query = present ? tile.queries[at.team][i * TEAM + at.lane] : float4{};
            float4 key = present ? tile.keys[at.team][i * TEAM + at.lane] : float4{};
            query_square = dot_quads(query, query, query_square);
            key_square = dot_quads(key, key, key_square);
        }
        return scan_delta_gates(step, rate, inputs.strength, warp_sum(query_square, TEAM),
                                warp_sum(key_square, TEAM), shape.key_size);
    }

    /* Calls visit(quad, offset in the slice) for each of the lane's quads that the state has. */
    template <class Visit>
    DEVICE_FUNCTION void each_quad(lane_state &own, const place &at, Visit visit) const {
        UNROLLED
        for (int c = 0; c < TEAM_COLUMNS; c++) {
            UNROLLED
            for (int i = 0; i < QUADS; i++) {
                int key = 4 * (i * TEAM + at.lane);
                if (key < shape.key_size) {
                    visit(own[c][i], (at.team * TEAM_COLUMNS + c) % SCAN_SLICE * shape.key_size + key);
                }
            }
        }
    }

    /* Of all heads' columns, the team's first. */
    DEVICE_FUNCTION int column_of(const place &at) const {
        return at.head * shape.value_size + at.first_column + at.team * TEAM_COLUMNS;
    }

    /* The lane's part of a row of the tile times each of its columns. */
    DEVICE_FUNCTION void multiply(float (&sums)[TEAM_COLUMNS], const lane_state &own, const float4 *row,
                                  int lane) const {
        sums[0] = sums[1] = 0;
        UNROLLED
        for (int i = 0; i < QUADS; i++) {
            float4 quad = row[i * TEAM + lane];
            sums[0] = dot_quads(own[0][i], quad, sums[0]);
            sums[1] = dot_quads(own[1][i], quad, sums[1]);
        }
    }

    DEVICE_FUNCTION void update(lane_state &own, const float4 *keys_row, int lane, float decay,
                                const float (&changes)[TEAM_COLUMNS]) const {
        UNROLLED
        for (int i = 0; i < QUADS; i++) {
            float4 key = keys_row[i * TEAM + lane];
            UNROLLED
            for (int c = 0; c < TEAM_COLUMNS; c++) {
                float4 old = own[c][i];
                own[c][i] = {fmaf(key.x, changes[c], old.x * decay), fmaf(key.y, changes[c], old.y * decay),
                             fmaf(key.z, changes[c], old.z * decay), fmaf(key.w, changes[c], old.w * decay)};
            }
        }
    }

    /* A row's output and the next row's key . state are summed over the team side by side, which halves the
     * wait for shuffles. */
    template <bool ERASES>
    DEVICE_FUNCTION void scan_tile(lane_state &own, const row_tile &tile, const scan_gates *tile_gates,
                                   const place &at, int first) const {
        int rows = MIN(TEAMS, at.span.row_count - first);
        float skipped = ERASES ? 0 : skip[at.head];
        float recalled[TEAM_COLUMNS] = {};
        if constexpr (ERASES) {
            multiply(recalled, own, tile.keys[0], at.lane);
            recalled[0] = warp_sum(recalled[0], TEAM);
            recalled[1] = warp_sum(recalled[1], TEAM);
        }
        for (int row = 0; row < rows; row++) {
            const scan_gates gates = tile_gates[row];
            float2 value = *(const float2 *)&tile.values[row][at.team * TEAM_COLUMNS];
            update(own, tile.keys[row], at.lane, gates.decay,
                   {fmaf(-gates.erase, recalled[0], gates.write * value.x),
                    fmaf(-gates.erase, recalled[1], gates.write * value.y)});
            float sums[TEAM_COLUMNS];
            multiply(sums, own, tile.queries[row], at.lane);
            if constexpr (ERASES) {
                multiply(recalled, own, tile.keys[MIN(row + 1, rows - 1)], at.lane);
            }
            UNROLLED
            for (int mask = TEAM / 2; mask > 0; mask /= 2) {
                UNROLLED
                for (int c = 0; c < TEAM_COLUMNS; c++) {
                    sums[c] += exchange(sums[c], mask);
                    if constexpr (ERASES) {
                        recalled[c] += exchange(recalled[c], mask);
                    }
                }
            }
            if (at.lane == 0) {
                *(float2 *)(out + (size_t)(at.span.first_row + first + row) * out_stride +
                            column_of(at)) = {fmaf(skipped, value.x, gates.read * sums[0]),
                                              fmaf(skipped, value.y, gates.read * sums[1])};
            }
            if (first + row + 1 == at.span.state_rows) {
                float *slice = state.out(at.span_index, column_of(at) / SCAN_SLICE);
                each_quad(own, at, [&](float4 &quad, int offset) { *(float4 *)(slice + offset) = quad; });
            }
        }
    }

    DEVICE_FUNCTION void run() const {
        /* The longest spans are the last, and should start first. */
        int span_index = state.batch->span_count - 1 - (int)blockIdx.y;
        if (span_index < 0) {
            return;
        }
        int head_blocks = howmany(shape.value_size, BLOCK_COLUMNS);
        const place at = {span_index,
                          state.batch->spans[span_index],
                          (int)blockIdx.x / head_blocks,
                          (int)blockIdx.x % head_blocks * BLOCK_COLUMNS,
                          (int)threadIdx.x / TEAM,
                          (int)threadIdx.x % TEAM};
        shared &memory = shared_memory<shared>();
        row_inputs inputs = fetch(memory.tiles[0], at, 0);

        bool has_columns = at.first_column + warp_index() * (WARP / TEAM) * TEAM_COLUMNS < shape.value_size;
        lane_state own = {};
        if (const float *slice = has_columns ? state.in(span_index, column_of(at) / SCAN_SLICE) : NULL) {
            each_quad(own, at, [&](float4 &quad, int offset) { quad = *(const float4 *)(slice + offset); });
        }
        for (int first = 0, stage = 0; first < at.span.row_count; first += TEAMS, stage ^= 1) {
            row_inputs next = fetch(memory.tiles[stage ^ 1], at, first + TEAMS);
            cp_async_wait<1>();
            scan_gates gates = gates_of(memory.tiles[stage], at, inputs, first + at.team < at.span.row_count);
            if (at.lane == 0) {
                memory.gates[at.team] = gates;
            }
            __syncthreads();
            if (has_columns && erases) {
                scan_tile<true>(own, memory.tiles[stage], memory.gates, at, first);
            } else if (has_columns) {
                scan_tile<false>(own, memory.tiles[stage], memory.gates, at, first);
            }
            __syncthreads();
            inputs = next;
        }
    }
};

void cuda_scan(step *step, activation *out, const scan *scan) {
    const float *in = (const float *)scan->in->data;
    const scan_arguments arguments = {.out = (float *)out->data,
                                      .queries = in + scan->first_query,
                                      .keys = in + scan->first_key,
                                      .values = in + scan->first_value,
                                      .steps = view_of(scan->steps),
                                      .strengths = view_of(scan->strengths),
                                      .step_bias = (const float *)scan->step_bias->data,
                                      .log_rates = (const float *)scan->log_rates->data,
                                      .skip = scan->skip ? (const float *)scan->skip->data : NULL,
                                      .state = pool_state_of(step, scan->pool, scan->state),
                                      .shape = scan->shape,
                                      .out_stride = out->stride,
                                      .in_stride = scan->in->stride,
                                      .erases = scan->rule == SCAN_DELTA};
    constexpr int USUAL_KEY_SIZE = 128;
    dim3 grid(scan->shape.heads * howmany(scan->shape.value_size, BLOCK_COLUMNS), step_spans(step));
    if (scan->shape.key_size <= USUAL_KEY_SIZE) {
        launch(step->gpu, grid, scan_kernel<USUAL_KEY_SIZE / (4 * TEAM)>{arguments});
    } else {
        launch(step->gpu, grid, scan_kernel<MAX_SCAN_KEY_SIZE / (4 * TEAM)>{arguments});
    }
}
