/* QK-norm, RoPE and the KV store, for one head of one row. They have a kernel of their own, and at few rows
 * attention does them itself.
 *
 * A few lanes have a query head, or a key head and its value. A lane has two quads of elements: quads that
 * RoPE rotates together, or neighbours that it leaves alone. */
#pragma once

#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/store_kv.cuh"

struct head_norm {
    const quad *scale; /* or NULL */
    float epsilon;
};

/* All that a lane loads, before it uses any. */
struct head_inputs {
    int row;
    int head; /* query heads, then KV heads */
    bool stores;
    int slot;
    uint4 elements[2]; /* the bits of f32 or of operands */
    uint4 values[2];
    quad scales[2];
    quad cosines;
    quad sines;
};

struct rope_head {
    using rounded_quad = aligned_array<uint32_t, 2>;

    rounded_quad *queries;
    pool_layer layer;
    const void *qkv;
    const quad *rope_table;
    const device_batch *batch;
    head_norm query_norm;
    head_norm key_norm;
    dtype qkv_type;
    dtype operand;
    bool fp8;
    int query_heads;
    int kv_heads;
    int head_quads;
    int head_bytes; /* in the pool */
    int lane_shift; /* a head has 1 << this lanes */
    int rope_quads; /* of cosines */
    int rope_stride;

    DEVICE_FUNCTION int lane() const {
        return threadIdx.x & ((1 << lane_shift) - 1);
    }

    DEVICE_FUNCTION bool rotates() const {
        return lane() < rope_quads;
    }

    DEVICE_FUNCTION int quad_of(int half) const {
        return rotates() ? lane() + half * rope_quads : 2 * lane() + half;
    }

    DEVICE_FUNCTION head_norm norm_of(int head) const {
        return head < query_heads ? query_norm : key_norm;
    }

    DEVICE_FUNCTION uint4 load_quad(size_t index) const {
        if (qkv_type == DTYPE_F32) {
            return ((const uint4 *)qkv)[index];
        }
        uint2 operands = ((const uint2 *)qkv)[index];
        return {operands.x, operands.y};
    }

    DEVICE_FUNCTION quad widen_quad(uint4 bits) const {
        if (qkv_type == DTYPE_F32) {
            return {math_from_bits(bits.x), math_from_bits(bits.y), math_from_bits(bits.z),
                    math_from_bits(bits.w)};
        }
        return {widen(operand, (uint16_t)bits.x), widen(operand, bits.x >> 16),
                widen(operand, (uint16_t)bits.y), widen(operand, bits.y >> 16)};
    }

    DEVICE_FUNCTION rounded_quad round_quad(quad given) const {
        return {round_pair(operand, given.items[0], given.items[1]),
                round_pair(operand, given.items[2], given.items[3])};
    }

    /* Lanes with no head, or past its end, get zeros: they stay for their warp's sums. */
    DEVICE_FUNCTION head_inputs load(int row, int head, bool has_head) const {
        head_inputs inputs = {row, head, has_head && 2 * lane() < head_quads};
        if (!inputs.stores) {
            return inputs;
        }
        size_t first = ((size_t)row * (query_heads + 2 * kv_heads) + head) * head_quads;
        UNROLLED
        for (int half = 0; half < 2; half++) {
            inputs.elements[half] = load_quad(first + quad_of(half));
            if (head >= query_heads) {
                inputs.values[half] = load_quad(first + kv_heads * head_quads + quad_of(half));
            }
            if (const quad *scale = norm_of(head).scale) {
                inputs.scales[half] = scale[quad_of(half)];
            }
        }
        if (rotates()) {
            inputs.cosines = rope_table[(size_t)row * rope_stride + lane()];
            inputs.sines = rope_table[(size_t)row * rope_stride + rope_quads + lane()];
        }
        inputs.slot = batch->rows[row].slot;
        return inputs;
    }

    DEVICE_FUNCTION void normalise(quad (&halves)[2], const head_inputs &inputs) const {
        head_norm norm = norm_of(inputs.head);
        float squares = 0;
        UNROLLED
        for (int i = 0; i < 8; i++) {
            squares += halves[i / 4].items[i % 4] * halves[i / 4].items[i % 4];
        }
        float inverse = inverse_root_mean_square(squares, 4 * head_quads, norm.epsilon, 1 << lane_shift);
        UNROLLED
        for (int i = 0; i < 8; i++) {
            float &element = halves[i / 4].items[i % 4];
            element = norm.scale ? element * inverse * inputs.scales[i / 4].items[i % 4] : element;
        }
    }

    static DEVICE_FUNCTION void rotate(quad (&halves)[2], const head_inputs &inputs) {
        UNROLLED
        for (int i = 0; i < 4; i++) {
            float first = halves[0].items[i];
            float second = halves[1].items[i];
            halves[0].items[i] = first * inputs.cosines.items[i] - second * inputs.sines.items[i];
            halves[1].items[i] = second * inputs.cosines.items[i] + first * inputs.sines.items[i];
        }
    }

    /* Each byte is written once, with its last value: other blocks may be writing it too, and reading it. */
    DEVICE_FUNCTION void store(const quad (&halves)[2], const head_inputs &inputs) const {
        rounded_quad rounded[2] = {round_quad(halves[0]), round_quad(halves[1])};
        rounded_quad values[2] = {round_quad(widen_quad(inputs.values[0])),
                                  round_quad(widen_quad(inputs.values[1]))};
        bool finite = true;
        UNROLLED
        for (int i = 0; i < 4; i++) {
            finite &= pair_is_finite(operand, rounded[i / 2].items[i % 2]) &&
                      pair_is_finite(operand, values[i / 2].items[i % 2]);
        }
        bool non_finite = warp_sum(inputs.stores && !finite, 1 << lane_shift) > 0;
        UNROLLED
        for (int half = 0; half < 2; half++) {
            if (inputs.stores && inputs.head < query_heads) {
                size_t head = (size_t)inputs.row * query_heads + inputs.head;
                queries[head * head_quads + quad_of(half)] = rounded[half];
            } else if (inputs.stores) {
                uint8_t *key = layer.at(inputs.head - query_heads, inputs.slot);
                int column = 4 * quad_of(half);
                store_in_pool(key, column, non_finite ? rounded_quad{NAN_PAIR, NAN_PAIR} : rounded[half],
                              operand, fp8);
                store_in_pool(key + head_bytes, column, non_finite ? rounded_quad{} : values[half], operand,
                              fp8);
            }
        }
    }

    /* The whole warp calls it. */
    DEVICE_FUNCTION void finish(const head_inputs &inputs) const {
        quad halves[2] = {widen_quad(inputs.elements[0]), widen_quad(inputs.elements[1])};
        if (query_norm.scale || key_norm.scale) {
            normalise(halves, inputs);
        }
        if (rotates()) {
            rotate(halves, inputs);
        }
        store(halves, inputs);
    }
};

rope_head rope_head_of(const step *step, const deferred_rope *deferred);
