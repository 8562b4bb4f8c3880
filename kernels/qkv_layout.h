/* The row of projections that rope_store_kv takes. */
#pragma once

#include "kernels/kv_layout.h"

/* What follows the queries in a row of `qkv`. */
enum kv_inputs {
    KV_PROJECTED,      /* keys, and then values */
    KV_KEYS_AS_VALUES, /* keys, which before their norm and RoPE are also the values */
    KV_STORED,         /* nothing: an earlier call has stored the rows' keys and values */
};

/* Where the parts of a row of `qkv` lie, in elements. */
struct qkv_layout {
    int query_stride;
    int first_key;
    int first_value;
    int width;
};

static inline struct qkv_layout qkv_layout_of(const struct kv_shape *shape, enum kv_inputs kv,
                                              bool has_gates) {
    int stride = (has_gates ? 2 : 1) * shape->head_size;
    int first_key = shape->query_heads * stride;
    int keys = kv == KV_STORED ? 0 : shape->kv_heads * shape->head_size;
    int first_value = kv == KV_PROJECTED ? first_key + keys : first_key;
    const struct qkv_layout layout = {stride, first_key, first_value, first_value + keys};
    return layout;
}
