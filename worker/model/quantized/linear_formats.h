/* The published formats behind linear.h. Each `take` finds and checks the tensors of a `linear` whose name,
 * shape and scheme are set; each `convert` fills a zeroed matrix. */
#pragma once

#include "model/quantized/linear.h"

bool fp8_linear_take(struct linear *linear, struct shards *shards, struct error *error);
bool fp8_linear_convert(struct host_matrix *matrix, const struct linear *linear, struct error *error);

/* AWQ and GPTQ. */
bool int4_linear_take(struct linear *linear, struct shards *shards, struct error *error);
bool int4_linear_convert(struct host_matrix *matrix, const struct linear *linear, struct error *error);

/* ---- What they share: linear_member.c. A member is the layer's tensor NAME.MEMBER. ---- */

/* NULL when there is none. It stays untaken. */
const struct stored_tensor *linear_member_peek(const struct linear *linear, const struct shards *shards,
                                               const char *linear_member);

struct linear_member {
    const char *name;
    enum stored_type type; /* STORED_F32 stands for F16 and BF16 too */
    int rank;
    int shape[2];
};

/* Takes it as linear->tensors[role]. Fails if it is missing, or not as described. */
bool linear_member_take(struct linear *linear, enum linear_tensor role, struct shards *shards,
                        struct linear_member linear_member, struct error *error);

/* All of a tensor of scales, as f32, for the caller to free. Fails unless each is finite and at least
 * `lowest`. */
float *linear_member_read_scales(const struct stored_tensor *scales, float lowest, struct error *error);
