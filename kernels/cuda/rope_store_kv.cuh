/* QK-norm, RoPE and the KV store, for one head of one row. They have a kernel of their own, and at few rows
 * attention does them itself.
 *
 * A few lanes have a query head, or a key head and its value. A lane has two quads of elements: quads that
 * RoPE rotates together, or neighbours that it leaves alone. In a head of more than
 * WARP_ELEMENTS, it has two such parts. */
#pragma once

#include "kernels/cuda/deferred.cuh"
#include "kernels/cuda/store_kv.cuh"

constexpr int WARP_ELEMENTS = WARP * 8;

struct head_norm {
    const quad *scale; /* or NULL */
    float epsilon;     /* 0 if there is no norm */
};

/* All that a lane loads, before it uses any. */
struct head_inputs {
    int row;
    int head; /* query heads, then KV heads */
    int lane; /* counted on through the parts */
    bool stores;
    int slot;
    int position;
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
    float value_epsilon;
    query_scaling scaling;
    qkv_layout layout;
    dtype qkv_type;
    dtype operand;
    bool fp8;
    int query_heads;
    int kv_heads; /* that are to be stored */
    int head_quads;
    int head_bytes; /* in the pool */
    int lane_shift; /* a head has 1 << this lanes */
    int rope_quads; /* of cosines */
    int rope_stride;

    /* A lane's part of a head, as it goes from its inputs to the pool. */
    struct head_part {
        quad elements[2];
        quad values[2];
    };

    DEVICE_FUNCTION int quad_of(const head_inputs &inputs, int half) const {
        return inputs.lane < rope_quads ? inputs.lane + half * rope_quads : 2 * inputs.lane + half;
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
    DEVICE_FUNCTION head_inputs load(int row, int head, bool has_head, int part) const {
        int lane = (threadIdx.x & ((1 << lane_shift) - 1)) + part * WARP;
        head_inputs inputs = {row, head, lane, has_head && 2 * lane < head_quads};
        if (!inputs.stores) {
            return inputs;
        }
        int kv_head = head - query_heads;
        size_t first =
            (size_t)row * (layout.width / 4) +
            (kv_head < 0 ? head * layout.query_stride / 4 : layout.first_key / 4 + kv_head * head_quads);
        UNROLLED
        for (int half = 0; half < 2; half++) {
            int own = quad_of(inputs, half);
            inputs.elements[half] = load_quad(first + own);
            if (kv_head >= 0) {
                inputs.values[half] = load_quad(first + (layout.first_value - layout.first_key) / 4 + own);
            }
            const quad *scale = norm_of(head).scale;
            inputs.scales[half] = scale ? scale[own] : quad{1, 1, 1, 1};
        }
        if (lane < rope_quads) {
            inputs.cosines = rope_table[(size_t)row * rope_stride + lane];
            inputs.sines = rope_table[(size_t)row * rope_stride + rope_quads + lane];
        }
        inputs.slot = batch->rows[row].slot;
        inputs.position = batch->rows[row].position;
        return inputs;
    }

    /* `element(i)` is each of the lane's own. The whole warp calls it. */
    template <int COUNT, class Element>
    DEVICE_FUNCTION float inverse_size(float epsilon, Element element) const {
        float squares = 0;
        UNROLLED
        for (int i = 0; i < COUNT; i++) {
            squares += element(i) * element(i);
        }
        return inverse_root_mean_square(squares, 4 * head_quads, epsilon, 1 << lane_shift);
    }

    template <int PARTS>
    DEVICE_FUNCTION void normalise(head_part (&parts)[PARTS], const head_inputs (&inputs)[PARTS]) const {
        auto element = [&](int i) -> float & { return parts[i / 8].elements[i / 4 % 2].items[i % 4]; };
        float epsilon = norm_of(inputs[0].head).epsilon;
        float inverse = inverse_size<8 * PARTS>(epsilon, element);
        UNROLLED
        for (int i = 0; i < 8 * PARTS; i++) {
            float scale = inputs[i / 8].scales[i / 4 % 2].items[i % 4];
            element(i) = epsilon > 0 ? element(i) * inverse * scale : element(i);
        }
    }

    template <int PARTS> DEVICE_FUNCTION void normalise_values(head_part (&parts)[PARTS]) const {
        auto value = [&](int i) -> float & { return parts[i / 8].values[i / 4 % 2].items[i % 4]; };
        float inverse = inverse_size<8 * PARTS>(value_epsilon, value);
        UNROLLED
        for (int i = 0; i < 8 * PARTS; i++) {
            value(i) *= inverse;
        }
    }

    /* RoPE, and then a query's scaling. */
    DEVICE_FUNCTION void apply_position(quad (&halves)[2], const head_inputs &inputs) const {
        float factor = inputs.head < query_heads ? query_scaling_at(scaling, inputs.position) : 1;
        UNROLLED
        for (int i = 0; i < 4; i++) {
            float first = halves[0].items[i];
            float second = halves[1].items[i];
            if (inputs.lane < rope_quads) {
                halves[0].items[i] = first * inputs.cosines.items[i] - second * inputs.sines.items[i];
                halves[1].items[i] = second * inputs.cosines.items[i] + first * inputs.sines.items[i];
            }
            halves[0].items[i] *= factor;
            halves[1].items[i] *= factor;
        }
    }

    DEVICE_FUNCTION bool is_finite(const head_part &part) const {
        bool finite = true;
        UNROLLED
        for (int i = 0; i < 4; i++) {
            finite &= pair_is_finite(operand, round_quad(part.elements[i / 2]).items[i % 2]) &&
                      pair_is_finite(operand, round_quad(part.values[i / 2]).items[i % 2]);
        }
        return finite;
    }

    /* Each byte is written once, with its last value: other blocks may be writing it too, and reading it. */
    DEVICE_FUNCTION void store(const head_part &part, const head_inputs &inputs, bool non_finite) const {
        UNROLLED
        for (int half = 0; half < 2; half++) {
            rounded_quad rounded = round_quad(part.elements[half]);
            if (inputs.stores && inputs.head < query_heads) {
                size_t head = (size_t)inputs.row * query_heads + inputs.head;
                queries[head * head_quads + quad_of(inputs, half)] = rounded;
            } else if (inputs.stores) {
                uint8_t *key = layer.at(inputs.head - query_heads, inputs.slot);
                int column = 4 * quad_of(inputs, half);
                store_in_pool(key, column, non_finite ? rounded_quad{NAN_PAIR, NAN_PAIR} : rounded, operand,
                              fp8);
                store_in_pool(key + head_bytes, column,
                              non_finite ? rounded_quad{} : round_quad(part.values[half]), operand, fp8);
            }
        }
    }

    /* The whole warp calls it. */
    template <int PARTS> DEVICE_FUNCTION void finish(const head_inputs (&inputs)[PARTS]) const {
        head_part parts[PARTS];
        UNROLLED
        for (int i = 0; i < PARTS; i++) {
            parts[i] = {{widen_quad(inputs[i].elements[0]), widen_quad(inputs[i].elements[1])},
                        {widen_quad(inputs[i].values[0]), widen_quad(inputs[i].values[1])}};
        }
        if (query_norm.epsilon > 0 || key_norm.epsilon > 0) {
            normalise(parts, inputs);
        }
        if (value_epsilon > 0) {
            normalise_values(parts);
        }
        bool has_non_finite = false;
        UNROLLED
        for (int i = 0; i < PARTS; i++) {
            apply_position(parts[i].elements, inputs[i]);
            has_non_finite |= inputs[i].stores && !is_finite(parts[i]);
        }
        bool non_finite = warp_sum(has_non_finite, 1 << lane_shift) > 0;
        UNROLLED
        for (int i = 0; i < PARTS; i++) {
            store(parts[i], inputs[i], non_finite);
        }
    }
};

rope_head rope_head_of(const step *step, const deferred_rope *deferred);
